//! What every store must do alike. The stores' own clients set it up, and see the result.

use std::collections::BTreeSet;
use std::process::Command;

use uuid::Uuid;

use crate::metadata::{Piece, Stream, bucket, metadata, pending, reference};
use crate::support::{Backend, HOUR, Lake, Ran};

const JOB: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
/// Each needs care in a URL or in XML, or sorts differently as a key and as a folder.
const FOLDERS: [&str; 5] = ["p", "p-1", "p/q", "São Paulo%2F1+2;x", "a&b='<c>'"];

/// An empty folder on some store. Paths start at it.
pub trait TestStore {
    fn address(&self) -> String;
    fn put(&self, path: &str, bytes: &[u8]);
    /// The files at any depth below a folder, without the quarantine.
    fn files(&self, folder: &str) -> BTreeSet<String>;
    /// Gives lakesweep what it needs to reach the store.
    fn connect(&self, _command: &mut Command) {}
}

/// lakesweep with a config of its own, two days after everything was written.
pub struct Sweeps<'a> {
    lake: Lake,
    store: &'a dyn TestStore,
}

impl<'a> Sweeps<'a> {
    pub fn new(store: &'a dyn TestStore, config: &str) -> Self {
        let sweeps = Self { lake: Lake::new(Backend::Sqlite), store };
        sweeps.lake.configure(config);
        sweeps.pass_days(2);
        sweeps
    }

    pub fn pass_days(&self, days: i64) {
        self.lake.set_clock(self.lake.now() + days * 24 * HOUR);
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        let mut command = self.lake.command(&[&["--json"], args].concat());
        self.store.connect(&mut command);
        Ran::of(&mut command)
    }

    /// Takes the garbage below `folder` through a plan, a sweep, `undo`, the wait and the purge.
    #[track_caller]
    pub fn remove_exactly(&self, folder: &str, garbage: &BTreeSet<String>) {
        let (before, count) = (self.store.files(folder), garbage.len() as u64);
        assert!(count > 0 && before.is_superset(garbage));
        self.run(&["check"]).exits(0);
        assert_eq!(self.run(&["plan"]).exits(0).count("quarantined"), count);
        assert_eq!(self.run(&["sweep"]).exits(0).count("quarantined"), count);
        assert_eq!(self.run(&["undo", "last"]).exits(0).count("restored"), count);
        assert_eq!(self.store.files(folder), before);

        self.pass_days(8);
        let swept = self.run(&["sweep"]).exits(0);
        assert_eq!((swept.count("quarantined"), swept.count("purged")), (count, 0));
        self.pass_days(6);
        let waiting = self.run(&["sweep"]).exits(0);
        assert_eq!((waiting.count("quarantined"), waiting.count("purged")), (0, 0));
        self.pass_days(2);
        assert_eq!(self.run(&["sweep"]).exits(0).count("purged"), count);
        assert_eq!(self.store.files(folder), &before - garbage);
        self.run(&["undo", "last"]).exits(1);
    }
}

/// Output on `output` is swept by state on `state`, which is read inline, from a file and by range.
pub fn sweeps_output(output: &dyn TestStore, state: &dyn TestStore) {
    let temporary = |folder: &str| {
        let path = format!("out/{folder}/.part-{}-0.inprogress.{}", Uuid::new_v4(), Uuid::new_v4());
        output.put(&path, b"records");
        path
    };
    let orphans = FOLDERS.map(temporary).into();
    let [inline, in_file, in_segment] =
        [FOLDERS[0], FOLDERS[3], FOLDERS[4]].map(|folder| format!("/flink/{}", temporary(folder)));
    output.put("out/p/part-0-0", b"records");

    let (file, segment, folder) =
        (reference(&in_file), reference(&in_segment), format!("state/a b+c/{JOB}"));
    state.put(&format!("{folder}/chk-1/file"), &file);
    state.put(
        &format!("{folder}/taskowned/merged"),
        &[&segment[..], b"another checkpoint's state"].concat(),
    );
    let mut pieces = Vec::from(pending("/flink/out", &[inline]));
    pieces.push(Piece::Operator(Stream::File("file".into(), file.len() as u64)));
    pieces.push(Piece::Operator(Stream::Segment(
        format!("/flink/{folder}/taskowned/merged"),
        segment.len() as u64,
    )));
    state.put(&format!("{folder}/chk-1/_metadata"), &metadata(1, 1, &pieces));

    let config = format!(
        "[[flink]]\noutput = '{}/out'\nstate = '{}/state'\nretired = '{JOB}'",
        output.address(),
        state.address()
    );
    Sweeps::new(&Both(output, state), &config).remove_exactly("out", &orphans);
}

