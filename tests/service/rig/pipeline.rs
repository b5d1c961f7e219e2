//! The output and the checkpoints that a real Flink job left behind.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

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

    /// Moves everything this many days into the past, and adds a file that the job could still own.
    pub fn stall_for_days(&self, days: u64) {
        let name = format!(".part-{0}-0.inprogress.{0}", uuid::Uuid::new_v4());
        let file = fs::File::create(self.dir.join("out/hour=00/region=eu").join(name)).unwrap();
        file.set_len(100).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(Self::LAST_CHECKPOINT as u64))
            .unwrap();
        for path in self.paths() {
            let file = fs::File::open(path).unwrap();
            let modified = file.metadata().unwrap().modified().unwrap();
            file.set_modified(modified - Duration::from_secs(days * 86_400)).unwrap();
        }
    }

    /// Leaves its state folder empty, as a mount point without its volume is.
    pub fn unmount_state(&self) {
        fs::rename(self.dir.join("checkpoints"), self.dir.join("unmounted")).unwrap();
        fs::create_dir(self.dir.join("checkpoints")).unwrap();
    }

    pub fn mount_state(&self) {
        fs::rename(self.dir.join("unmounted"), self.dir.join("checkpoints")).unwrap();
    }

    /// Every path in its folder, in order.
    pub fn paths(&self) -> Vec<String> {
        let listed = Ran::of(Command::new("find").arg(&self.dir)).exits(0).stdout;
        let mut paths: Vec<_> = listed.lines().map(String::from).collect();
        paths.sort();
        paths
    }
}
