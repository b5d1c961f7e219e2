//! A scratch pipeline, with a job that writes it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

use crate::metadata::{Piece, Stream, metadata, reference};
use crate::timing::Timer;

pub const TEMPORARY: &str = ".*.inprogress.*";

pub struct Lake(TempDir);

impl Lake {
    pub fn new() -> Self {
        let lake = Self(tempfile::Builder::new().prefix("lakesweep-bench").tempdir().unwrap());
        for folder in ["out", "state/job/chk-0", "state/job/chk-1"] {
            fs::create_dir_all(lake.path(folder)).unwrap();
        }
        // It is new, so that peers which go by age alone keep it too.
        let current = lake.path(format!("out/.part-{}-0.inprogress.{}", uuid(), uuid()));
        File::create(&current).unwrap();
        let state = Piece::Operator(Stream::Inline(reference(current.to_str().unwrap())));
        fs::write(lake.path("state/job/chk-0/_metadata"), metadata(0, 1, &[state])).unwrap();
        lake.keep("7d");
        Timer::default().run(lake.lakesweep(&["init"]));
        lake
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn keep(&self, keep: &str) {
        let config =
            format!("[[flink]]\noutput = 'out'\nstate = 'state'\n[quarantine]\nkeep = '{keep}'");
        fs::write(self.path("lakesweep.toml"), config).unwrap();
    }

    pub fn checkpoint(&self, state: Piece) {
        fs::write(self.path("state/job/chk-1/_metadata"), metadata(1, 1, &[state])).unwrap();
    }

    /// Gives each of `folders` partitions this many finished files and orphans.
    pub fn fill(&self, folders: usize, finished: usize, orphans: usize) {
        let writers = [(); 4].map(|()| uuid());
        for n in 0..folders {
            let folder = format!("out/day={}/hour={}", n / 24, n % 24);
            fs::create_dir_all(self.path(&folder)).unwrap();
            for (part, writer) in (0..finished).zip(writers.iter().cycle()) {
                File::create(self.path(format!("{folder}/part-{writer}-{part}"))).unwrap();
            }
            writers
                .iter()
                .cycle()
                .take(orphans)
                .for_each(|writer| drop(self.orphan(&folder, writer)));
        }
    }

    /// Makes an old temporary file, and returns its absolute path.
    pub fn orphan(&self, folder: &str, writer: &str) -> String {
        let path = self.path(format!("{folder}/.part-{writer}-0.inprogress.{}", uuid()));
        let long_ago = SystemTime::now() - Duration::from_hours(72);
        File::create(&path).unwrap().set_modified(long_ago).unwrap();
        path.display().to_string()
    }

    /// The only batch in the quarantine.
    pub fn batch(&self) -> PathBuf {
        fs::read_dir(self.path("out/.lakesweep")).unwrap().next().unwrap().unwrap().path()
    }

    /// A sum over the paths of the files below a folder, its quarantine aside. A set of them would
    /// count towards the memory of every child process.
    pub fn digest(&self, folder: impl AsRef<Path>) -> u64 {
        fn sum(top: &Path, below: &Path) -> u64 {
            let entries = fs::read_dir(top.join(below)).unwrap().map(Result::unwrap);
            let parts = entries.filter(|entry| entry.file_name() != ".lakesweep").map(|entry| {
                let (path, mut hasher) = (below.join(entry.file_name()), DefaultHasher::new());
                path.hash(&mut hasher);
                if entry.file_type().unwrap().is_dir() { sum(top, &path) } else { hasher.finish() }
            });
            parts.fold(0, u64::wrapping_add)
        }
        sum(&self.path(folder), Path::new(""))
    }

    pub fn lakesweep(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakesweep"));
        command.args(["--json", "--config", "lakesweep.toml"]).args(args).current_dir(&self.0);
        command.env_remove("LAKESWEEP_CATALOG").env("LAKESWEEP_LOG", "warn");
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        // `find` and `grep` match fastest in this locale.
        command.args(["-ec", script]).current_dir(&self.0).env("LC_ALL", "C");
        command
    }
}

/// The command that finds the temporary files below `folder`, and goes on with `rest`.
pub fn find(folder: &str, rest: &str) -> String {
    format!("find {folder} -name '{TEMPORARY}' -type f {rest}")
}

pub fn uuid() -> String {
    uuid::Uuid::from_u128(fastrand::u128(..)).to_string()
}

/// In a JSON report, how many files had this outcome.
pub fn count(report: &str, outcome: &str) -> usize {
    let report: Value = serde_json::from_str(report).unwrap();
    let passes = report["passes"].as_array().unwrap().iter();
    let findings = passes.flat_map(|pass| pass["findings"].as_array().unwrap());
    findings
        .filter(|f| f["outcome"] == outcome)
        .map(|f| f["count"].as_u64().unwrap() as usize)
        .sum()
}
