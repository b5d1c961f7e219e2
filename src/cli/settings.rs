//! From the flags to a config, and to the targets that are selected in it.

use std::env;
use std::path::{Path, PathBuf};

use super::Failure;
use super::Global;
use super::target_flags::TargetFlags;

use crate::config::{Config, Database};
use crate::sweep::Selection;

const USUAL_FILES: [&str; 2] = ["lakesweep.toml", "/etc/lakesweep/lakesweep.toml"];

/// A config, and the names or globs of the targets that a command is for.
pub(super) struct Settings {
    pub config: Config,
    pub only: Vec<String>,
    /// The name of the target that the flags describe, if they describe one.
    pub described: Option<String>,
}

impl Settings {
    pub fn selection(&self) -> Result<Selection<'_>, Failure> {
        Ok(match &self.described {
            Some(name) => Selection::described(&self.config, name).narrow(&self.only)?,
            None => Selection::only(&self.config, &self.only)?,
        })
    }
}

impl Global {
    /// Reads the config afresh, with `--catalog` applied.
    pub fn config(&self) -> Result<Config, Failure> {
        self.load(self.config_file())
    }

    /// The file that [`Self::config`] reads.
    pub(super) fn config_file(&self) -> Option<&Path> {
        // If it cannot be told whether a file exists, reading it fails. Falling back to the
        // defaults could delete more.
        let usual =
            USUAL_FILES.iter().map(Path::new).find(|path| path.try_exists().unwrap_or(true));
        self.config.as_deref().or(usual)
    }

    /// The config for a command whose flags describe their own target. Only a file that `--config`
    /// names is read.
    pub(super) fn named_config(&self) -> Result<Config, Failure> {
        self.load(self.config.as_deref())
    }

    /// Flags that describe a target add it to the config, and select it alone.
    pub(super) fn settings(&self, flags: &TargetFlags) -> Result<Settings, Failure> {
        if flags.folder().is_none() {
            return Ok(Settings {
                config: self.config()?,
                only: flags.only.clone(),
                described: None,
            });
        }
        let mut config = self.named_config()?;
        let here = env::current_dir().map_err(Failure::failed)?;
        let output = flags.pipeline().map(|pipeline| config.add_pipeline(pipeline, &here));
        let root = flags.checkpoint_root().map(|root| config.add_checkpoints(root, &here));
        let described = output.or(root).transpose().map_err(Failure::usage)?;
        Ok(Settings { config, only: flags.only.clone(), described })
    }

    fn load(&self, file: Option<&Path>) -> Result<Config, Failure> {
        let mut config = match file {
            Some(file) => Config::load(file).map_err(Failure::usage)?,
            None => Config::without_file(&self.state_folder()?).map_err(Failure::usage)?,
        };
        let here = env::current_dir().map_err(Failure::failed)?;
        if let Some(catalog) = &self.catalog {
            config.set_database(match catalog.parse().map_err(Failure::usage)? {
                Database::Sqlite(path) => Database::Sqlite(here.join(path)),
                other => other,
            });
        }
        Ok(config)
    }

    /// Where the embedded catalog lives when there is no config file to put it beside.
    fn state_folder(&self) -> Result<PathBuf, Failure> {
        let named =
            env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        match named.or_else(|| Some(env::home_dir()?.join(".local/state"))) {
            Some(state) => Ok(state.join("lakesweep")),
            None if self.catalog.is_some() => Ok(PathBuf::new()),
            None => Err(Failure::usage("there is no home folder for the catalog; give --catalog")),
        }
    }
}
