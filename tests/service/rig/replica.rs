//! A real `lakesweep serve`.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::process::Process;
use crate::support::{Lake, eventually};

pub struct Replica {
    pub name: String,
    pub address: String,
    pub process: Process,
    config: PathBuf,
    /// What its config always starts with.
    preamble: String,
}

impl Replica {
    /// Each replica has a config of its own: the lake's catalog, a free port, and `settings`.
    pub fn start(lake: &Lake, settings: &str) -> Self {
        Self::start_with(lake.binary(), lake, "127.0.0.1", settings)
    }

    pub fn plan_only(lake: &Lake, settings: &str) -> Self {
        let mut binary = lake.binary();
        binary.env("LAKESWEEP_PLAN_ONLY", "1");
        Self::start_with(binary, lake, "127.0.0.1", settings)
    }

    pub fn start_with(mut binary: Command, lake: &Lake, host: &str, settings: &str) -> Self {
        let config = lake.path(format!("{}.toml", uuid::Uuid::new_v4()));
        let preamble =
            format!("catalog.database = {:?}\nhttp.listen = '{host}:0'\n", lake.database);
        fs::write(&config, format!("{preamble}{settings}")).unwrap();
        let mut process = Process::start(binary.arg("serve").arg("--config").arg(&config));
        let mut address = None;
        eventually("the replica listens", || {
            let (ended, log) = (process.has_ended(), process.log());
            let url = log.split_once("listening on http://").map(|(_, url)| url);
            address = url.and_then(|url| Some(url.split_once('/')?.0.to_owned()));
            assert!(!ended, "the replica has ended");
            address.is_some()
        });
        let mut replica =
            Self { name: String::new(), address: address.unwrap(), process, config, preamble };
        replica.name = replica.status()["replica"].as_str().unwrap().into();
        replica
    }

    /// Replaces its `settings`, and sends SIGHUP.
    pub fn reload(&self, settings: &str) {
        fs::write(&self.config, format!("{}{settings}", self.preamble)).unwrap();
        self.process.signal(Signal::HUP);
    }

    pub fn port(&self) -> &str {
        self.address.rsplit(':').next().unwrap()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let request = ureq::get(format!("http://{}{path}", self.address)).config();
        let request = request.proxy(None).http_status_as_error(false);
        let request = request.timeout_global(Some(std::time::Duration::from_secs(60)));
        let mut response = request.build().call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").1).unwrap()
    }

    pub fn leads(&self) -> bool {
        self.status()["role"] == "leader"
    }

    /// The sum of a metric's series that have all of these labels.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.get("/metrics").1;
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Keeps calling `check`, which asserts that something does not happen, until this replica has read
    /// the catalog three more times. However slow the machine is, it has then had the chance to act.
    #[track_caller]
    pub fn keeps_true(&self, mut check: impl FnMut()) {
        let mut read_times = HashSet::new();
        eventually("it has read the catalog again", || {
            read_times.insert(self.status()["as_of"].to_string());
            check();
            read_times.len() > 3
        });
    }

    /// Waits until its status has a problem with these words.
    #[track_caller]
    pub fn wait_for_problem(&self, words: &str) {
        eventually(&format!("it says {words:?}"), || {
            self.status()["problems"].to_string().contains(words)
        });
    }
}

/// Waits until one of them leads, and all of them are in the queue and agree on that.
#[track_caller]
pub fn leader_among(replicas: &[Replica]) -> usize {
    let mut leader = 0;
    eventually("exactly one replica leads", || {
        let all: Vec<_> = replicas.iter().map(Replica::status).collect();
        let leaders: Vec<_> = (0..all.len()).filter(|&n| all[n]["role"] == "leader").collect();
        let [only] = leaders[..] else { return false };
        leader = only;
        all.iter().all(|status| {
            let queue = status["replicas"].as_array().unwrap();
            status["leader"] == *replicas[only].name
                && status["problems"] == Value::Array(Vec::new())
                && replicas.iter().all(|replica| queue.contains(&replica.name.as_str().into()))
        })
    });
    leader
}
