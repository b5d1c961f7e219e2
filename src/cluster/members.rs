//! Calls that succeed while any member of etcd works.
//!
//! etcd-client spreads calls over its endpoints, dead and frozen ones included. So each member gets a
//! client of its own, and a call that is slow to be answered goes to the next member as well.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::Error;
use crate::config::cluster::ClusterConfig;
use crate::time::brief;

/// How long a member has to itself.
const HEAD_START: Duration = Duration::from_millis(150);

pub(super) struct Members {
    /// The one that answered last comes first.
    members: Vec<Member>,
    patience: Duration,
}

struct Member {
    url: String,
    options: ConnectOptions,
    client: Option<Client>,
}

impl Members {
    /// Reads the credentials, and connects to nothing yet.
    pub fn new(config: &ClusterConfig) -> Result<Self, Error> {
        // A member that is cut off from the others then says so, instead of hanging.
        let mut options = ConnectOptions::new().with_require_leader(true);
        if let (Some(user), Some(password)) = (&config.user, &config.password) {
            let password = password.reveal().map_err(Error::Credentials)?;
            options = options.with_user(user, password).with_auto_token_refresh(true);
        }
        let member = |url: &String| {
            let options = match url.starts_with("https:") {
                true => options.clone().with_tls(tls(config)?),
                false => options.clone(),
            };
            Ok(Member { url: url.clone(), options, client: None })
        };
        Ok(Self {
            members: config.etcd.iter().map(member).collect::<Result<_, _>>()?,
            // A call is lost when etcd's own leader fails, so a lease must leave time for more tries.
            patience: (config.lease_ttl / 5).clamp(Duration::from_secs(2), Duration::from_secs(5)),
        })
    }

    /// The first answer to `request`, which must be safe to carry out more than once.
    pub async fn call<T, F>(&mut self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (request, patience) = (&request, self.patience);
        let mut attempts = FuturesUnordered::new();
        for (index, member) in self.members.iter_mut().enumerate() {
            attempts.push(async move {
                sleep(HEAD_START * index as u32).await;
                // The client's own timeout does not cover streams, such as a renewal's.
                let failure = match timeout(patience, member.call(request)).await {
                    Ok(Ok(answer)) => return Ok((index, answer)),
                    Ok(Err(error)) => cause(&error),
                    Err(_) => format!("no answer in {}", brief(patience)),
                };
                Err(format!("{}: {failure}", member.url))
            });
        }
        let mut failures = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok((index, answer)) => {
                    drop(attempts);
                    self.members.rotate_left(index);
                    return Ok(answer);
                }
                Err(failure) => failures.push(failure),
            }
        }
        failures.sort();
        Err(Error::Unreachable(failures.join("; ")))
    }

    /// The connection that gave the last answer.
    pub fn current(&self) -> Option<Client> {
        self.members.first()?.client.clone()
    }
}

impl Member {
    /// Only a connection that has just answered is kept, so that nothing stale outlives a failure.
    async fn call<T, F>(&mut self, request: &impl Fn(Client) -> F) -> Result<T, etcd_client::Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::connect([&self.url], Some(self.options.clone())).await?,
        };
        let answer = request(client.clone()).await?;
        self.client = Some(client);
        Ok(answer)
    }
}

fn tls(config: &ClusterConfig) -> Result<TlsOptions, Error> {
    let read = |path: &Path| {
        let problem = match std::fs::read_to_string(path) {
            Ok(pem) if pem.contains("-----BEGIN ") => return Ok(pem),
            Ok(_) => "it is not in PEM format".into(),
            Err(cause) => cause.to_string(),
        };
        Err(Error::Credentials(format!("cannot read {}: {problem}", path.display())))
    };
    let tls = match &config.ca_file {
        Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(path)?)),
        None => TlsOptions::new().with_native_roots(),
    };
    Ok(match (&config.cert_file, &config.key_file) {
        (Some(cert), Some(key)) => tls.identity(Identity::from_pem(read(cert)?, read(key)?)),
        _ => tls,
    })
}

/// The innermost cause. The layers around it say only "transport error".
fn cause(error: &etcd_client::Error) -> String {
    let (outer, inner) = match error {
        etcd_client::Error::GRpcStatus(status) => (status.message().into(), status.source()),
        etcd_client::Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    std::iter::successors(inner, |&error| error.source()).last().map_or(outer, ToString::to_string)
}
