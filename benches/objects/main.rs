//! Listing and removing objects, beside `rclone`, `mc` and the AWS command line. Results are checked.
//!
//! `cargo bench --bench objects [-- plan|remove|memory]`. `SCALE` multiplies the sizes. The server is
//! the tests' mock of S3 with 20 ms added to each request. It keeps its objects in memory, so the
//! clients are measured, and not a server that shares their cores.

#[allow(dead_code)]
#[path = "../../tests/flink/metadata.rs"]
mod metadata;
#[path = "../../tests/objects/mock/mod.rs"]
mod mock;
#[allow(dead_code)]
#[path = "../../tests/objects/references.rs"]
mod references;
#[path = "../support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::time::Duration;

use mock::{ACCESS_KEY, Mock, Object, SECRET_KEY, confine};
use references::{OpenFile, Plugin, writing};
use support::{heading, quantile, row, scaled, seconds, timed, wanted};
use tempfile::TempDir;
use uuid::Uuid;

const DELAY: Duration = Duration::from_millis(20);
/// A peer is stopped after this many seconds. By then it is far behind.
const PEER_LIMIT: u64 = 15;
const RCLONE: &str = "--s3-provider Other --s3-env-auth --s3-endpoint $AWS_ENDPOINT_URL --s3-region us-east-1 \
                      --s3-list-version 2 --s3-no-check-bucket --use-server-modtime --config /dev/null";

fn main() {
    heading("Object stores", &["Work", "Client", "s", "Requests", "Memory, MB", "Ratio"]);
    if wanted("plan") {
        plan(scaled(2000));
    }
    if wanted("remove") {
        remove(scaled(2000));
    }
    if wanted("memory") {
        for (finished, tails) in [(98, 2), (0, 100)] {
            let (lake, partitions) = (Lake::new(), scaled(10_000));
            lake.fill(partitions, finished, tails);
            let work = format!("plan on {} objects, {tails}% of them orphans", 100 * partitions);
            lake.lakesweep("plan", "quarantined", tails * partitions).print(
                &work,
                "lakesweep",
                None,
            );
            if finished == 0 {
                for (outcome, work) in [("quarantined", "mark them"), ("purged", "purge them")] {
                    lake.lakesweep("sweep", outcome, tails * partitions).print(
                        work,
                        "lakesweep",
                        None,
                    );
                }
            }
        }
    }
}

/// Each partition has 100 objects, of which two are orphans. The peers only list them.
fn plan(partitions: u64) {
    let lake = Lake::new();
    lake.fill(partitions, 98, 2);
    let work = format!("plan on {} objects in {partitions} partitions", 100 * partitions);
    let ours = median((0..3).map(|_| lake.lakesweep("plan", "quarantined", 2 * partitions)));
    ours.print(&work, "lakesweep", None);
    for (name, program, arguments) in [
        (
            "rclone, flat",
            "rclone",
            format!("lsf -R --files-only --fast-list :s3:lake/out {RCLONE}"),
        ),
        (
            "rclone, 128 folders at once",
            "rclone",
            format!("lsf -R --files-only --disable ListR --checkers 128 :s3:lake/out {RCLONE}"),
        ),
        ("mc", "mc", "ls --recursive mock/lake/out/".into()),
        ("aws", "aws", "s3 ls --recursive s3://lake/out/".into()),
    ] {
        let (figures, output) = lake.peer(program, &arguments);
        assert!(
            output.is_none_or(|output| output.lines().count() as u64 == 100 * partitions + 1),
            "{name}"
        );
        figures.print(&work, name, Some(&ours));
    }
}

/// Each partition has 50 orphans. lakesweep takes two runs, and both are counted.
fn remove(partitions: u64) {
    let (lake, orphans) = (Lake::new(), 50 * partitions);
    let work = format!("remove {orphans} objects");
    let ours = median((0..3).map(|_| {
        lake.fill(partitions, 0, 50);
        let (mark, purge) = (
            lake.lakesweep("sweep", "quarantined", orphans),
            lake.lakesweep("sweep", "purged", orphans),
        );
        assert_eq!(lake.objects(), 1);
        Figures {
            seconds: mark.seconds + purge.seconds,
            requests: mark.requests + purge.requests,
            ..purge
        }
    }));
    ours.print(&work, "lakesweep, marking and purging", None);
    for (name, arguments) in [
        ("rclone", format!("delete --fast-list --checkers 256 :s3:lake/out {RCLONE}")),
        ("mc", "rm --recursive --force --quiet mock/lake/out/".into()),
        ("aws", "s3 rm --recursive --quiet s3://lake/out/".into()),
    ] {
        lake.fill(partitions, 0, 50);
        let (figures, output) = lake.peer(name, &arguments);
        assert!(output.is_none() || lake.objects() == 0, "{name}");
        figures.print(&work, name, Some(&ours));
    }
}

struct Figures {
    seconds: f64,
    requests: usize,
    peak_mb: Option<f64>,
    was_stopped: bool,
}

fn median(runs: impl Iterator<Item = Figures>) -> Figures {
    let runs: Vec<_> = runs.collect();
    let middle = quantile(runs.iter().map(|run| run.seconds).collect(), 0.5);
    runs.into_iter().find(|run| run.seconds == middle).unwrap()
}

