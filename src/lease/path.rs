//! Which paths may be leased, and what their temporary files are called.

use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use super::error::{Error, ErrorKind, Result};
use crate::catalog::leases::Generation;
use crate::config::{Config, Database};
use crate::storage::{self, QUARANTINE_FOLDER, sandbox};

/// A temporary file is called `.NAME.leased.GENERATION`.
const MARKER: &str = ".leased.";
const GENERATION_LENGTH: usize = 32;
const MAX_PATH_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 255;
/// A temporary name has at most this much of its target's name, so that it fits in `MAX_NAME_BYTES`.
const MAX_NAME_PREFIX_BYTES: usize = 200;
/// What the names of a SQLite catalog's files add to the name of the database.
const CATALOG_SUFFIXES: [&str; 5] = ["", "-wal", "-shm", "-journal", "-run"];

/// The validated path of a file below a lease root.
#[derive(Clone, Debug)]
pub(super) struct LeasePath {
    /// The root with its links resolved, so that a file has one path however it was reached.
    pub root: PathBuf,
    /// The file's folder, relative to the root.
    pub folder: PathBuf,
    pub name: String,
    /// The root, the folder and the name, joined.
    pub absolute: String,
}

impl LeasePath {
    /// Validates a path at which a file is to be published.
    pub fn for_target(config: &Config, path: &Path) -> Result<Self> {
        let target = Self::new(config, path)?;
        if generation_of(path).is_some() {
            return Err(forbidden(path, "it is a temporary file's name; give its target"));
        }
        if target.is_catalog_file(&config.catalog.database) {
            return Err(forbidden(path, "it is one of the catalog's own files"));
        }
        Ok(target)
    }

    /// Validates the path of any file below a root.
    pub fn new(config: &Config, path: &Path) -> Result<Self> {
        check_syntax(path)?;
        let (root, relative) = split_at_root(&config.leases.roots, path)?;
        if relative.components().any(|part| part == Component::ParentDir) {
            return Err(forbidden(path, "it holds `..`"));
        }
        if relative.iter().any(|name| name == QUARANTINE_FOLDER) {
            return Err(forbidden(path, "it is in the quarantine"));
        }
        let (Some(folder), Some(name)) = (relative.parent(), relative.file_name()) else {
            return Err(invalid(path, "is a root; name a file below it"));
        };
        let Ok(absolute) = root.join(&relative).into_os_string().into_string() else {
            return Err(invalid(path, "is below a root whose real name is not UTF-8"));
        };
        Ok(Self { root, folder: folder.into(), name: name.to_string_lossy().into(), absolute })
    }

    fn is_catalog_file(&self, database: &Database) -> bool {
        let (Database::Embedded(configured) | Database::Sqlite(configured)) = database else {
            return false;
        };
        // If the configured path is a link, both the link and the file behind it are protected.
        [storage::resolve_folder(configured), storage::resolve(configured)].iter().any(|database| {
            let suffix = self.absolute.strip_prefix(&*database.to_string_lossy());
            suffix.is_some_and(|suffix| CATALOG_SUFFIXES.contains(&suffix))
        })
    }

    /// The name of this target's temporary file of that generation.
    pub fn temporary_name(&self, generation: &Generation) -> String {
        temporary_name(&self.name, generation)
    }

    /// Describes a failure of the file system. `action` completes "cannot ... PATH".
    pub fn io_error(&self, action: &str, cause: io::Error) -> Error {
        let error = match Errno::from_io_error(&cause) {
            Some(Errno::LOOP | Errno::NOTDIR) => forbidden(
                self.absolute.as_ref(),
                "a part of it is a link or a file, and links below a root are not followed",
            ),
            _ => {
                let why = sandbox::explain(&cause, &self.root);
                ErrorKind::Failed.because(format!("cannot {action} {}: {why}", self.absolute))
            }
        };
        error.with_source(cause)
    }
}

fn check_syntax(path: &Path) -> Result<()> {
    let Some(text) = path.to_str() else { return Err(invalid(path, "is not UTF-8")) };
    if text.len() > MAX_PATH_BYTES || path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        Err(ErrorKind::Invalid.because(format!(
            "a path may have {MAX_PATH_BYTES} bytes, and a name in it {MAX_NAME_BYTES}"
        )))
    } else if text.contains('\0') {
        Err(invalid(path, "holds a NUL"))
    } else if text.ends_with('/') {
        Err(invalid(path, "is a folder; name a file"))
    } else if path.is_relative() {
        Err(invalid(path, "is not an absolute path"))
    } else {
        Ok(())
    }
}

/// Returns the innermost root that contains `path`, with its links resolved, and the rest of the path.
fn split_at_root(roots: &[PathBuf], path: &Path) -> Result<(PathBuf, PathBuf)> {
    // The roots are first compared as they are written. Resolving all of them could hang on one that
    // has nothing to do with this path, if that is a dead mount.
    let found = innermost_root(roots, path).or_else(|| {
        let resolved: Vec<_> = roots.iter().map(|root| storage::resolve(root)).collect();
        innermost_root(&resolved, path)
    });
    let Some((root, relative)) = found else {
        return Err(forbidden(path, "it is not below any folder in `leases.roots`"));
    };
    match root.canonicalize() {
        Ok(resolved) => Ok((resolved, relative)),
        Err(cause) => {
            let why = sandbox::explain(&cause, &root);
            let message = format!("cannot use the lease root {}: {why}", root.display());
            Err(ErrorKind::Failed.because(message).with_source(cause))
        }
    }
}

fn innermost_root(roots: &[PathBuf], path: &Path) -> Option<(PathBuf, PathBuf)> {
    let matches = roots.iter().filter_map(|root| Some((root, path.strip_prefix(root).ok()?)));
    let (root, relative) = matches.min_by_key(|(_, relative)| relative.iter().count())?;
    Some((root.clone(), relative.components().collect()))
}

fn invalid(path: &Path, problem: &str) -> Error {
    ErrorKind::Invalid.because(format!("{path:?} {problem}"))
}

fn forbidden(path: &Path, why: &str) -> Error {
    ErrorKind::Forbidden.because(format!("{} cannot be leased: {why}", path.display()))
}

pub(super) fn new_generation() -> Generation {
    Generation(uuid::Uuid::new_v4().simple().to_string())
}

fn temporary_name(target_name: &str, generation: &Generation) -> String {
    let prefix = &target_name[..target_name.floor_char_boundary(MAX_NAME_PREFIX_BYTES)];
    format!(".{prefix}{MARKER}{}", generation.0)
}

pub(super) fn temporary_path(target: &str, generation: &Generation) -> PathBuf {
    let (folder, name) = target.rsplit_once('/').unwrap_or(("", target));
    format!("{folder}/{}", temporary_name(name, generation)).into()
}

/// The generation in a temporary file's path. Returns `None` for any other path.
pub(super) fn generation_of(path: &Path) -> Option<Generation> {
    let name = path.file_name()?.to_str()?;
    let (_, id) = name.strip_prefix('.')?.rsplit_once(MARKER)?;
    let is_valid = id.len() == GENERATION_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| Generation(id.into()))
}
