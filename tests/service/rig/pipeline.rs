//! The output and the checkpoints that a real Flink job left behind.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Lake, Ran};

const RECORDING: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flink/corpus/filesink-inline.tar.gz");

pub struct Pipeline {
    name: String,
    dir: PathBuf,
}

impl Pipeline {
    /// When the job completed its last checkpoint.
    pub const LAST_CHECKPOINT: i64 = 1_780_000_000_000;

    /// Unpacks the recording into the folder `name` of the lake.
    pub fn new(lake: &Lake, name: &str) -> Self {
        let dir = lake.path(name);
        fs::create_dir(&dir).unwrap();
        let mut tar = Command::new("tar");
        Ran::of(tar.args(["--no-same-owner", "-xzf", RECORDING, "-C"]).arg(&dir)).exits(0);
        Self { name: name.into(), dir }
    }

    /// Its `[[flink]]` entry.
    pub fn section(&self) -> String {
        let name = &self.name;
        format!(
            "[[flink]]\nname = '{name}'\noutput = '{name}/out'\nstate = ['{name}/checkpoints']\n"
        )
    }

    /// Every path in its folder, in order.
    pub fn paths(&self) -> Vec<String> {
        let listed = Ran::of(Command::new("find").arg(&self.dir)).exits(0).stdout;
        let mut paths: Vec<_> = listed.lines().map(String::from).collect();
        paths.sort();
        paths
    }
}