impl Figures {
    fn print(&self, work: &str, client: &str, ours: Option<&Self>) {
        let over = if self.was_stopped { "over " } else { "" };
        row(&[
            work.into(),
            client.into(),
            format!("{over}{:.2}", self.seconds),
            format!("{over}{}", self.requests),
            self.peak_mb.map_or("-".into(), |peak| format!("{peak:.0}")),
            ours.map_or("-".into(), |ours| format!("{over}{:.1}x", self.seconds / ours.seconds)),
        ]);
    }
}

struct Lake {
    mock: Mock,
    home: TempDir,
}

impl Lake {
    fn new() -> Self {
        let lake = Self { mock: Mock::start(), home: TempDir::new().unwrap() };
        lake.mock.intercept(|request, answer| {
            std::thread::sleep(DELAY);
            answer(request)
        });
        let config = "[[flink]]\noutput = 's3://lake/out'\nstate = 's3://lake/state'\n[quarantine]\nkeep = '0s'";
        std::fs::write(lake.home.path().join("lakesweep.toml"), config).unwrap();
        std::fs::write(
            lake.home.path().join("aws"),
            "[default]\ns3 =\n  max_concurrent_requests = 128\n",
        )
        .unwrap();
        timed(lake.command(env!("CARGO_BIN_EXE_lakesweep")).arg("init"));
        lake
    }

    /// Replaces the bucket with month-old partitions, and a job that has one more tail in use.
    fn fill(&self, partitions: u64, finished: u64, tails: u64) {
        let now = chrono::Utc::now().timestamp_millis();
        let old = || Object { body: Vec::new(), modified: now - 30 * 86_400_000 };
        self.mock.bucket("lake", |bucket| {
            bucket.objects.clear();
            for partition in 0..partitions {
                let (folder, id) = (format!("out/hour={partition:05}"), Uuid::new_v4());
                bucket
                    .objects
                    .extend((0..finished).map(|n| (format!("{folder}/part-{id}-{n}"), old())));
                bucket.objects.extend(
                    (0..tails).map(|n| {
                        (format!("{folder}/_part-{id}-{n}_tmp_{}", Uuid::new_v4()), old())
                    }),
                );
            }
            let needed = OpenFile::in_folder("out/hour=00000");
            let body =
                metadata::metadata(1, 1, &[writing("s3://lake/out", Plugin::Hadoop, &[&needed])]);
            bucket.objects.extend([
                (needed.tail, old()),
                (
                    format!("state/{}/chk-1/_metadata", Uuid::new_v4().simple()),
                    Object { body, modified: now },
                ),
            ]);
        });
    }

    fn objects(&self) -> usize {
        self.mock.bucket("lake", |bucket| {
            bucket.objects.keys().filter(|key| key.starts_with("out/")).count()
        })
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, home) = (Command::new(program), self.home.path());
        confine(&mut command, &self.mock.url)
            .current_dir(home)
            .env("AWS_CONFIG_FILE", home.join("aws"));
        command.env(
            "MC_HOST_mock",
            self.mock.url.replace("//", &format!("//{ACCESS_KEY}:{SECRET_KEY}@")),
        );
        command.env("MC_CONFIG_DIR", home.join("mc")).envs([
            ("MC_REGION", "us-east-1"),
            ("MC_UPDATE", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        self.mock.take_requests();
        command
    }

    /// Runs a command that must give this outcome to this many files.
    fn lakesweep(&self, verb: &str, outcome: &str, files: u64) -> Figures {
        let run = timed(self.command(env!("CARGO_BIN_EXE_lakesweep")).args(["--json", verb]));
        let report: serde_json::Value = serde_json::from_slice(&run.output.stdout).unwrap();
        let findings = report["passes"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|pass| pass["findings"].as_array().unwrap());
        let counts = findings
            .filter(|finding| finding["outcome"] == outcome)
            .map(|finding| finding["count"].as_u64().unwrap());
        assert_eq!(counts.sum::<u64>(), files);
        Figures {
            seconds: run.seconds,
            requests: self.mock.take_requests(),
            peak_mb: Some(run.peak_mb),
            was_stopped: false,
        }
    }

    /// Runs a peer, and returns its output too unless it had to be stopped.
    fn peer(&self, name: &str, arguments: &str) -> (Figures, Option<String>) {
        let found = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool"))
            .arg(name)
            .stderr(Stdio::inherit())
            .output();
        let program = String::from_utf8(found.unwrap().stdout).unwrap();
        let mut command = self.command("sh");
        command.args([
            "-c",
            &format!("exec timeout -s KILL {PEER_LIMIT} \"$0\" {arguments} >output"),
            program.trim_end(),
        ]);
        let mut status = None;
        let seconds = seconds(|| status = command.status().ok());
        let was_stopped = seconds >= PEER_LIMIT as f64;
        assert!(was_stopped || status.unwrap().success(), "{name} failed");
        let output = (!was_stopped)
            .then(|| std::fs::read_to_string(self.home.path().join("output")).unwrap());
        (
            Figures { seconds, requests: self.mock.take_requests(), peak_mb: None, was_stopped },
            output,
        )
    }
}
