//! Whether one version stays or goes.

use std::fmt;
use std::time::Duration;

use super::history::{DatasetHistory, UnusedSince};
use super::ids::{DatasetId, Version};
use super::policy::{Retention, RetentionBasis};
use super::ranges::VersionRange;
use crate::config::RetentionConfig;
use crate::report::Reason;
use crate::time::Timestamp;

/// When a wait that began at `since` will end, unless it has ended by `now`. A wait of zero has
/// ended even if it began after `now`.
pub(crate) fn waits_until(since: Timestamp, wait: Duration, now: Timestamp) -> Option<Timestamp> {
    Some(since.plus(wait)).filter(|&end| !wait.is_zero() && end > now)
}

/// What all verdicts of one sweep have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetentionContext<'a> {
    pub config: &'a RetentionConfig,
    pub now: Timestamp,
    /// Whether the triggers on `datasets` are in place. If not, their records prove nothing.
    pub has_triggers: bool,
    /// The pins of leases that were last renewed by this time do not count.
    pub leases_expired_by: Option<Timestamp>,
}

impl RetentionContext<'_> {
    pub fn evidence<'a>(
        &self,
        id: &DatasetId,
        retention: &'a Retention,
        history: &'a DatasetHistory,
    ) -> VersionEvidence<'a> {
        // A dropped dataset keeps the grace of the source that it had.
        let last_source = history.record.as_ref().and_then(|record| record.source.as_deref());
        let source = retention.source.as_deref().or(last_source);
        let grace = self.config.settings_for(id.as_str(), source).grace;
        // A record that disagrees with `datasets` shows that the triggers were bypassed, as by
        // TRUNCATE.
        let is_listed = retention.basis != RetentionBasis::Unlisted;
        let record_agrees = history.record.as_ref().is_some_and(|record| {
            record.is_listed == is_listed && (!is_listed || record.current == retention.current)
        });
        let trusts_records = self.has_triggers && record_agrees;
        VersionEvidence { retention, history, trusts_records, grace, now: self.now }
    }
}

/// Everything that bears on one dataset's versions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VersionEvidence<'a> {
    pub retention: &'a Retention,
    pub history: &'a DatasetHistory,
    /// Whether a recorded replacement is known to be the version's last one.
    pub trusts_records: bool,
    pub grace: Duration,
    pub now: Timestamp,
}

/// The last moment at which a version may have been in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LastUse {
    at: Timestamp,
    event: LastUseEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LastUseEvent {
    FoundUnused,
    FoundChanged,
    Replaced,
    Dropped,
}

/// Why a version stays or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VersionVerdict {
    Current,
    Retained(RetentionBasis),
    Pinned,
    /// Its dataset would be left with no row, and the guard refuses that.
    Guarded(RetentionBasis),
    InGrace {
        last_use: LastUse,
        until: Timestamp,
    },
    /// Its number tells no age, and `expire_after` has not passed since its last use.
    NotExpired {
        last_use: LastUse,
        until: Timestamp,
    },
    Sweep {
        basis: RetentionBasis,
        is_dropped: bool,
        last_use: LastUse,
    },
}

impl VersionVerdict {
    pub fn sweeps(self) -> bool {
        matches!(self, Self::Sweep { .. })
    }

    /// Whether the version is wanted, as opposed to garbage or on its way to becoming garbage.
    pub fn is_in_use(self) -> bool {
        matches!(self, Self::Current | Self::Retained(_) | Self::Pinned)
    }
}