/// `discover` finds two outputs, and a glob sweeps both and passes over a hidden folder.
pub fn sweeps_a_fleet(store: &dyn TestStore) {
    let temporary = |name: &str| {
        let path =
            format!("fleet/{name}/out/.part-{}-0.inprogress.{}", Uuid::new_v4(), Uuid::new_v4());
        store.put(&path, b"records");
        path
    };
    // Flink reaches HDFS by its RPC port, so `discover` has to find the folder through the state's.
    let (address, mut orphans) = (store.address(), BTreeSet::new());
    let in_flink = if address.starts_with("webhdfs:") { "/on/another/mount" } else { &address };
    for (job, name) in ["a b+c", "orders"].into_iter().enumerate() {
        let base = format!("{in_flink}/fleet/{name}/out");
        let state = Stream::Inline(reference(&format!("{in_flink}/{}", temporary(name))));
        let pieces = [Piece::Writer(vec![bucket(&base, &base)]), Piece::Operator(state)];
        store.put(
            &format!("fleet-state/job-{job}/chk-1/_metadata"),
            &metadata(1, job as u128, &pieces),
        );
        orphans.insert(temporary(name));
    }
    temporary(".hidden");
    store.put("fleet/no-output/notes", b"no sink writes here");

    let state = format!("{address}/fleet-state");
    let config = format!(
        "[[flink]]\noutput = '{address}/fleet/*/out'\nstate = '{state}'\nretired = ['job-0', 'job-1']"
    );
    let sweeps = Sweeps::new(store, &config);
    let found = sweeps.run(&["discover", &state]).exits(0).json();
    let outputs =
        found["outputs"].as_array().unwrap().iter().map(|entry| entry["output"].as_str().unwrap());
    let expected = ["a b+c", "orders"].map(|name| format!("{address}/fleet/{name}/out"));
    assert_eq!(Vec::from_iter(outputs), expected);
    assert!(!sweeps.run(&["plan"]).exits(0).stdout.contains(".hidden"));
    sweeps.remove_exactly("fleet", &orphans);
}

/// An ended job's folder is swept, all but its checkpoint and the file that this names.
pub fn sweeps_checkpoints(store: &dyn TestStore) {
    let file = |area: &str| {
        let path = format!("checkpoints/a b+c/{JOB}/{area}/{}", Uuid::new_v4());
        store.put(&path, b"state");
        path
    };
    let garbage = ["shared", "shared", "taskowned", "chk-1"].map(file).into();
    let needed = Stream::File(format!("s3://elsewhere/{}", file("shared")), 5);
    store.put(&format!("checkpoints/a b+c/{JOB}/shared/notes"), b"not Flink's");
    store.put(
        &format!("checkpoints/a b+c/{JOB}/chk-2/_metadata"),
        &metadata(2, 1, &[Piece::Incremental(vec![needed])]),
    );
    let config =
        format!("[[checkpoints]]\nroot = '{}/checkpoints'\nretired = '{JOB}'", store.address());
    Sweeps::new(store, &config).remove_exactly("checkpoints", &garbage);
}

/// The files of the first store, with both within reach.
struct Both<'a>(&'a dyn TestStore, &'a dyn TestStore);

impl TestStore for Both<'_> {
    fn address(&self) -> String {
        self.0.address()
    }

    fn put(&self, path: &str, bytes: &[u8]) {
        self.0.put(path, bytes);
    }

    fn files(&self, folder: &str) -> BTreeSet<String> {
        self.0.files(folder)
    }

    fn connect(&self, command: &mut Command) {
        self.0.connect(command);
        self.1.connect(command);
    }
}

impl TestStore for tempfile::TempDir {
    fn address(&self) -> String {
        self.path().display().to_string()
    }

    fn put(&self, path: &str, bytes: &[u8]) {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    fn files(&self, folder: &str) -> BTreeSet<String> {
        let found = Ran::of(
            Command::new("find")
                .args([folder, "-type", "f", "-not", "-path", "*/.lakesweep/*"])
                .current_dir(self),
        );
        found.exits(0).stdout.lines().map(Into::into).collect()
    }
}
