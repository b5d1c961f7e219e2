//! Tests that plain `cargo test` leaves out.
