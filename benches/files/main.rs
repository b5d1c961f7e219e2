//! Times the binary.

fn main() {}
