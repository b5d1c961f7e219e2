//! What the listing of a root shows about each job folder. Pure.

use std::sync::Arc;

use super::layout::{Area, FlinkName, JobFolder, Layout};
use super::retained::Snapshots;
use crate::flink::format::uuid::is_job_id;
use crate::flink::snapshots::{METADATA, Snapshot};
use crate::storage::ListedFile;
use crate::time::Timestamp;

/// What the listing shows of one job folder.
#[derive(Default)]
pub(super) struct Activity {
    pub last_write: Option<Timestamp>,
    /// The lowest id of its checkpoints that were not there when the state was read.
    pub first_unread: Option<u64>,
    /// A checkpoint of a job with another id that names one of its files.
    pub inherited_by: Option<Arc<Snapshot>>,
}

impl Activity {
    /// The activity of each of the layout's job folders.
    pub fn of_each(layout: &Layout, files: &[ListedFile], snapshots: &Snapshots) -> Vec<Self> {
        let mut all: Vec<_> = layout.job_folders.iter().map(|_| Self::default()).collect();
        let mut has_checkpoint = vec![false; all.len()];
        snapshots
            .all()
            .iter()
            .filter_map(|known| known.job_folder)
            .for_each(|index| has_checkpoint[index] = true);
        for files in files.chunk_by(ListedFile::is_in_same_folder) {
            let Some(place) = layout.place(files[0].folder()) else { continue };
            let activity = &mut all[place.job_folder];
            activity.last_write =
                activity.last_write.max(files.iter().map(|file| file.modified).max());
            if let Area::Checkpoint(id) = place.area
                && files
                    .iter()
                    .any(|file| file.name() == METADATA && snapshots.read_from(file).is_none())
            {
                activity.first_unread =
                    Some(activity.first_unread.map_or(id, |first| first.min(id)));
            }
            if !has_checkpoint[place.job_folder] && activity.inherited_by.is_none() {
                activity.inherited_by =
                    heir(&layout.job_folders[place.job_folder], files, snapshots);
            }
        }
        all
    }
}

/// Both folders must be named after job ids, and those must differ. Otherwise the files could be
/// the changelog of the very job that names them.
fn heir(folder: &JobFolder, files: &[ListedFile], snapshots: &Snapshots) -> Option<Arc<Snapshot>> {
    let own_id = folder.id()?;
    let is_other_id = |name: &str| name != own_id && is_job_id(name.as_bytes());
    files.iter().find_map(|file| {
        let FlinkName::State(id) = FlinkName::of(file.name())? else { return None };
        let heir =
            snapshots.naming(id).find(|known| known.job_folder_name().is_some_and(is_other_id))?;
        Some(Arc::clone(&heir.snapshot))
    })
}
