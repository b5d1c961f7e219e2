//! Applies the guard to the datasets that a sweep would leave with no row.

use foldhash::{HashMap, HashSet};

use crate::catalog::versions::GuardState;
use crate::retention::{DatasetId, GuardCounts, GuardRefusal, GuardVerdict};

/// What the guard makes of one survey.
pub(super) struct GuardDecision {
    /// Why it refuses, unless it does not or is lifted.
    pub refusal: Option<GuardRefusal>,
    /// The datasets whose rows it holds.
    pub held: HashSet<DatasetId>,
    /// What it must remember differently from now on. `None` forgets a dataset.
    pub changes: Vec<(DatasetId, Option<GuardState>)>,
}

/// What the guard looks at.
pub(super) struct GuardInput<'a> {
    pub listed: u64,
    pub stored: u64,
    /// The datasets that would have no row left once every grace has ended.
    pub emptied: HashSet<&'a DatasetId>,
    /// What earlier runs recorded.
    pub states: HashMap<DatasetId, GuardState>,
}

impl GuardInput<'_> {
    pub fn decide(self, max_vanished_percent: f64, is_forced: bool) -> GuardDecision {
        let Self { listed, stored, emptied, states } = self;
        let state_of = |id: &DatasetId| states.get(id).copied();
        let (accepted, unaccepted): (Vec<&DatasetId>, Vec<_>) =
            emptied.iter().partition(|id| state_of(id) == Some(GuardState::Accepted));
        let counts = GuardCounts {
            listed,
            stored,
            accepted: accepted.len() as u64,
            emptied: unaccepted.len() as u64,
            still_missing: unaccepted.iter().filter(|id| state_of(id).is_some()).count() as u64,
        };
        let (refusal, new_state) = match counts.verdict(max_vanished_percent, is_forced) {
            GuardVerdict::Pass => (None, None),
            GuardVerdict::Accept => (None, Some(GuardState::Accepted)),
            GuardVerdict::Refuse(refusal) => {
                (Some(refusal), refusal.records_missing().then_some(GuardState::Missing))
            }
        };
        let back_or_gone = states.keys().filter(|id| !emptied.contains(id));
        let mut changes: Vec<_> = back_or_gone.map(|id| (id.clone(), None)).collect();
        let changed =
            unaccepted.iter().filter(|id| new_state.is_some() && state_of(id) != new_state);
        changes.extend(changed.map(|&id| (id.clone(), new_state)));
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        let held = unaccepted.into_iter().filter(|_| refusal.is_some()).cloned().collect();
        GuardDecision { refusal, held, changes }
    }
}
