//! Asks Flink's REST API which jobs a cluster has. It only ever reads.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, parse_pem};

use crate::config::flink::RestEndpoint;
use crate::config::value::SecretError;
use crate::flink::format::uuid::is_job_id;
use crate::report::Check;
use crate::storage::Workers;
use crate::time::Timestamp;
use crate::tls;

/// How long one request, and all requests to one cluster, may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(30);
/// How often, and after what pause, a cluster is asked again. It caches a job's details for 3 s.
const MAX_RETRIES: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The longest answer that is read. An overview takes about 500 bytes for each job.
const MAX_ANSWER: u64 = 16 << 20;
/// The states that a job never leaves. Any other counts as running.
const FINAL_STATES: [&str; 3] = ["FINISHED", "CANCELED", "FAILED"];

/// A job as a cluster lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ListedJob {
    pub id: String,
    pub state: String,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    /// The id and the folder of its latest checkpoint, if it is running and has one.
    pub checkpoint: Option<(u64, PathBuf)>,
    /// The folder of the snapshot that it was last restored from, if it is running.
    pub restored_from: Option<PathBuf>,
}

impl ListedJob {
    pub fn has_ended(&self) -> bool {
        FINAL_STATES.contains(&self.state.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot ask the Flink cluster {url}: {cause}; until it answers, it cannot show that a job has ended"
)]
pub(crate) struct RestError {
    url: String,
    #[source]
    cause: RestCause,
}

#[derive(Debug, thiserror::Error)]
enum RestCause {
    #[error(transparent)]
    Token(#[from] SecretError),
    #[error("cannot use {}: {cause}", path.display())]
    Pem { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Request(#[from] ureq::Error),
    #[error("it answered {0}; check the address and the login in `rest`")]
    Status(StatusCode),
    // The parser's own message could quote the answer.
    #[error("its answer is not that of Flink's REST API; check the address in `rest`")]
    NotFlink,
}

/// The answers of every cluster that a run needs, each asked once.
#[derive(Default)]
pub(crate) struct Clusters(Vec<(RestEndpoint, Result<Vec<ListedJob>, RestError>)>);

impl Clusters {
    pub fn ask<'a>(endpoints: impl Iterator<Item = &'a RestEndpoint>) -> Self {
        let mut distinct = Vec::new();
        endpoints.for_each(|endpoint| {
            distinct.extend((!distinct.contains(&endpoint)).then_some(endpoint))
        });
        if distinct.is_empty() {
            return Self::default();
        }
        let ask = |endpoint: &RestEndpoint| {
            let jobs = RestClient::new(endpoint).and_then(|client| client.jobs());
            (endpoint.clone(), jobs.map_err(|cause| RestError { url: endpoint.url.clone(), cause }))
        };
        Self(Workers::Remote.run(|| distinct.into_par_iter().map(ask).collect()))
    }

    pub fn errors<'a>(&'a self, rest: &'a [RestEndpoint]) -> impl Iterator<Item = &'a RestError> {
        self.answers(rest).filter_map(|answer| answer.as_ref().err())
    }

    /// The jobs of those of these clusters that answered.
    pub(super) fn jobs<'a>(&'a self, rest: &'a [RestEndpoint]) -> Vec<&'a ListedJob> {
        self.answers(rest).flatten().flatten().collect()
    }

    fn answers<'a>(
        &'a self,
        rest: &'a [RestEndpoint],
    ) -> impl Iterator<Item = &'a Result<Vec<ListedJob>, RestError>> {
        self.0.iter().filter(|(endpoint, _)| rest.contains(endpoint)).map(|(_, answer)| answer)
    }
}

/// The line of `check` for one cluster.
pub(crate) fn check_cluster(endpoint: &RestEndpoint) -> Check {
    let jobs = RestClient::new(endpoint).and_then(|client| client.jobs());
    let running = jobs.map(|jobs| jobs.iter().filter(|job| !job.has_ended()).count());
    Check::new(
        format!("Flink cluster {}", endpoint.url),
        running.map(|count| format!("running jobs: {count}")),
    )
}

struct RestClient<'a> {
    agent: Agent,
    url: &'a str,
    token: Option<String>,
    deadline: Instant,
}

