//! Finds the output folders that the jobs in some state folders write to. It changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::jobs::{Job, Retirements, StateFolders, folder_name, has_random_id};
use super::output::above_partitions;
use super::snapshots::{Contents, IndexBuilder};
use crate::config::flink::DEFAULT_MIN_AGE;
use crate::report::first_few;
use crate::storage::{Address, Links, ObjectAccess, Provider, Root, Stop};
use crate::time::Timestamp;

/// How many of a sink's files are looked for, to recognise its folder on another mount.
const MAX_SAMPLES: usize = 4;
/// How many job folders without a checkpoint are named. The rest are counted.
const MAX_NAMED_JOBS: usize = 10;

/// What the snapshots show.
#[derive(Default)]
pub(crate) struct Discovery {
    /// In the order of their addresses.
    pub outputs: Vec<DiscoveredOutput>,
    /// Messages about outputs that could not be determined.
    pub unknown: Vec<String>,
    /// Messages about what could not be read.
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
    /// The text of its URI before `path`: `hdfs://HOST`, `s3:/`, or `s3:` if the bucket is unknown. It
    /// is empty for a local folder.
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
    // Also search the state for S3 multipart uploads.
    index.uploads();
    let states = StateFolders::read(state.iter(), &index.build(), stop);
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
    found.unknown.extend(jobs_without_checkpoint(state, &states));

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

/// One message for all job folders without a checkpoint, since Flink leaves one behind for each job
/// that it has cleaned up after.
fn jobs_without_checkpoint(state: &[Address], states: &StateFolders) -> Option<String> {
    // The changelog and entropy injection give a job further folders, which never hold a checkpoint.
    let parents = states.snapshots().filter_map(|snapshot| snapshot.path.parent());
    let known_ids: HashSet<_> = parents.filter(|job| has_random_id(job)).map(folder_name).collect();
    let folders = state.iter().flat_map(|address| &states.folder(address).jobs_without_snapshot);
    let folders: BTreeSet<_> =
        folders.filter(|job| !known_ids.contains(folder_name(job))).collect();
    let names: Vec<_> = folders.iter().map(|job| job.display().to_string()).collect();
    let (noun, verb) = match names.len() {
        0 => return None,
        1 => ("folder", "has"),
        _ => ("folders", "have"),
    };
    Some(format!(
        "the job {noun} {} {verb} no completed checkpoint; if a job is running there, try again \
         after its first checkpoint",
        first_few(&names, MAX_NAMED_JOBS)
    ))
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
            let recorded_base = bases
                .iter()
                .rev()
                .find_map(|base| Some((base.clone(), base.relative_path_of(&folder)?)));
            let (base, below) = recorded_base.unwrap_or_else(|| {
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
        let uri_prefix =
            contents.file_systems.get(path).filter(|uri_prefix| !uri_prefix.starts_with("file:"));
        Self { file_system: uri_prefix.cloned().unwrap_or_default(), path: path.into() }
    }

    fn lacks_bucket(&self) -> bool {
        self.file_system == "s3:"
    }

    /// The path of `folder` below this one, if it lies there.
    fn relative_path_of(&self, folder: &Self) -> Option<PathBuf> {
        if folder.lacks_bucket() && !self.file_system.starts_with("s3") {
            return None;
        }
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
            // Flink's address names the RPC port or a nameservice, not WebHDFS, so try the state's hosts.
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

    /// Candidate addresses, in case Flink uses another mount point: every suffix of this path, joined
    /// to every ancestor of a state folder.
    fn on_mounts_of<'a>(&'a self, state: &'a [Address]) -> impl Iterator<Item = Address> {
        let non_object_stores = state.iter().filter(|folder| folder.provider().is_none());
        let above = non_object_stores
            .flat_map(|folder| std::iter::successors(folder.parent(), Address::parent));
        let mut seen = HashSet::new();
        above.filter(move |folder| seen.insert(folder.clone())).flat_map(move |mount| {
            let suffixes =
                self.path.ancestors().skip(1).filter_map(|top| self.path.strip_prefix(top).ok());
            suffixes.filter(|suffix| suffix.is_relative()).map(move |suffix| mount.join(suffix))
        })
    }
}

/// Whether any of these files is below `base`, finished or not.
fn has_any(base: &Address, samples: &[(PathBuf, OsString)]) -> bool {
    let Ok(root) = Root::open(base, Links::Ignore) else { return false };
    samples.iter().any(|(folder, name)| {
        let (name, mut is_there) = (name.as_encoded_bytes(), false);
        let temporary_prefix = [b".", name, b"."].concat();
        let listed = root.list(folder, &mut |entry| {
            let listed = entry.name.as_encoded_bytes();
            is_there |= listed == name || listed.starts_with(&temporary_prefix);
        });
        listed.is_ok() && is_there
    })
}
