//! Finds the output folders that the jobs in some state folders write to. It changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;

use super::jobs::{Job, Retirements, States};
use super::output::above_partitions;
use super::snapshots::{Contents, IndexBuilder};
use crate::config::flink::DEFAULT_MIN_AGE;
use crate::storage::{Address, Links, ObjectAccess, Provider, Root, Stop};
use crate::time::Timestamp;

/// How many of a sink's files are looked for, to recognise its folder on another mount.
const MAX_SAMPLES: usize = 4;

/// What the snapshots show.
#[derive(Default)]
pub(crate) struct Discovery {
    /// In the order of their addresses.
    pub outputs: Vec<DiscoveredOutput>,
    /// What the snapshots do not show, in words.
    pub unknown: Vec<String>,
    /// What could not be read, in words.
    pub errors: Vec<String>,
}

pub(crate) struct DiscoveredOutput {
    pub output: Address,
    /// The jobs that write there, each with the time of its last snapshot.
    pub jobs: BTreeMap<Arc<str>, Timestamp>,
}

/// A sink's base folder, as Flink saw it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SinkFolder {
    /// As in [`Contents::file_systems`]. It is empty for a local folder.
    file_system: String,
    path: PathBuf,
}

#[derive(Default)]
struct SinkEvidence {
    jobs: BTreeMap<Arc<str>, Timestamp>,
    /// Some of its files: their folders below the base, and their finished names.
    samples: Vec<(PathBuf, OsString)>,
}

/// Reads every snapshot in `state`. Folders on S3 are reached through `access`.
pub(crate) fn discover(state: &[Address], access: &Arc<ObjectAccess>, stop: Stop<'_>) -> Discovery {
    let mut index = IndexBuilder::default();
    // This makes the search look for uploads too.
    index.uploads();
    let states = States::read(state.iter(), &index.build(), stop);
    let jobs = states.jobs(state, DEFAULT_MIN_AGE);
    let errors = states
        .errors(state, &jobs, &Retirements::default())
        .iter()
        .map(ToString::to_string)
        .collect();
    let mut found = Discovery { errors, ..Discovery::default() };
    for address in state {
        let folder = states.folder(address);
        if folder.snapshots.is_empty() && folder.errors.is_empty() {
            found.unknown.push(format!("{address} holds no checkpoint or savepoint"));
        }
    }

    let mut sinks = BTreeMap::new();
    for job in &jobs.jobs {
        add_sinks(&mut sinks, job);
        found.unknown.extend(what_is_unknown(job));
    }
    let mut outputs = BTreeMap::new();
    for (folder, SinkEvidence { jobs, samples }) in sinks {
        match folder.locate(state, access, &samples) {
            Ok(output) => {
                let known = outputs.entry(output.canonical());
                known
                    .or_insert(DiscoveredOutput { output, jobs: BTreeMap::new() })
                    .jobs
                    .extend(jobs);
            }
            Err(why) => {
                let job = jobs.keys().next().expect("a sink has a job");
                found.unknown.push(format!("job {job} writes to {}, {why}", folder.as_written()));
            }
        }
    }
    Discovery { outputs: outputs.into_values().collect(), ..found }
}

fn add_sinks(sinks: &mut BTreeMap<SinkFolder, SinkEvidence>, job: &Job) {
    let all = || job.snapshots.iter().map(|snapshot| &snapshot.contents);
    let bases: BTreeSet<_> =
        all().flat_map(|one| one.sink_bases.iter().map(|base| SinkFolder::of(one, base))).collect();
    let mut add = |base: SinkFolder, sample: Option<(PathBuf, OsString)>| {
        let sink = sinks.entry(base).or_default();
        sink.jobs.insert(Arc::clone(&job.name), job.last_snapshot_at());
        sink.samples.extend(sample.filter(|_| sink.samples.len() < MAX_SAMPLES));
    };
    // The newest snapshot comes first, because its files are the likeliest to be there still.
    for contents in all().rev() {
        for (path, referenced) in &contents.folders {
            let folder = SinkFolder::of(contents, path);
            let stated =
                bases.iter().rev().find_map(|base| Some((base.clone(), base.holds(&folder)?)));
            let (base, below) = stated.unwrap_or_else(|| {
                let base = above_partitions(path);
                let below = path.strip_prefix(base).expect("it lies below its ancestors");
                (SinkFolder { path: base.into(), ..folder.clone() }, below.into())
            });
            add(base, Some((below, referenced.finished_name.clone())));
        }
    }
    bases.into_iter().for_each(|base| add(base, None));
}

