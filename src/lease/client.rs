//! Files that are written under a lease which renews itself.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};

use super::endpoint::{Endpoint, Service};
use super::renewer::{Identity, Lease, Renewer, lock, parse};
use super::{Error, ErrorKind, Existing, FileStatus, Recovery, Request, Result, State};
use crate::config::Config;

/// A writer of files. One lease covers all that it has open, and a background thread renews it.
///
/// Clients with the same endpoint and token share that thread. It starts with the first open file,
/// and ends after a minute with none. Calls block; from async code, use a blocking task. A clone is
/// the same writer.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    endpoint: Arc<dyn Endpoint>,
    renewer: Arc<Renewer>,
    /// The lease that the next file joins. The files keep it alive.
    lease: Mutex<Weak<Lease>>,
}

impl Client {
    /// A client of the service, which turns to the next replica when one does not answer. It must see
    /// the roots at the same paths as they do. Nothing is sent before the first step.
    pub fn connect(
        replicas: impl IntoIterator<Item = impl AsRef<str>>,
        token: &str,
    ) -> Result<Self> {
        let trim = |url: &str| url.trim().trim_end_matches('/').to_owned();
        let urls: Vec<_> = replicas.into_iter().map(|url| trim(url.as_ref())).collect();
        let endpoint = Arc::new(Service::new(&urls, token.trim())?);
        let identity = Identity::Service { urls, token: token.trim().into() };
        Ok(Self::new(endpoint.clone(), Renewer::shared(identity, endpoint)))
    }

    /// A client that works on the catalog itself, with no service running.
    pub fn direct(config: &Config) -> Result<Self> {
        let (pool, renewer) = Renewer::of_catalog(config)?;
        Ok(Self::new(pool, renewer))
    }

    fn new(endpoint: Arc<dyn Endpoint>, renewer: Arc<Renewer>) -> Self {
        Self(Arc::new(Shared { endpoint, renewer, lease: Mutex::default() }))
    }

    /// Leases `target`, and begins an empty file that [`File::commit`] publishes there.
    pub fn open(&self, target: impl AsRef<Path>, existing: Existing) -> Result<File> {
        let target = absolute(target.as_ref())?;
        self.acquire(|holder| Request::Open { holder, target, overwrite: existing })
    }

    /// Takes over the bytes that the target's last writer checkpointed. Writes go after them.
    pub fn resume(&self, target: impl AsRef<Path>) -> Result<File> {
        let target = absolute(target.as_ref())?;
        self.acquire(|holder| Request::Resume { holder, target })
    }

    fn acquire(&self, request: impl FnOnce(String) -> Request) -> Result<File> {
        let lease = {
            let mut current = lock(&self.0.lease);
            let lease = current.upgrade().filter(|lease| lease.check().is_ok());
            let lease = lease.unwrap_or_else(|| self.0.renewer.lease());
            *current = Arc::downgrade(&lease);
            lease
        };
        let status = self.step(&lease, &request(lease.holder.clone())).inspect_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                self.retire(&lease);
            }
        })?;
        let handle = OpenOptions::new().append(true).open(&status.file);
        let holder = lease.holder.clone();
        let mut file =
            File { client: self.clone(), holder, lease: Some(lease), status, handle: None };
        file.handle = Some(handle.map_err(|cause| file.failed("open", cause))?);
        Ok(file)
    }

    fn step(&self, lease: &Arc<Lease>, request: &Request) -> Result<FileStatus> {
        lease.renewing(|| {
            let reply = self.0.endpoint.call(request)?;
            Ok((parse(&reply)?, parse(&reply)?))
        })
    }

    /// The lease may cover a file that nobody has. No new file joins it, so it runs out.
    fn retire(&self, lease: &Arc<Lease>) {
        let mut current = lock(&self.0.lease);
        if current.as_ptr() == Arc::as_ptr(lease) {
            *current = Weak::new();
        }
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map_err(|cause| ErrorKind::Invalid.because(format!("{path:?}: {cause}")))
}

