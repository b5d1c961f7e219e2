//! The `lakesweep` command.

fn main() -> std::process::ExitCode {
    lakesweep::cli::main()
}
