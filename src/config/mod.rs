//! The config file, parsed once into validated types.

mod catalog;
pub(crate) mod checkpoints;
pub(crate) mod cluster;
mod error;
mod fingerprint;
pub(crate) mod flink;
pub(crate) mod http;
pub mod leases;
mod mistake;
mod pem;
mod postgres;
mod quarantine;
mod retention;
mod s3;
pub(crate) mod schedule;
mod sections;
pub(crate) mod tables;
pub(crate) mod value;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use catalog::{CatalogConfig, Database};
pub use error::{Error, Invalid};
pub use postgres::{ConnectionStringError, PostgresAddress};
pub(crate) use postgres::{LIBPQ_OPTIONS, may_hold_password};
pub(crate) use retention::{Policy, RetentionConfig};
pub use sections::Sections;
pub(crate) use sections::{BUILT_IN_TARGETS, CATALOG_TARGET, is_printable_name};
pub use tables::OwnTable;
pub use value::Secret;

use crate::time::ClockJumps;

const MAX_BYTES: u64 = 1 << 20;

/// A validated config. [`Config::load`], [`Config::parse`] and [`Config::without_file`] are the
/// only ways to get one, and its [`Sections`] can be read but not changed.
#[derive(Clone, Debug)]
pub struct Config {
    sections: Sections,
    file: Option<PathBuf>,
    fingerprint: String,
}

impl Deref for Config {
    type Target = Sections;

    fn deref(&self) -> &Sections {
        &self.sections
    }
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
            let state_of_roots = self.checkpoints.iter().flat_map(|root| &root.state);
            config.to_mut().sections.flink = flink::expand(&self.flink, state_of_roots);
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
        let name = self.sections.flink.push_mut(pipeline).target_name();
        self.after_adding_target();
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
        self.after_adding_target();
        Ok(self.checkpoints[self.checkpoints.len() - 1].target_name())
    }

    /// A target from flags can have the name of one in the file, and other rules. So the fingerprint
    /// changes, and its sweep is not taken for a sweep of the file's target.
    fn after_adding_target(&mut self) {
        self.fingerprint += " with flags";
        self.sections.share_object_access();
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
