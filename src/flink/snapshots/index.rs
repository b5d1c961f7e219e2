//! The uuids that are looked for in state: those in the names of the listed files.
//!
//! State can hold any number of other uuids. Keeping only these bounds memory by the size of the
//! output trees.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use rayon::prelude::*;

use crate::flink::format::uploads::UploadId;

/// One uuid in the name of one or more files of a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    /// The uuid's halves, which pack more tightly than a `u128`.
    high: u64,
    low: u64,
    /// An index into [`Index::folders`].
    folder: u32,
    is_file: bool,
}

/// Where a uuid was found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexEntry<'a> {
    /// The number of the output tree.
    pub tree: usize,
    pub folder: &'a Path,
    /// Whether it is a temporary file's own uuid. If not, it is the one in the middle of a name,
    /// which the files of one bucket share.
    pub is_file: bool,
}

#[derive(Default)]
pub(crate) struct IndexBuilder {
    slots: Vec<Slot>,
    folders: Vec<(usize, Arc<Path>)>,
    uploads: Option<UploadIndex>,
}

/// What stands for each listed upload as its uuid, by the fragments of its id.
#[derive(Default)]
pub(crate) struct UploadIndex {
    by_last: HashMap<u128, u128>,
    /// The ids of some servers start with a hash of the key, which several uploads can share.
    by_middle: HashMap<u128, Vec<u128>>,
}

impl UploadIndex {
    pub fn add(&mut self, id: UploadId) {
        self.by_last.insert(id.last, id.as_uuid());
        self.by_middle.entry(id.middle).or_default().push(id.as_uuid());
    }

    /// The upload whose id ends in this fragment.
    pub fn ending_in(&self, fragment: u128) -> Option<u128> {
        self.by_last.get(&fragment).copied()
    }

    /// The uploads whose ids have this fragment before their middle.
    pub fn with_middle(&self, fragment: u128) -> &[u128] {
        self.by_middle.get(&fragment).map_or(&[], Vec::as_slice)
    }
}

impl IndexBuilder {
    /// Registers a folder of a tree, and returns the number by which uuids are added to it.
    pub fn add_folder(&mut self, tree: usize, folder: Arc<Path>) -> u32 {
        self.folders.push((tree, folder));
        self.folders.len() as u32 - 1
    }

    pub fn add(&mut self, id: u128, folder: u32, is_file: bool) {
        self.slots.push(Slot { high: (id >> 64) as u64, low: id as u64, folder, is_file });
    }

    /// Once this has been called, state is searched for uploads too, even if none is added.
    pub fn uploads(&mut self) -> &mut UploadIndex {
        self.uploads.get_or_insert_default()
    }

    pub fn build(self) -> Index {
        let Self { mut slots, folders, uploads } = self;
        slots.par_sort_unstable();
        slots.dedup();
        slots.shrink_to_fit();
        // Uuids are random, so their first bits lead to within a few slots of the right one.
        let shift = u64::BITS - (slots.len() / 4).max(2).ilog2();
        let mut starts = vec![0; (u64::MAX >> shift) as usize + 2];
        slots.iter().for_each(|slot| starts[(slot.high >> shift) as usize + 1] += 1);
        (1..starts.len()).for_each(|prefix| starts[prefix] += starts[prefix - 1]);
        Index { slots, folders, shift, starts, by_low_half: OnceLock::new(), uploads }
    }
}

pub(crate) struct Index {
    /// Sorted.
    slots: Vec<Slot>,
    folders: Vec<(usize, Arc<Path>)>,
    /// `starts[high >> shift]` is the first slot whose uuid begins with those bits.
    shift: u32,
    starts: Vec<u32>,
    /// The slots in the order of their second halves. Few runs need them.
    by_low_half: OnceLock<Vec<u32>>,
    /// Set if some output is on S3.
    pub uploads: Option<UploadIndex>,
}

impl Index {
    pub fn contains(&self, id: u128) -> bool {
        self.near((id >> 64) as u64).binary_search_by_key(&id, Slot::id).is_ok()
    }

    /// Everywhere that a uuid was found.
    pub fn entries(&self, id: u128) -> impl Iterator<Item = IndexEntry<'_>> {
        let slots = self.with_high_half((id >> 64) as u64).iter();
        slots.filter(move |slot| slot.low == id as u64).map(|slot| {
            let (tree, folder) = &self.folders[slot.folder as usize];
            IndexEntry { tree: *tree, folder, is_file: slot.is_file }
        })
    }

    /// The uuids that start with this half.
    pub fn starting_with(&self, high: u64) -> impl Iterator<Item = u128> {
        self.with_high_half(high).iter().map(Slot::id)
    }

    /// The uuids that end in this half.
    pub fn ending_in(&self, low: u64) -> impl Iterator<Item = u128> {
        let slot = |&position: &u32| &self.slots[position as usize];
        let positions = self.by_low_half.get_or_init(|| {
            let mut positions: Vec<_> = (0..self.slots.len() as u32).collect();
            positions.sort_unstable_by_key(|position| slot(position).low);
            positions
        });
        let first = positions.partition_point(|position| slot(position).low < low);
        positions[first..].iter().map(slot).take_while(move |slot| slot.low == low).map(Slot::id)
    }

    /// The slots whose uuids begin with the same few bits.
    fn near(&self, high: u64) -> &[Slot] {
        let prefix = (high >> self.shift) as usize;
        &self.slots[self.starts[prefix] as usize..self.starts[prefix + 1] as usize]
    }

    fn with_high_half(&self, high: u64) -> &[Slot] {
        let near = self.near(high);
        let before =
            |limit: fn(&u64, &u64) -> bool| near.partition_point(|slot| limit(&slot.high, &high));
        &near[before(u64::lt)..before(u64::le)]
    }
}

impl Slot {
    fn id(&self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }
}
