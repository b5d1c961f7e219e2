//! The config file, parsed once into validated types.

mod catalog;
pub(crate) mod checkpoints;
pub(crate) mod cluster;
mod fingerprint;
pub(crate) mod flink;
pub(crate) mod http;
pub mod leases;
mod mistake;
mod postgres;
mod retention;
mod s3;
pub(crate) mod schedule;
pub(crate) mod tables;
pub(crate) mod value;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

pub use catalog::{CatalogConfig, Database};
pub use postgres::{ConnectionStringError, PostgresAddress};
pub(crate) use postgres::{LIBPQ_OPTIONS, may_hold_password};
pub(crate) use retention::{Policy, RetentionConfig};
pub use tables::OwnTable;
pub use value::Secret;

use crate::storage::ObjectAccess;
use crate::time::ClockJumps;

const MAX_BYTES: u64 = 1 << 20;
/// The name of the built-in tables as a target.
pub(crate) const CATALOG_TARGET: &str = "catalog";
/// The names of the targets that need no entry.
pub(crate) const BUILT_IN_TARGETS: [&str; 2] = [CATALOG_TARGET, "leases"];

/// A validated config. [`Config::load`], [`Config::parse`] and [`Config::without_file`] are the
/// only ways to get one, and its [`Sections`] can be read but not changed.
#[derive(Clone, Debug)]
pub struct Config {
    sections: Sections,
    file: Option<PathBuf>,
    fingerprint: String,
}

/// Everything that an operator can set. Every section is optional.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sections {
    /// Where the catalog is, and which tables are swept.
    pub catalog: CatalogConfig,
    /// Which dataset versions stay.
    pub(crate) retention: RetentionConfig,
    /// The Flink pipelines.
    pub(crate) flink: Vec<flink::Pipeline>,
    /// The folders of Flink's checkpoints.
    pub(crate) checkpoints: Vec<checkpoints::CheckpointRoot>,
    /// How S3 is reached.
    s3: s3::S3Config,
    /// What every address on an object store needs in order to be opened.
    #[serde(skip)]
    pub(crate) object_access: Arc<ObjectAccess>,
    /// Where files are leased, and for how long.
    pub leases: leases::LeasesConfig,
    /// How long what was removed can be brought back.
    pub(crate) quarantine: QuarantineConfig,
    /// When the service sweeps.
    pub(crate) schedule: schedule::Schedule,
    /// The election, if there are several replicas.
    pub(crate) cluster: Option<cluster::ClusterConfig>,
    /// Where the service listens.
    pub(crate) http: http::HttpConfig,
}

impl Deref for Config {
    type Target = Sections;

    fn deref(&self) -> &Sections {
        &self.sections
    }
}

/// The `[quarantine]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QuarantineConfig {
    /// Whether deleted rows are archived, so that `undo` can bring them back.
    pub rows: bool,
    /// How long files and rows stay before they are purged, if the config says.
    #[serde(deserialize_with = "value::optional_duration")]
    pub keep: Option<Duration>,
    /// Tables in which triggers may delete rows during a sweep, and insert rows during an undo.
    #[serde(deserialize_with = "value::one_or_many")]
    pub derived_tables: Vec<String>,
    #[serde(skip)]
    clock_jumps: ClockJumps,
}

impl Default for QuarantineConfig {
    fn default() -> Self {
        Self {
            rows: true,
            keep: None,
            derived_tables: Vec::new(),
            clock_jumps: ClockJumps::default(),
        }
    }
}

impl QuarantineConfig {
    /// How long something stays that was removed while `keep` was `recorded`. A `keep` in this
    /// config applies as it is, but the default never cuts short what another config asked for.
    pub(crate) fn keep_for(&self, recorded: Option<Duration>) -> Duration {
        match self.keep {
            Some(keep) => self.clock_jumps.lengthen(keep),
            None => self.default_keep_for(recorded),
        }
    }

    /// Like [`Self::keep_for`], as if this config had no `keep`.
    pub(crate) fn default_keep_for(&self, recorded: Option<Duration>) -> Duration {
        self.clock_jumps.lengthen(recorded.unwrap_or_default().max(7 * 24 * value::HOUR))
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
        let mut sections = Sections::deserialize(document)
            .map_err(|error| malformed(line_of(&error), mistake::in_setting(error.message())))?;
        let base = path.parent().unwrap_or(path);
        sections.validate(base).map_err(|problem| Error::Invalid { path: path.into(), problem })?;
        Ok(Self::new(sections, Some(path.into())))
    }

