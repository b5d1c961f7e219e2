//! Live jobs on SeaweedFS, through an imitation of Flink's S3 plugin, and the storage suite on HDFS.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use tempfile::TempDir;

use crate::lab::{Cluster, Jvm, MIN_AGE, Sweeper, until};
use crate::mock::confine;
use crate::server::S3Server;
use crate::suite::{self, TestStore};
use crate::support::{Backend, Lake};

/// Each restore of a job adds the next of these.
const VARIANTS: [&[&str]; 2] = [
    &[
        "execution.checkpointing.snapshot-compression=true",
        "execution.checkpointing.data-inline-threshold=0",
    ],
    &[
        "execution.checkpointing.unaligned.enabled=true",
        "execution.checkpointing.unaligned.forced=true",
    ],
];

#[test]
fn flink_2_is_killed_and_swept_with_output_and_state_on_s3() {
    S3Job::new(None).kill_restore_and_verify();
}

#[test]
fn a_job_is_killed_and_swept_with_only_its_state_on_s3() {
    S3Job::new(Some(TempDir::new().unwrap())).kill_restore_and_verify();
}

/// A job with its checkpoints in `s3://state/checkpoints`, and its output in `s3://lake/out` or in
/// a local folder.
struct S3Job {
    jvm: Option<Jvm>,
    server: S3Server,
    local_output: Option<TempDir>,
    lake: Lake,
}

impl S3Job {
    fn new(local_output: Option<TempDir>) -> Self {
        let job = Self {
            jvm: None,
            server: S3Server::seaweedfs(),
            local_output,
            lake: Lake::new(Backend::Sqlite),
        };
        let services = job.lake.path("META-INF/services");
        fs::create_dir_all(&services).unwrap();
        fs::write(services.join("org.apache.flink.core.fs.FileSystemFactory"), "StandIn").unwrap();
        job.lake.configure(&format!(
            "[[flink]]
             output = '{}'
             state = 's3://state/checkpoints'
             min_age = '{MIN_AGE:?}'
             [[checkpoints]]
             root = 's3://state/checkpoints'
             min_age = '{MIN_AGE:?}'
             keep_ended = '1s'
             [quarantine]
             keep = '1s'",
            job.output()
        ));
        job
    }

    fn output(&self) -> String {
        self.local_output
            .as_ref()
            .map_or("s3://lake/out".into(), |folder| format!("file://{}/out", folder.address()))
    }

    /// Starts the job in a new JVM, after a `kill -9` of any earlier one.
    fn start(&mut self, settings: &[&str]) {
        self.jvm = None;
        let port = format!("-Ds3port={}", self.server.url.rsplit(':').next().unwrap());
        self.jvm = Some(Jvm::start("flink-2", &[&port, "Lab"], self.lake.dir()));
        let output = format!("output={}", self.output());
        self.ask(
            "start",
            &[
                &[&output, "ballast=64", "execution.checkpointing.dir=s3://state/checkpoints"],
                settings,
            ]
            .concat(),
        );
    }

    #[track_caller]
    fn ask(&self, verb: &str, arguments: &[&str]) -> String {
        self.jvm.as_ref().unwrap().ask(&[&[verb, "job"], arguments].concat())
    }

    fn output_files(&self) -> Vec<String> {
        match &self.local_output {
            Some(folder) => folder.files("out").into_iter().collect(),
            None => self.server.keys("lake", "out/"),
        }
    }

    /// The uploads, tails and temporary files of the output, and all of the checkpoint folder.
    fn unfinished(&self) -> [BTreeSet<String>; 3] {
        let uploads =
            [self.server.uploads("lake", "out/"), self.server.uploads("state", "")].concat();
        let temporary = self.output_files().into_iter().filter(|file| !is_visible(file));
        [
            uploads.into_iter().collect(),
            temporary.collect(),
            self.server.keys("state", "").into_iter().collect(),
        ]
    }

    fn kill_restore_and_verify(mut self) {
        self.start(&[]);
        self.ask("emit", &["200"]);
        let mut checkpoint = self.ask("checkpoint", &[]);
        let mut sweep = self.lake.command(&["--json", "sweep"]);
        confine(&mut sweep, &self.server.url);
        let sweeper = Sweeper::start(sweep);

        for count in 1..=VARIANTS.len() {
            self.ask("emit", &["200"]);
            self.jvm = None;
            let left = self.unfinished();
            assert!(!left[1].is_empty() && (self.local_output.is_some() || !left[0].is_empty()));
            let restore = format!("execution.state-recovery.path={checkpoint}");
            self.start(&[&VARIANTS[..count].concat()[..], &[&restore]].concat());
            // This checkpoint still names the files that the job took over, which proves the restore.
            checkpoint = self.ask("checkpoint", &[]);
            sweeper.next_report();
            until("all that the killed job left is committed or purged", || {
                self.ask("emit", &["20"]);
                checkpoint = self.ask("checkpoint", &[]);
                sweeper.next_report();
                left.iter().zip(self.unfinished()).all(|(then, now)| then.is_disjoint(&now))
            });
        }
        let purged_in = |place: &str| sweeper.sum(|ran| purged(&ran.json(), place));
        assert!(purged_in("/out") > 0 && purged_in("/checkpoints") > 0);
        drop(sweeper);

        let records: u64 = self.ask("finish", &[]).parse().unwrap();
        let mut surplus: BTreeMap<_, i64> =
            (0..records).map(|number| (format!("job-{number}"), -1)).collect();
        for file in self.output_files().iter().filter(|file| is_visible(file)) {
            let bytes = match &self.local_output {
                Some(folder) => fs::read(folder.path().join(file)).unwrap(),
                None => self.server.call("GET", &format!("lake/{file}"), &[], b""),
            };
            str::from_utf8(&bytes)
                .unwrap()
                .lines()
                .for_each(|record| *surplus.entry(record.into()).or_default() += 1);
        }
        surplus.retain(|_, surplus| *surplus != 0);
        assert!(records > 0 && surplus.is_empty(), "records lost (-1) or doubled (1): {surplus:?}");
    }
}

fn is_visible(file: &str) -> bool {
    !file.rsplit('/').next().unwrap().starts_with(['.', '_'])
}

/// How many files a report purged in the place whose address ends like this.
fn purged(report: &serde_json::Value, place: &str) -> u64 {
    let passes = report["passes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|pass| pass["place"].as_str().unwrap().ends_with(place));
    let findings = passes.flat_map(|pass| pass["findings"].as_array().unwrap());
    findings
        .filter(|finding| finding["outcome"] == "purged")
        .map(|finding| finding["count"].as_u64().unwrap())
        .sum()
}

impl TestStore for Cluster {
    fn address(&self) -> String {
        format!("{}/suite", Cluster::address(self, "webhdfs", crate::lab::SUPERUSER))
    }

    fn put(&self, path: &str, bytes: &[u8]) {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.client(&["write-hex", &format!("/suite/{path}"), &hex]);
    }

    fn files(&self, folder: &str) -> BTreeSet<String> {
        let files = Cluster::files(self, &format!("/suite/{folder}")).into_iter();
        files
            .filter(|file| !file.contains("/.lakesweep/"))
            .map(|file| file["/suite/".len()..].into())
            .collect()
    }
}

#[test]
fn the_storage_suite_on_hdfs() {
    let cluster = Cluster::start(1);
    suite::sweeps_output(&cluster, &cluster);
    suite::sweeps_a_fleet(&cluster);
    suite::sweeps_checkpoints(&cluster);
}
