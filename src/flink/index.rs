//! What to look for in state, and what has been found. Its size follows the tree's, never the state's.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::hash::{BuildHasherDefault, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::format::{Mention, search::search, uuid};
use super::jobs::Tie;
use super::name::Temporary;
use crate::storage::{self, Handle};

/// How many of the paths in one piece of state are looked up in the tree.
const MAX_LOOKUPS: usize = 64;

pub(super) type Fast = BuildHasherDefault<UuidHasher>;

/// Uuids are random already.
#[derive(Default)]
pub(super) struct UuidHasher(u64);

impl Hasher for UuidHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u128(byte.into()));
    }

    fn write_u128(&mut self, id: u128) {
        let folded = self.0 ^ id as u64 ^ ((id >> 64) as u64).rotate_left(29);
        let product = u128::from(folded) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
struct Wanted {
    /// Whether it is a file's own uuid, and not only a writer's.
    is_file: bool,
    seen_in: OnceLock<Arc<str>>,
}

/// What one piece of state showed.
pub(super) struct Searched {
    pub len: u64,
    pub tie: Tie,
    /// The tree's writers that it names.
    pub writers: BTreeSet<u128>,
}

pub(super) struct Index {
    /// The uuids of the tree's temporary files, and of the writers of all its files.
    wanted: HashMap<u128, Wanted, Fast>,
    /// The wanted uuids, sorted as they are and with their halves swapped. Few runs need them.
    by_half: OnceLock<[Vec<u128>; 2]>,
    root: Handle,
    /// The absolute paths that the root goes by.
    aliases: Vec<PathBuf>,
}

impl Index {
    pub(super) fn new(
        files: &[Temporary],
        finished_by: &[u128],
        root: Handle,
        aliases: Vec<PathBuf>,
    ) -> Self {
        let mut wanted =
            HashMap::<_, Wanted, _>::with_capacity_and_hasher(files.len(), Fast::new());
        for &writer in files.iter().flat_map(|file| &file.writer).chain(finished_by) {
            wanted.entry(writer).or_default();
        }
        files.iter().for_each(|file| wanted.entry(file.id).or_default().is_file = true);
        Self { wanted, by_half: OnceLock::new(), root, aliases }
    }

    /// A snapshot that holds this uuid, of a temporary file or of its writer.
    pub(super) fn seen_in(&self, id: u128) -> Option<&Arc<str>> {
        self.wanted.get(&id)?.seen_in.get()
    }

    /// Searches one piece of a snapshot.
    pub(super) fn search(&self, state: &mut dyn Read, snapshot: &Arc<str>) -> io::Result<Searched> {
        let (mut tie, mut paths, mut writers) = (Tie::None, Vec::new(), BTreeSet::new());
        let len = search(state, |mention| match mention {
            Mention::Whole(id, before) => {
                let marked = self.mark(id, snapshot);
                if marked == Tie::Likely {
                    writers.insert(id);
                }
                tie = tie.max(marked);
                if tie < Tie::Proven
                    && let Some(reference) = before.reference()
                {
                    let writer = || uuid::last_in(reference.name);
                    if !writers.is_empty() && writer().is_some_and(|id| writers.contains(&id)) {
                        tie = Tie::Proven;
                    } else if paths.len() < MAX_LOOKUPS {
                        paths.extend(reference.path.and_then(|path| self.below_root(path)));
                    }
                }
            }
            Mention::High(half) => tie = tie.max(self.mark_half(half, 0, snapshot)),
            Mention::Low(half) => tie = tie.max(self.mark_half(half, 1, snapshot)),
        })?;
        let exists = |path: &PathBuf| matches!(storage::stat_at(&self.root, path), Ok(Some(_)));
        if tie < Tie::Proven && !paths.is_empty() {
            tie = if paths.iter().any(exists) { Tie::Proven } else { Tie::Likely };
        }
        Ok(Searched { len, tie, writers })
    }

    /// A writer's uuid alone proves little: a job that only reads the tree holds it too.
    fn mark(&self, id: u128, snapshot: &Arc<str>) -> Tie {
        self.wanted.get(&id).map_or(Tie::None, |wanted| {
            wanted.seen_in.get_or_init(|| Arc::clone(snapshot));
            if wanted.is_file { Tie::Proven } else { Tie::Likely }
        })
    }

    /// Marks every uuid whose first (`side` 0) or second half this is.
    fn mark_half(&self, half: u64, side: usize, snapshot: &Arc<str>) -> Tie {
        let turn = |id: &u128, side: usize| id.rotate_left(64 * side as u32);
        let sorted = &self.by_half.get_or_init(|| {
            [0, 1].map(|side| {
                let mut ids: Vec<_> = self.wanted.keys().map(|id| turn(id, side)).collect();
                ids.sort_unstable();
                ids
            })
        })[side];
        let first = sorted.partition_point(|id| id >> 64 < half.into());
        let matches = sorted[first..].iter().take_while(|&id| id >> 64 == half.into());
        matches.map(|id| self.mark(turn(id, side), snapshot)).max().unwrap_or_default()
    }

    /// Where a path or URI, as Flink wrote it, lies in the tree.
    fn below_root(&self, uri: &[u8]) -> Option<PathBuf> {
        let mut path = &uri[memchr::memchr(b'/', uri)?..];
        if let Some(host) = path.strip_prefix(b"//") {
            path = &host[memchr::memchr(b'/', host)?..];
        }
        // Bytes first: this runs for every reference of every unrelated job.
        let alias =
            self.aliases.iter().find(|alias| path.starts_with(alias.as_os_str().as_bytes()))?;
        let below = Path::new(OsStr::from_bytes(path)).strip_prefix(alias).ok()?;
        below.components().all(|part| matches!(part, Component::Normal(_))).then(|| below.into())
    }
}
