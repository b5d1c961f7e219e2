//! The rules of leases, as pure functions of a file's record and the time.

mod acquire;
mod choices;
mod holder;
mod recovery;
mod timers;
mod verdict;

pub(super) use acquire::{AcquireMode, Acquisition, acquire, already_open, new_record};
pub use choices::{Existing, Salvage};
pub(super) use holder::{
    COMMIT_RETENTION, SyncRequest, SyncedFile, adopt, after_sync, already_committing, lease_lost,
    require_holder,
};
pub use recovery::Fate;
pub(super) use recovery::{
    MAX_RETRY_DELAY, RecoveryStep, StepOutcome, after_step, is_being_copied, mark_discarded,
    monitor_takes_over_at, next_step, outcome_without_path, take_from_holder,
};
pub(crate) use timers::check_interval;
pub(super) use timers::{ExpiryBasis, LeaseTimers, monitor_is_current};
pub(super) use verdict::{LeaseKeepReason, verdict};

#[cfg(test)]
mod tests;