    /// The defaults, for use without a file. The catalog is `catalog.db` in `folder`.
    pub fn without_file(folder: &Path) -> Result<Self, Invalid> {
        let mut sections = Sections::default();
        sections.validate(folder)?;
        Ok(Self::new(sections, None))
    }

    fn new(sections: Sections, file: Option<PathBuf>) -> Self {
        Self { fingerprint: fingerprint::of(&sections), sections, file }
    }

    /// The file that this config was read from. Without one, it has only the defaults and flags.
    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub(crate) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// A short text that is the same for configs with the same targets and rules.
    pub(crate) fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// This config with each grace and quarantine lengthened by the jumps of the clock within it.
    pub(crate) fn allowing_for(&self, jumps: ClockJumps) -> Self {
        let mut config = self.clone();
        config.sections.retention.lengthen_graces(|grace| jumps.lengthen(grace));
        config.sections.quarantine.clock_jumps = jumps;
        config
    }

    /// This config with an entry for each folder that an `output` glob matches now.
    pub(crate) fn with_globs_expanded(&self) -> Cow<'_, Self> {
        let mut config = Cow::Borrowed(self);
        if self.flink.iter().any(flink::Pipeline::may_be_glob) {
            config.to_mut().sections.flink = flink::expand(self);
        }
        config
    }

    /// Applies `--catalog`.
    pub(crate) fn set_database(&mut self, database: Database) {
        self.sections.catalog.database = database;
    }

    /// Applies `--port`.
    pub(crate) fn set_port(&mut self, port: u16) {
        self.sections.http.listen.port = port;
    }

    /// Adds the pipeline that flags describe, with paths from `base`, and returns its target's name.
    pub(crate) fn add_pipeline(
        &mut self,
        mut pipeline: flink::Pipeline,
        base: &Path,
    ) -> Result<String, Invalid> {
        pipeline.validate(base)?;
        self.fingerprint += " with flags";
        let name = self.sections.flink.push_mut(pipeline).target_name();
        self.sections.share_object_access();
        Ok(name)
    }

    /// The same, for a checkpoint root.
    pub(crate) fn add_checkpoints(
        &mut self,
        entry: checkpoints::CheckpointRoot,
        base: &Path,
    ) -> Result<String, Invalid> {
        self.sections.checkpoints.push(entry);
        checkpoints::validate(&mut self.sections.checkpoints, base)?;
        self.sections.share_object_access();
        Ok(self.checkpoints[self.checkpoints.len() - 1].target_name())
    }
}

impl Sections {
    /// Checks every section, and makes relative paths start at `base`.
    fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        self.catalog.validate(base)?;
        self.retention.validate(!self.catalog.tables.is_empty())?;
        self.flink.iter_mut().try_for_each(|pipeline| pipeline.validate(base))?;
        checkpoints::validate(&mut self.checkpoints, base)?;
        self.object_access = Arc::new(ObjectAccess::new(self.s3.settings(base)?));
        self.share_object_access();
        self.leases.validate(base)?;
        self.cluster.iter_mut().try_for_each(|cluster| cluster.validate(base))?;
        self.validate_names()
    }

    fn share_object_access(&mut self) {
        let pipelines = self.flink.iter_mut().map(|entry| (&mut entry.output, &mut entry.state));
        let roots = self.checkpoints.iter_mut().map(|entry| (&mut entry.root, &mut entry.state));
        for (folder, state) in pipelines.chain(roots) {
            state
                .iter_mut()
                .chain([folder])
                .for_each(|address| address.set_access(&self.object_access));
        }
    }

    /// A `name` key must tell its target from every other, or `--only` would select both.
    fn validate_names(&self) -> Result<(), Invalid> {
        let mut taken = Vec::from(BUILT_IN_TARGETS);
        taken.extend(self.catalog.tables.iter().map(|table| table.name.as_str()));
        let of_roots = self.checkpoints.iter().filter_map(|entry| entry.name.as_deref());
        for name in
            self.flink.iter().filter_map(|pipeline| pipeline.name.as_deref()).chain(of_roots)
        {
            let key = format!("name = {name:?}");
            if !is_printable_name(name) {
                return Err(Invalid::new(key, "write a name of printable characters"));
            } else if taken.contains(&name) {
                return Err(Invalid::new(key, "another target has this name; choose another"));
            } else if self.flink.iter().any(|glob| glob.could_name_match(name)) {
                return Err(Invalid::new(
                    key,
                    "a glob's match could get this name; choose another",
                ));
            }
            taken.push(name);
        }
        Ok(())
    }
}

pub(crate) fn is_printable_name(name: &str) -> bool {
    !name.trim().is_empty() && !name.contains(char::is_control)
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB; is it the right file?"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}
