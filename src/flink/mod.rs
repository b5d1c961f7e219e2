//! Flink's temporary files.