fn what_is_unknown(job: &Job) -> Option<String> {
    let (name, latest) = (&job.name, &job.latest().contents);
    if job.has_idle_sink() {
        Some(format!(
            "job {name} has a sink that names no file, so it is idle or is no file sink; if it is a \
             file sink, try again while it is writing"
        ))
    } else if !latest.unreadable_folders.is_empty() {
        Some(format!(
            "job {name} refers to files on an object store in a way that this version cannot read"
        ))
    } else if latest.has_more_folders && latest.sink_bases.is_empty() {
        Some(format!("job {name} writes to too many folders to tell all of its outputs"))
    } else {
        None
    }
}

impl SinkFolder {
    fn of(contents: &Contents, path: &Path) -> Self {
        let start = contents.file_systems.get(path).filter(|start| !start.starts_with("file:"));
        Self { file_system: start.cloned().unwrap_or_default(), path: path.into() }
    }

    fn lacks_bucket(&self) -> bool {
        self.file_system == "s3:"
    }

    /// The path of `folder` below this one, if it lies there.
    fn holds(&self, folder: &Self) -> Option<PathBuf> {
        let without_bucket = || Path::new("/").iter().chain(self.path.iter().skip(2)).collect();
        let base = if folder.lacks_bucket() { without_bucket() } else { self.path.clone() };
        folder.path.strip_prefix(base).ok().map(Into::into)
    }

    fn as_written(&self) -> String {
        match self.lacks_bucket() {
            true => format!("s3://BUCKET{}", self.path.display()),
            false => format!("{}{}", self.file_system, self.path.display()),
        }
    }

    /// The address by which lakesweep reaches this folder, or the rest of a sentence that says why
    /// there is none.
    fn locate(
        &self,
        state: &[Address],
        access: &Arc<ObjectAccess>,
        samples: &[(PathBuf, OsString)],
    ) -> Result<Address, String> {
        if self.path.to_str().is_none() {
            return Err("which a config cannot name, because it is not UTF-8".into());
        } else if self.lacks_bucket() {
            return Err("but its snapshots do not say which bucket that is".into());
        }
        let elsewhere = || self.on_mounts_of(state).find(|folder| has_any(folder, samples));
        let unusable = |why| format!("which lakesweep cannot use: {why}");
        let mut address: Address = self.as_written().parse().map_err(unusable)?;
        address.set_access(access);
        let open = || Root::open(&address, Links::Ignore);
        match (&address, address.provider()) {
            // The host is that of the RPC port or a nameservice, and WebHDFS is served elsewhere.
            (Address::Hdfs(_), _) => elsewhere().ok_or_else(|| {
                "which is not on the HDFS of any state folder; add an entry with its webhdfs:// address".into()
            }),
            (_, Some(Provider::Gcs | Provider::Azure)) => {
                Err("but output on GCS or Azure is not supported".into())
            }
            (_, Some(_)) => match open() {
                Ok(_) => Ok(address),
                Err(cause) => Err(format!("which cannot be opened: {cause}")),
            },
            _ if has_any(&address, samples) => Ok(address),
            _ => match (elsewhere(), open()) {
                (Some(folder), _) => Ok(folder),
                (None, Ok(_)) => Ok(address),
                (None, Err(cause)) => Err(format!(
                    "which cannot be opened here: {cause}; add an entry with the path that it has on this machine"
                )),
            },
        }
    }

    /// Where the folder could be if Flink sees the file system of a state folder at another mount
    /// point: each ending of its path, below each folder above that state folder.
    fn on_mounts_of<'a>(&'a self, state: &'a [Address]) -> impl Iterator<Item = Address> {
        let with_folders = state.iter().filter(|folder| folder.provider().is_none());
        let above =
            with_folders.flat_map(|folder| std::iter::successors(folder.parent(), Address::parent));
        let mut seen = HashSet::new();
        above.filter(move |folder| seen.insert(folder.clone())).flat_map(move |mount| {
            let endings =
                self.path.ancestors().skip(1).filter_map(|top| self.path.strip_prefix(top).ok());
            endings.filter(|ending| ending.is_relative()).map(move |ending| mount.join(ending))
        })
    }
}

/// Whether any of these files is below `base`, finished or not.
fn has_any(base: &Address, samples: &[(PathBuf, OsString)]) -> bool {
    let Ok(root) = Root::open(base, Links::Ignore) else { return false };
    samples.iter().any(|(folder, name)| {
        let (name, mut is_there) = (memmem::Finder::new(name.as_encoded_bytes()), false);
        let listed = root.list(folder, &mut |entry| {
            is_there |= name.find(entry.name.as_encoded_bytes()).is_some();
        });
        listed.is_ok() && is_there
    })
}
