//! The `lakesweep` command.

fn main() {}
