//! The guard against a mistake that would empty much of a catalog.

/// Fewer emptied datasets than this never count as a mass deletion, whatever their share.
const MIN_EMPTIED: u64 = 3;

/// What a sweep would do to the datasets, or to the owners of a table's rows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GuardCounts {
    pub listed: u64,
    /// How many have rows.
    pub stored: u64,
    /// How many of those a `sweep --force` has accepted as gone. The guard leaves them out.
    pub accepted: u64,
    /// How many others would have no row left once every grace has ended.
    pub emptied: u64,
    /// How many of the emptied ones an earlier refusal recorded.
    pub still_missing: u64,
}

/// Why the guard refuses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GuardRefusal {
    NoneListed {
        emptied: u64,
    },
    TooMany {
        emptied: u64,
        stored: u64,
        max_vanished_percent: f64,
    },
    /// It refused earlier, and stays on until all that were missing then are back.
    StillMissing {
        missing: u64,
    },
}

/// What the guard does about the emptied datasets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GuardVerdict {
    Pass,
    /// It would refuse, but `--force` accepts them as gone.
    Accept,
    Refuse(GuardRefusal),
}

impl GuardCounts {
    pub fn verdict(self, max_vanished_percent: f64, is_forced: bool) -> GuardVerdict {
        match self.refusal(max_vanished_percent) {
            None => GuardVerdict::Pass,
            Some(_) if is_forced => GuardVerdict::Accept,
            Some(refusal) => GuardVerdict::Refuse(refusal),
        }
    }

    fn refusal(self, max_vanished_percent: f64) -> Option<GuardRefusal> {
        let Self { listed, stored, accepted, emptied, still_missing } = self;
        let stored = stored.saturating_sub(accepted);
        let exceeds_share = emptied as f64 * 100.0 > stored as f64 * max_vanished_percent;
        if listed == 0 && emptied > 0 {
            Some(GuardRefusal::NoneListed { emptied })
        } else if emptied >= MIN_EMPTIED && exceeds_share {
            Some(GuardRefusal::TooMany { emptied, stored, max_vanished_percent })
        } else if still_missing > 0 {
            Some(GuardRefusal::StillMissing { missing: still_missing })
        } else {
            None
        }
    }
}

impl GuardRefusal {
    /// Whether the datasets that are emptied now must be remembered as missing. An ordinary drop
    /// while the guard is on must not keep it on for longer.
    pub fn records_missing(self) -> bool {
        !matches!(self, Self::StillMissing { .. })
    }

    pub fn describe(self) -> String {
        let counted = |count| format!("{count} dataset{}", if count == 1 { "" } else { "s" });
        match self {
            Self::NoneListed { emptied } => {
                format!(
                    "no dataset is listed, so this would delete every row of {}",
                    counted(emptied)
                )
            }
            Self::TooMany { emptied, stored, max_vanished_percent } => format!(
                "this would delete every row of {emptied} of {}, which is more than max_vanished \
                 ({max_vanished_percent}%)",
                counted(stored)
            ),
            Self::StillMissing { missing } => format!(
                "the guard refused earlier, and this would still delete every row of {} that it \
                 held then",
                counted(missing)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuses(listed: u64, stored: u64, emptied: u64, still_missing: u64) -> bool {
        GuardCounts { listed, stored, accepted: 0, emptied, still_missing }.refusal(50.0).is_some()
    }

    #[test]
    fn refuses_if_nothing_is_listed_and_something_is_stored() {
        assert!(refuses(0, 1, 1, 0));
        assert!(!refuses(0, 0, 0, 0));
    }

    #[test]
    fn refuses_from_three_datasets_and_above_the_share() {
        assert!(!refuses(1, 2, 2, 0));
        assert!(refuses(1, 3, 3, 0));
        assert!(!refuses(1, 1000, 500, 0));
        assert!(refuses(1, 1000, 501, 0));
    }

    #[test]
    fn accepted_datasets_do_not_dilute_the_share() {
        let counts =
            GuardCounts { listed: 1, stored: 100, accepted: 95, emptied: 4, still_missing: 0 };
        assert!(counts.refusal(50.0).is_some());
    }

    #[test]
    fn stays_on_while_one_is_still_missing() {
        assert!(refuses(999, 1000, 1, 1));
    }
}
