//! The options that every command has.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::failure::Failure;
use super::stdout::check_write;

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The config file [default: ./lakesweep.toml, then /etc/lakesweep/lakesweep.toml]
    #[arg(long, short, global = true, value_name = "FILE", env = "LAKESWEEP_CONFIG")]
    pub config: Option<PathBuf>,
    /// A SQLite file or a postgres:// URL, in place of the config's catalog
    #[arg(
        long,
        global = true,
        value_name = "PATH-OR-URL",
        env = "LAKESWEEP_CATALOG",
        hide_env_values = true
    )]
    pub catalog: Option<String>,
    /// Print one JSON document; logs and progress still go to stderr
    #[arg(long, global = true)]
    pub json: bool,
    /// Show every target in detail, with more examples and figures, and log more
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

impl Global {
    /// Prints a command's result: `value` with `--json`, and otherwise the text for people.
    pub fn print(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        let written = match self.json {
            true => serde_json::to_writer_pretty(&mut stdout, value)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(stdout)),
            false => stdout.write_all(text().as_bytes()),
        };
        check_write(written.and_then(|()| stdout.flush())).map(drop)
    }
}
