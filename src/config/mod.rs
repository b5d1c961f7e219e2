//! The config file, parsed once into validated types.

mod catalog;
pub mod cluster;
pub mod flink;
pub mod http;
pub mod leases;
mod mistake;
mod retention;
pub mod schedule;
pub(crate) mod value;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

pub use catalog::{CatalogConfig, Database, OwnTable};
pub use retention::{Policy, RetentionConfig, Terms};
pub use value::Secret;

const MAX_BYTES: u64 = 1 << 20;

/// Everything that an operator can set. Every section is optional.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where the catalog is, and which tables are swept.
    pub catalog: CatalogConfig,
    /// Which dataset versions stay.
    pub retention: RetentionConfig,
    /// The Flink pipelines.
    pub flink: Vec<flink::Pipeline>,
    /// Where files are leased, and for how long.
    pub leases: leases::LeasesConfig,
    /// How long swept files can be put back.
    pub quarantine: QuarantineConfig,
    /// When the service sweeps.
    pub schedule: schedule::Schedule,
    /// The election, if there are several replicas.
    pub cluster: Option<cluster::ClusterConfig>,
    /// Where the service listens.
    pub http: http::HttpConfig,
}

/// The `[quarantine]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuarantineConfig {
    /// How long a file stays in quarantine before it is purged, if the config says.
    #[serde(deserialize_with = "value::some_duration")]
    pub keep: Option<Duration>,
}

impl QuarantineConfig {
    /// How long files stay that were put away under the `keep` that is `recorded`. The default
    /// never cuts short what another config asked for.
    pub(crate) fn keep_for(&self, recorded: Option<Duration>) -> Duration {
        self.keep.unwrap_or(recorded.unwrap_or_default().max(7 * 24 * value::HOUR))
    }
}

/// A setting that parses and cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct Invalid {
    key: String,
    problem: String,
}

impl Invalid {
    pub(crate) fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }
}

/// Why a config cannot be used. No message quotes a line, because the line may hold a password.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot read the config {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Malformed { path: PathBuf, line: usize, message: String },
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: Invalid },
}

impl Config {
    /// Reads and validates a config file. Its relative paths start at its own folder.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause| Error::Unreadable { path: path.into(), cause };
        let text = read_text(path).map_err(unreadable)?;
        Self::parse(&text, &std::path::absolute(path).map_err(unreadable)?)
    }

    /// Validates `text` as if it were the file at the absolute `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        // A byte-order mark must not be blamed for a mistake in the first line.
        let text = text.trim_start_matches('\u{feff}');
        let line_of = |error: &toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            1 + before.iter().filter(|&&byte| byte == b'\n').count()
        };
        let malformed = |line, message| Error::Malformed { path: path.into(), line, message };
        let document = toml::Deserializer::parse(text).map_err(|error| {
            let line = line_of(&error);
            let typed = text.lines().nth(line - 1).unwrap_or_default();
            malformed(line, mistake::in_syntax(error.message(), typed))
        })?;
        let mut config = Self::deserialize(document)
            .map_err(|error| malformed(line_of(&error), mistake::in_setting(error.message())))?;
        let base = path.parent().unwrap_or(path);
        config.settle(base).map_err(|problem| Error::Invalid { path: path.into(), problem })?;
        Ok(config)
    }

    /// The defaults, for use without a file. The catalog is `catalog.db` in `folder`.
    pub fn without_file(folder: &Path) -> Result<Self, Invalid> {
        let mut config = Self::default();
        config.settle(folder)?;
        Ok(config)
    }

    /// Every Flink output and lease root.
    pub fn roots(&self) -> Vec<flink::Location> {
        let outputs = self.flink.iter().map(|pipeline| pipeline.output.clone());
        outputs.chain(self.leases.roots.iter().cloned().map(flink::Location::Local)).collect()
    }

    fn settle(&mut self, base: &Path) -> Result<(), Invalid> {
        self.catalog.settle(base)?;
        self.retention.settle(!self.catalog.tables.is_empty())?;
        self.flink.iter_mut().try_for_each(|pipeline| pipeline.settle(base))?;
        self.leases.settle(base)?;
        self.cluster.iter_mut().try_for_each(|cluster| cluster.settle(base))
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB; is it the right file?"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}