impl VersionEvidence<'_> {
    pub fn judge(&self, version: Version, unused: UnusedSince) -> VersionVerdict {
        let basis = self.retention.basis;
        if self.retention.retains(version) {
            let is_current = self.retention.current == Some(version);
            return if is_current {
                VersionVerdict::Current
            } else {
                VersionVerdict::Retained(basis)
            };
        }
        if self.history.has_pin_in(VersionRange::only(version)) {
            return VersionVerdict::Pinned;
        }

        let last_use = self.last_use(version, unused);
        let tells_its_age =
            version.is_time_in_ms() && self.retention.current.is_some_and(Version::is_time_in_ms);
        let expire_after = if tells_its_age { Duration::ZERO } else { self.retention.expire_after };
        match waits_until(last_use.at, self.grace.max(expire_after), self.now) {
            Some(until) if expire_after > self.grace => {
                VersionVerdict::NotExpired { last_use, until }
            }
            Some(until) => VersionVerdict::InGrace { last_use, until },
            None => {
                VersionVerdict::Sweep { basis, is_dropped: self.history.is_dropped(), last_use }
            }
        }
    }

    /// Whether the triggers recorded when the version fell out of use. One that was never current
    /// has no such record, even after a drop: it may be a write that is still under way. So may
    /// one whose rows are newer than the record.
    pub fn has_recorded_end(&self, version: Version) -> bool {
        self.trusts_records
            && !self.history.replaced_in(VersionRange::only(version)).is_empty()
            && self.history.rewritten.binary_search(&version).is_err()
    }

    /// The latest of all events counts. A version's own time is not one of them, because rows
    /// with an old version may have been written a moment ago.
    fn last_use(&self, version: Version, unused: UnusedSince) -> LastUse {
        let event = match unused.after_change {
            true => LastUseEvent::FoundChanged,
            false => LastUseEvent::FoundUnused,
        };
        let found = LastUse { at: unused.time.unwrap_or(self.now), event };
        let found_counts = unused.after_change || !self.has_recorded_end(version);

        let replaced = self.history.replaced_in(VersionRange::only(version)).first();
        let replaced = replaced.map(|&(_, at)| LastUse { at, event: LastUseEvent::Replaced });
        let dropped_at = self.history.record.as_ref().and_then(|record| record.dropped_at);
        let dropped = dropped_at.map(|at| LastUse { at, event: LastUseEvent::Dropped });
        [found_counts.then_some(found), replaced, dropped]
            .into_iter()
            .flatten()
            .max()
            .unwrap_or(found)
    }

    /// A reason to keep any version in a range that was found to be garbage, if there is one now.
    pub fn objection(&self, versions: VersionRange, unused: UnusedSince) -> Option<VersionVerdict> {
        if let Some(retained) = self.retention.retained_among(versions) {
            return Some(self.judge(retained.first, unused));
        }
        if self.history.has_pin_in(versions) {
            return Some(VersionVerdict::Pinned);
        }
        // Any other version in the range has the same evidence as one of its ends.
        let replaced = self.history.replaced_in(versions).iter().map(|&(version, _)| version);
        let suspects = [versions.first, versions.last].into_iter().chain(replaced);
        suspects.map(|version| self.judge(version, unused)).find(|verdict| !verdict.sweeps())
    }

    /// Whether a gap between stored versions can be barred from becoming current along with them.
    /// It must lie in the dataset's past, and none of it may be retained or pinned.
    pub fn can_bar(&self, gap: VersionRange) -> bool {
        let now = Version(self.now.millis());
        let present = match self.retention.current {
            Some(current) if !current.is_time_in_ms() => current,
            current => current.map_or(now, |current| current.min(now)),
        };
        gap.last < present
            && self.retention.retained_among(gap).is_none()
            && !self.history.has_pin_in(gap)
    }
}

impl fmt::Display for LastUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let event = match self.event {
            LastUseEvent::FoundUnused => "first found unused",
            LastUseEvent::FoundChanged => "found changed",
            LastUseEvent::Replaced => "replaced",
            LastUseEvent::Dropped => "dropped",
        };
        write!(f, "{event} {}", self.at)
    }
}

impl fmt::Display for VersionVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Current => f.write_str("it is the current version"),
            Self::Retained(basis @ RetentionBasis::Policy(_)) => write!(f, "{basis} retains it"),
            Self::Retained(basis) => basis.fmt(f),
            Self::Pinned => f.write_str("a lease holds it"),
            Self::Guarded(basis @ RetentionBasis::Policy(_)) => {
                write!(f, "{basis} retains no stored version, and the guard holds the dataset")
            }
            Self::Guarded(basis) => write!(f, "{basis}, and the guard holds it"),
            Self::InGrace { last_use, until } => write!(f, "{last_use}; its grace ends {until}"),
            Self::NotExpired { last_use, until } => write!(f, "{last_use}; it expires {until}"),
            Self::Sweep { basis: basis @ RetentionBasis::Policy(_), last_use, .. } => {
                write!(f, "{basis} does not retain it; {last_use}")
            }
            Self::Sweep { basis, last_use, .. } => write!(f, "{basis}; {last_use}"),
        }
    }
}

impl Reason for VersionVerdict {
    fn code(&self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Retained(RetentionBasis::Damaged(_)) => "damaged_evidence",
            Self::Retained(_) => "retained",
            Self::Pinned => "leased",
            Self::Guarded(_) => "guard",
            Self::InGrace { .. } => "in_grace",
            Self::NotExpired { .. } => "not_expired",
            Self::Sweep { basis: RetentionBasis::Unlisted, is_dropped: true, .. } => "dropped",
            Self::Sweep { basis: RetentionBasis::Unlisted, .. } => "unlisted",
            Self::Sweep { basis: RetentionBasis::Virtual, .. } => "virtual",
            Self::Sweep { .. } => "expired",
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::Guarded(_) => {
                "list the datasets again or, if they are really gone, sweep with --force"
            }
            Self::Retained(RetentionBasis::Damaged(_)) => {
                "correct the dataset's entry in the catalog"
            }
            _ => return None,
        })
    }
}