#[derive(Deserialize)]
struct Overview {
    jobs: Vec<JobSummary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct JobSummary {
    jid: String,
    state: String,
    start_time: i64,
    #[serde(default)]
    end_time: i64,
}

#[derive(Deserialize)]
struct CheckpointStatistics {
    latest: LatestSnapshots,
}

#[derive(Default, Deserialize)]
struct LatestSnapshots {
    completed: Option<SnapshotSummary>,
    restored: Option<SnapshotSummary>,
}

#[derive(Deserialize)]
struct SnapshotSummary {
    #[serde(default)]
    id: u64,
    external_path: Option<PathBuf>,
}

impl SnapshotSummary {
    /// The snapshot's folder. A restore may have been given its `_metadata` instead.
    fn folder(self) -> PathBuf {
        let mut path = self.external_path.unwrap_or_default();
        if path.ends_with("_metadata") {
            path.pop();
        }
        path
    }
}

impl<'a> RestClient<'a> {
    fn new(endpoint: &'a RestEndpoint) -> Result<Self, RestCause> {
        let roots = endpoint.ca_file.as_deref().map(certificates).transpose()?;
        let identity = match endpoint.cert_file.as_deref().zip(endpoint.key_file.as_deref()) {
            Some((chain, key)) => Some(ClientCert::new_with_certs(
                &certificates(chain)?,
                read_pem(key, |pem| PrivateKey::from_pem(pem))?,
            )),
            None => None,
        };
        let is_secure = endpoint.url.starts_with("https:");
        let roots = roots.map_or_else(|| tls::system_roots(is_secure), RootCerts::from);
        Ok(Self {
            agent: tls::http_client_with(roots, identity).build().new_agent(),
            url: &endpoint.url,
            token: endpoint.token.as_ref().map(|token| token.reveal()).transpose()?,
            deadline: Instant::now() + CLUSTER_TIMEOUT,
        })
    }

    /// Flink can answer 500 while a job starts or ends, so the whole list is then asked for again.
    fn jobs(&self) -> Result<Vec<ListedJob>, RestCause> {
        let pauses = ConstantBuilder::new().with_delay(RETRY_PAUSE).with_max_times(MAX_RETRIES);
        let is_passing = |cause: &RestCause| {
            matches!(cause, RestCause::Status(StatusCode::INTERNAL_SERVER_ERROR))
        };
        (|| self.list_jobs()).retry(pauses).when(is_passing).call()
    }

    fn list_jobs(&self) -> Result<Vec<ListedJob>, RestCause> {
        let overview: Overview = self.get("jobs/overview")?;
        overview.jobs.into_iter().map(|job| self.describe(job)).collect()
    }

    fn describe(
        &self,
        JobSummary { jid, state, start_time, end_time }: JobSummary,
    ) -> Result<ListedJob, RestCause> {
        if !is_job_id(jid.as_bytes()) {
            return Err(RestCause::NotFlink);
        }
        let latest = match FINAL_STATES.contains(&state.as_str()) {
            true => LatestSnapshots::default(),
            false => match self.get::<CheckpointStatistics>(&format!("jobs/{jid}/checkpoints")) {
                // A batch job has no checkpoints, and a job that is starting cannot say yet.
                Err(RestCause::Status(StatusCode::NOT_FOUND | StatusCode::SERVICE_UNAVAILABLE)) => {
                    LatestSnapshots::default()
                }
                statistics => statistics?.latest,
            },
        };
        Ok(ListedJob {
            id: jid.to_lowercase(),
            state,
            started_at: Timestamp::from_millis(start_time),
            ended_at: Timestamp::from_millis(end_time),
            checkpoint: latest.completed.map(|checkpoint| (checkpoint.id, checkpoint.folder())),
            restored_from: latest.restored.map(SnapshotSummary::folder),
        })
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, RestCause> {
        let timeout = REQUEST_TIMEOUT.min(self.deadline.saturating_duration_since(Instant::now()));
        let mut request = self.agent.get(format!("{}/{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let mut answer = request.config().timeout_global(Some(timeout)).build().call()?;
        if answer.status() != StatusCode::OK {
            return Err(RestCause::Status(answer.status()));
        }
        let body = answer.body_mut().with_config().limit(MAX_ANSWER).read_to_vec()?;
        serde_json::from_slice(&body).map_err(|_| RestCause::NotFlink)
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>, RestCause> {
    read_pem(path, |pem| {
        let certificate =
            |item| if let Ok(PemItem::Certificate(one)) = item { Some(one) } else { None };
        let all: Vec<_> = parse_pem(pem).filter_map(certificate).collect();
        if all.is_empty() {
            Err(ureq::Error::Tls("it holds no certificate in PEM"))
        } else {
            Ok(all)
        }
    })
}

fn read_pem<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, ureq::Error>,
) -> Result<T, RestCause> {
    let parsed = std::fs::read(path).and_then(|pem| parse(&pem).map_err(ureq::Error::into_io));
    parsed.map_err(|cause| RestCause::Pem { path: path.into(), cause })
}
