//! Writes a file and a dataset version under leases, and carries on from a crash of an earlier run.
//!
//! Usage: `cargo run --example write -- CONFIG TARGET`

use std::error::Error;
use std::io::Write;
use std::path::Path;

use lakesweep::config::Config;
use lakesweep::lease::{Client, Dataset, Datasets, ErrorKind, Existing, State};

/// Every record has this many bytes, so a checkpoint's length says how many are done.
const RECORD: u64 = 12;

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, config, target] => write(&Config::load(config.as_ref())?, target.as_ref()),
        _ => Err("usage: write CONFIG TARGET".into()),
    }
}

/// Publishes 1,000 records at `target`, and makes that the current version of `orders`.
pub fn write(config: &Config, target: &Path) -> Result<(), Box<dyn Error>> {
    // Through the service: Client::connect(["http://127.0.0.1:9474"], token)
    let client = Client::direct(config)?;
    let mut file = match client.open(target, Existing::Keep) {
        Err(error) if error.kind() == ErrorKind::Resumable => client.resume(target)?,
        opened => opened?,
    };
    if file.status().state == State::InProgress {
        for record in file.status().length.unwrap_or(0) / RECORD..1000 {
            writeln!(file, "record {record:04}")?;
            if record % 250 == 249 {
                file.checkpoint()?;
            }
        }
    }
    file.commit()?;

    let datasets = Datasets::open(config)?;
    datasets.put_source("lake", None)?;
    let mut version = datasets.begin(Dataset::physical("orders", "lake"))?;
    version.add_splits([("all", target.as_os_str().as_encoded_bytes())])?;
    version.add_chunks([("all", "1000 records")])?;
    println!("version {} of orders is {}", version.commit()?, target.display());
    Ok(())
}
