//! The guard against a state folder that had snapshots and is now empty, like a lost mount.

use super::state::StateFolders;
use crate::catalog::{self, Catalog, FactKind};
use crate::storage::Address;

/// Whether a state folder had snapshots, by its address.
const HAD_SNAPSHOTS: FactKind = FactKind("flink.held_snapshots");

/// Those of a target's state folders that had snapshots at the last sweep.
#[derive(Default)]
pub(crate) struct FoldersThatHadSnapshots(Vec<Address>);

impl FoldersThatHadSnapshots {
    pub fn recall(catalog: &mut Catalog, state: &[Address]) -> Result<Self, catalog::Error> {
        let mut folders = Vec::new();
        for folder in state {
            if catalog.recall(HAD_SNAPSHOTS, &folder.to_string())? {
                folders.push(folder.clone());
            }
        }
        Ok(Self(folders))
    }

    pub fn remember(
        catalog: &mut Catalog,
        states: &StateFolders,
        state: &[Address],
    ) -> Result<(), catalog::Error> {
        state.iter().try_for_each(|folder| {
            let has_snapshots = !states.folder(folder).snapshots.is_empty();
            catalog.remember(HAD_SNAPSHOTS, &folder.to_string(), &has_snapshots)
        })
    }

    /// What to tell `Pass::guard` about each of the folders that is empty now.
    pub fn refusals(&self, states: &StateFolders) -> Vec<String> {
        let refusal = |folder| {
            format!(
                "the state folder {folder} held snapshots and is now empty, as it would be if its \
                 volume were not mounted; mount it or, if the snapshots are really gone"
            )
        };
        self.0.iter().filter(|folder| states.folder(folder).is_empty).map(refusal).collect()
    }
}
