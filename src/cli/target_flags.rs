//! The flags that select targets, or describe one without a config.

use std::ffi::OsStr;
use std::time::Duration;

use clap::Args;
use clap::builder::{StringValueParser, TypedValueParser};
use clap::error::ErrorKind;

use crate::config::checkpoints::CheckpointRoot;
use crate::config::flink::{DEFAULT_MIN_AGE, EntryOrigin, Pipeline, RestEndpoint};
use crate::config::value::parse_duration;
use crate::storage::Address;

// Which targets a command is for: some of the config's, or one that the flags describe.
#[derive(Args, Default)]
#[command(group = clap::ArgGroup::new("evidence").args(["flink_state", "stopped"]).multiple(true))]
#[command(group = clap::ArgGroup::new("folder").args(["flink_output", "flink_checkpoints"]))]
pub(super) struct TargetFlags {
    /// Only the targets with this name, which may be a glob; repeat it for several
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Only this output folder of a Flink sink, or those that a glob matches; no config file is read unless --config names one
    #[arg(long, value_name = "DIR", requires = "evidence", value_parser = AddressParser)]
    pub flink_output: Option<Address>,
    /// Only this folder of Flink's checkpoints; no config file is read unless --config names one
    #[arg(long, value_name = "DIR", value_parser = AddressParser)]
    pub flink_checkpoints: Option<Address>,
    /// A folder of checkpoints or savepoints; repeat it for every folder that a job might be restored from
    #[arg(long, value_name = "DIR", requires = "folder", value_parser = AddressParser)]
    pub flink_state: Vec<Address>,
    /// The REST API of a Flink cluster; repeat it for every cluster that uses these folders
    #[arg(long, value_name = "URL", requires = "folder")]
    pub flink_rest: Vec<String>,
    /// How old a file must be before it can be removed [default: 24h]
    #[arg(long, value_name = "DURATION", requires = "folder", value_parser = parse_duration)]
    pub min_age: Option<Duration>,
    /// A job that will not run again, by its id or as a report names it; repeat it for each
    #[arg(long, value_name = "JOB", requires = "folder")]
    pub retired: Vec<String>,
    /// How long the checkpoints of an ended job are retained [default: for ever]
    #[arg(long, value_name = "DURATION", requires = "flink_checkpoints", conflicts_with = "flink_output", value_parser = parse_duration)]
    pub keep_ended: Option<Duration>,
    /// No job will write to this output again
    #[arg(long, requires = "flink_output", conflicts_with = "flink_checkpoints")]
    pub stopped: bool,
}

impl TargetFlags {
    /// The folder of the target that the flags describe, if they describe one.
    pub fn folder(&self) -> Option<&Address> {
        self.flink_output.as_ref().or(self.flink_checkpoints.as_ref())
    }

    /// The `[[checkpoints]]` entry that the flags stand for, if they describe one.
    pub fn checkpoint_root(&self) -> Option<CheckpointRoot> {
        Some(CheckpointRoot {
            name: None,
            root: self.flink_checkpoints.clone()?,
            state: self.flink_state.clone(),
            min_age: self.min_age.unwrap_or(DEFAULT_MIN_AGE),
            keep_ended: self.keep_ended,
            retired: self.retired.clone(),
            rest: self.flink_rest.iter().cloned().map(RestEndpoint::at).collect(),
        })
    }

    /// The `[[flink]]` entry that the flags stand for, if they describe one.
    pub fn pipeline(&self) -> Option<Pipeline> {
        Some(Pipeline {
            name: None,
            output: self.flink_output.clone()?,
            state: self.flink_state.clone(),
            min_age: self.min_age.unwrap_or(DEFAULT_MIN_AGE),
            stopped: self.stopped,
            origin: EntryOrigin::Written,
            waits_for_glob: None,
            retired: self.retired.clone(),
            rest: self.flink_rest.iter().cloned().map(RestEndpoint::at).collect(),
        })
    }
}

/// Parses an address. Unlike clap's own parser, it does not repeat a bad one, which may hold a
/// password.
#[derive(Clone)]
pub(super) struct AddressParser;

impl TypedValueParser for AddressParser {
    type Value = Address;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Address, clap::Error> {
        let text = StringValueParser::new().parse_ref(command, flag, value)?;
        let flag = flag.and_then(clap::Arg::get_long).map(|name| format!("--{name}: "));
        let flag = flag.unwrap_or_default();
        text.parse()
            .map_err(|why| clap::Error::raw(ErrorKind::ValueValidation, format!("{flag}{why}\n")))
    }
}
