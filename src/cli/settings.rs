//! From the flags to a config.

use std::env;
use std::path::{Path, PathBuf};

use super::Failure;
use super::args::{Global, PipelineFlags};
use crate::config::flink::Pipeline;
use crate::config::{Config, Database};

const USUAL_FILES: [&str; 2] = ["lakesweep.toml", "/etc/lakesweep/lakesweep.toml"];

impl Global {
    /// Reads the config afresh, with `--catalog` applied.
    pub fn config(&self) -> Result<Config, Failure> {
        self.config_with(&PipelineFlags::default())
    }

    /// The file that [`Self::config`] reads.
    pub(super) fn config_file(&self) -> Option<&Path> {
        // A file that may be there and cannot be seen is an error: the defaults could delete more.
        let usual =
            USUAL_FILES.iter().map(Path::new).find(|path| path.try_exists().unwrap_or(true));
        self.config.as_deref().or(usual)
    }

    pub(super) fn config_with(&self, flags: &PipelineFlags) -> Result<Config, Failure> {
        let mut config = self.base_config(flags.flink_output.is_some())?;
        if let Some(output) = &flags.flink_output {
            let here = env::current_dir().map_err(Failure::failed)?;
            let pipeline = Pipeline::from_flags(output, &flags.flink_state, &here);
            config.flink.push(pipeline.map_err(Failure::usage)?);
        }
        Ok(config)
    }

    /// With `--flink-output`, only a file that is named is read.
    pub(super) fn base_config(&self, has_output_flag: bool) -> Result<Config, Failure> {
        let file = self.config_file().filter(|_| self.config.is_some() || !has_output_flag);
        let mut config = match file {
            Some(file) => Config::load(file).map_err(Failure::usage)?,
            None => Config::without_file(&self.state_folder()?).map_err(Failure::usage)?,
        };
        let here = env::current_dir().map_err(Failure::failed)?;
        if let Some(catalog) = &self.catalog {
            config.catalog.database = match catalog.parse().map_err(Failure::usage)? {
                Database::Sqlite(path) => Database::Sqlite(here.join(path)),
                other => other,
            };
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