/// Repeats a step that is safe to repeat for some 12 s, which outlasts a restart of the service.
pub(super) fn patiently<T>(step: impl FnMut() -> Result<T>) -> Result<T> {
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(7);
    step.retry(backoff).when(|error| error.kind() == ErrorKind::Unavailable).call()
}

/// A leased file. Its writes are not buffered, and fail once its lease is lost or has gone unrenewed
/// for the hard limit.
///
/// Dropping it unfinished leaves its last checkpoint for a successor, and quarantines the rest.
pub struct File {
    client: Client,
    holder: String,
    /// Unset once the file is published or given up.
    lease: Option<Arc<Lease>>,
    status: FileStatus,
    /// Unset once it is closed.
    handle: Option<fs::File>,
}

impl File {
    /// Its paths, its state and its durable length, as of its last step.
    pub fn status(&self) -> &FileStatus {
        &self.status
    }

    /// The name of the lease that covers it.
    pub fn holder(&self) -> &str {
        &self.holder
    }

    /// Makes all that has been written durable, and returns its length. A successor resumes from here.
    pub fn checkpoint(&mut self) -> Result<u64> {
        self.step(|holder, file| Request::Checkpoint { holder, file, length: None })
    }

    /// Makes the file durable and pending, and returns its length. A successor can commit it.
    pub fn close(&mut self) -> Result<u64> {
        let length = self.step(|holder, file| Request::Close { holder, file, length: None })?;
        self.handle = None;
        Ok(length)
    }

    /// Publishes the file at its target, and returns its length. It is safe to repeat.
    pub fn commit(&mut self) -> Result<u64> {
        self.commit_over(Existing::Keep)
    }

    /// [`Self::commit`], with leave to overwrite that [`Client::open`] was not given.
    pub fn commit_over(&mut self, existing: Existing) -> Result<u64> {
        let length = self.step(|holder, file| Request::Commit {
            holder,
            file,
            length: None,
            overwrite: existing,
        })?;
        (self.handle, self.lease) = (None, None);
        Ok(length)
    }

    /// Moves the file to the quarantine, checkpoints and all.
    pub fn abort(mut self) -> Result<Recovery> {
        let request =
            Request::Abort { holder: self.holder.clone(), file: self.status.file.clone() };
        let reply = patiently(|| self.client.0.endpoint.call(&request))?;
        self.lease = None;
        parse(&reply)
    }

    fn step(&mut self, request: impl FnOnce(String, PathBuf) -> Request) -> Result<u64> {
        // On a network file system only this host can send the bytes that it has cached.
        if let Some(handle) = &self.handle {
            handle.sync_data().map_err(|cause| self.failed("sync", cause))?;
        }
        let request = request(self.holder.clone(), self.status.file.clone());
        let status = patiently(|| match &self.lease {
            Some(lease) => self.client.step(lease, &request),
            None => parse(&self.client.0.endpoint.call(&request)?),
        });
        self.status = status.inspect_err(|error| {
            // What may have been committed must not change.
            if error.kind() == ErrorKind::Lost || matches!(request, Request::Commit { .. }) {
                self.handle = None;
            }
        })?;
        Ok(self.status.length.unwrap_or(0))
    }

    fn failed(&self, doing: &str, cause: io::Error) -> Error {
        ErrorKind::Failed.because(format!("cannot {doing} {}: {cause}", self.status.file.display()))
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match (&self.lease, &mut self.handle) {
            (Some(lease), Some(handle)) if self.status.state == State::InProgress => {
                lease.check()?;
                handle.write(bytes)
            }
            _ => {
                let target = self.status.target.display();
                Err(ErrorKind::Conflict.because(format!("the file for {target} is closed")).into())
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        let request =
            Request::Release { holder: self.holder.clone(), file: self.status.file.clone() };
        if self.client.0.endpoint.call(&request).is_err() {
            self.client.retire(&lease);
        }
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.status.fmt(f)
    }
}
