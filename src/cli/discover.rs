//! `lakesweep discover STATE-FOLDER...`.

use std::collections::HashMap;
use std::process::ExitCode;

use serde::Serialize;

use super::target_flags::AddressParser;
use super::{Failure, Global, exit_code};
use crate::config::{BUILT_IN_TARGETS, is_printable_name};
use crate::flink::discover::{DiscoveredOutput, Discovery, discover};
use crate::report::{Plain, Status};
use crate::storage::Address;
use crate::time::Timestamp;

/// A glob is suggested for this many outputs in one folder.
const MANY_OUTPUTS: usize = 3;

#[derive(clap::Args)]
pub(super) struct DiscoverArgs {
    /// A folder of checkpoints or savepoints; give every folder that a job might be restored from
    #[arg(required = true, value_name = "STATE-FOLDER", value_parser = AddressParser)]
    state: Vec<Address>,
}

#[derive(Serialize)]
struct DiscoverDocument {
    state: Vec<String>,
    outputs: Vec<Entry>,
    unknown: Vec<String>,
    errors: Vec<String>,
    /// The text that is printed without `--json`.
    config: String,
}

#[derive(Serialize)]
struct Entry {
    name: Option<String>,
    output: String,
    jobs: Vec<WritingJob>,
}

#[derive(Serialize)]
struct WritingJob {
    job: String,
    last_snapshot_at: Timestamp,
}

pub(super) fn run(
    global: &Global,
    DiscoverArgs { mut state }: DiscoverArgs,
) -> Result<ExitCode, Failure> {
    let config = global.named_config()?;
    let here = std::env::current_dir().map_err(Failure::failed)?;
    for folder in &mut state {
        folder.make_absolute(&here);
        folder.set_access(&config.object_access);
    }
    let Discovery { outputs, unknown, mut errors } =
        discover(&state, &config.object_access, &|| false);
    if outputs.is_empty() && errors.is_empty() {
        errors.push("no output folder was found".into());
    }
    let mut document = DiscoverDocument {
        state: state.iter().map(ToString::to_string).collect(),
        outputs: entries(&outputs),
        unknown,
        errors,
        config: String::new(),
    };
    document.config = as_toml(&document, &suggested_globs(&outputs));
    // The config is usually redirected to a file, where nobody would see these.
    document.unknown.iter().for_each(|message| tracing::warn!("{}", Plain(message)));
    document.errors.iter().for_each(|message| tracing::error!("{}", Plain(message)));
    global.print(&document, || document.config.clone())?;
    Ok(exit_code(if document.errors.is_empty() { Status::Done } else { Status::Failed }))
}

/// An entry is named after its folder, if no other target would have that name.
fn entries(outputs: &[DiscoveredOutput]) -> Vec<Entry> {
    let folder_name = |found: &DiscoveredOutput| {
        let name = found.output.path().file_name()?.to_str()?;
        is_printable_name(name).then(|| name.to_owned())
    };
    let mut uses = HashMap::<String, usize>::new();
    let built_in = BUILT_IN_TARGETS.map(String::from);
    for name in outputs.iter().filter_map(folder_name).chain(built_in) {
        *uses.entry(name).or_default() += 1;
    }
    let entry = |found: &DiscoveredOutput| Entry {
        name: folder_name(found).filter(|name| uses[name] == 1),
        output: found.output.to_string(),
        jobs: found
            .jobs
            .iter()
            .map(|(job, &last_snapshot_at)| WritingJob { job: job.to_string(), last_snapshot_at })
            .collect(),
    };
    outputs.iter().map(entry).collect()
}

/// Each glob that could replace several entries, with their number.
fn suggested_globs(outputs: &[DiscoveredOutput]) -> Vec<(Address, usize)> {
    let mut counts = HashMap::<_, usize>::new();
    for parent in outputs.iter().filter_map(|found| found.output.parent()) {
        *counts.entry(parent.join("*".as_ref())).or_default() += 1;
    }
    let mut globs: Vec<_> =
        counts.into_iter().filter(|&(_, count)| count >= MANY_OUTPUTS).collect();
    globs.sort_by_key(|(glob, _)| glob.to_string());
    globs
}

/// Every entry gets all of the state folders, because a savepoint in any of them may be restored.
fn as_toml(document: &DiscoverDocument, globs: &[(Address, usize)]) -> String {
    let comment = |text: &str| format!("# {}\n", Plain(text));
    let mut text = comment("Read this over, and then see what it would do with `lakesweep plan`.");
    text += &comment("`state` must list every folder that a job might be restored from.");
    for (glob, count) in globs {
        let glob = glob.to_string();
        text += &comment(&format!(
            "One entry with output = {glob:?} could replace {count} of these, and would pick up new pipelines."
        ));
    }
    text.extend(document.errors.iter().map(|error| comment(&format!("Error: {error}"))));
    text.extend(document.unknown.iter().map(|what| comment(&format!("Not covered: {what}"))));
    let state = toml::Value::from(document.state.clone());
    for Entry { name, output, jobs } in &document.outputs {
        text.push('\n');
        for WritingJob { job, last_snapshot_at } in jobs {
            text += &comment(&format!("Job {job}, last snapshot {last_snapshot_at}"));
        }
        text += "[[flink]]\n";
        text.extend(name.as_deref().map(|name| format!("name = {}\n", toml::Value::from(name))));
        text += &format!("output = {}\nstate = {state}\n", toml::Value::from(output.as_str()));
    }
    text
}
