//! Why a row of the user's tables stays or goes, in words.

use std::fmt;

use super::candidate::Obstacle;
use super::graph::TableGraph;
use crate::catalog;
use crate::config::tables::Conditions;
use crate::report::{Outcome, Reason};
use crate::time::{Timestamp, brief};

#[derive(Clone, Copy)]
pub(super) enum RowReason<'a> {
    MeetsConditions(&'a Conditions),
    NotRetained {
        since: Timestamp,
    },
    Unlisted {
        since: Timestamp,
    },
    /// It goes with a row of this table.
    Family(&'a str),

    Retained,
    ConditionsNotMet,
    InGrace {
        since: Timestamp,
        until: Timestamp,
    },
    Guarded,
    Leased,
    /// This column gives it no usable time.
    UnreadableTime(&'a str),
    IncomparableId,
    Held(Obstacle, &'a TableGraph),
    /// This transaction stayed open.
    OpenWriter(&'a str),
    Failed(&'a catalog::Error),
}

impl RowReason<'_> {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::MeetsConditions(_)
            | Self::NotRetained { .. }
            | Self::Unlisted { .. }
            | Self::Family(_) => Outcome::Deleted,
            Self::Held(Obstacle::Missing, _) => Outcome::AlreadyGone,
            Self::Failed(_) => Outcome::Failed,
            _ => Outcome::Held,
        }
    }
}

impl Reason for RowReason<'_> {
    fn code(&self) -> &'static str {
        match self {
            Self::MeetsConditions(_) | Self::NotRetained { .. } => "expired",
            Self::Unlisted { .. } => "unlisted",
            Self::Family(_) => "family",
            Self::Retained | Self::ConditionsNotMet => "retained",
            Self::InGrace { .. } => "in_grace",
            Self::Guarded => "guard",
            Self::UnreadableTime(_) => "unreadable_time",
            Self::IncomparableId => "damaged_evidence",
            Self::Held(Obstacle::Missing, _) => "gone",
            Self::Held(Obstacle::Changed, _) => "changed",
            Self::Leased | Self::Held(Obstacle::Leased, _) => "leased",
            Self::Held(Obstacle::PointedAt(_), _) => "foreign_key",
            Self::Held(Obstacle::Vetoed(_), _) => "vetoed",
            Self::Held(Obstacle::Busy(_), _) | Self::OpenWriter(_) => "busy",
            Self::Held(Obstacle::TooLarge | Obstacle::Unexplored, _) => "too_large",
            Self::Failed(_) => "error",
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::Guarded => "fix `keep` or, if the rows should really go, sweep with --force",
            Self::IncomparableId => "make `keep` return the types of the table's columns",
            _ => return None,
        })
    }
}

impl fmt::Display for RowReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::MeetsConditions(conditions) => f.write_str(&describe(conditions)),
            Self::NotRetained { since } => {
                write!(f, "the keep query does not retain it; first found unused {since}")
            }
            Self::Unlisted { since } => {
                write!(f, "the dataset is not listed; first found unused {since}")
            }
            Self::Family(root) => write!(f, "it goes with a row of {root}"),
            Self::Retained => f.write_str("the keep query retains it"),
            Self::ConditionsNotMet => f.write_str("it does not meet all of the entry's conditions"),
            Self::InGrace { since, until } => {
                write!(f, "first found unused {since}; its grace ends {until}")
            }
            Self::Leased => f.write_str("a lease holds it"),
            Self::Guarded => f.write_str("the guard holds it"),
            Self::UnreadableTime(column) => {
                write!(
                    f,
                    "its {column} is NULL, unreadable, or not between the years 2000 and 3000"
                )
            }
            Self::IncomparableId => {
                f.write_str("its id or version is not of the type that `keep` returns")
            }
            Self::Held(obstacle, graph) => {
                let name = |table: usize| &graph.tables[table].name;
                match obstacle {
                    Obstacle::Missing => f.write_str("another program removed it first"),
                    Obstacle::Changed => {
                        f.write_str("it changed, or came into use, during the sweep")
                    }
                    Obstacle::Leased => Self::Leased.fmt(f),
                    Obstacle::PointedAt(table) => {
                        write!(
                            f,
                            "a row of {} that stays points at it, or at its family",
                            name(table)
                        )
                    }
                    Obstacle::Vetoed(table) => {
                        write!(f, "a trigger on {} vetoed the delete", name(table))
                    }
                    Obstacle::Busy(table) => {
                        write!(
                            f,
                            "another transaction has locked it, or its family, in {}",
                            name(table)
                        )
                    }
                    Obstacle::TooLarge | Obstacle::Unexplored => f.write_str(
                        "it is in a chain or cycle of keys that is too long for one transaction",
                    ),
                }
            }
            Self::OpenWriter(writer) => {
                write!(
                    f,
                    "a write that may need it is still open ({writer}); the next run tries again"
                )
            }
            Self::Failed(error) => error.fmt(f),
        }
    }
}

/// Such as "its finished_at is more than 30d ago, and it matches `where`".
fn describe(conditions: &Conditions) -> String {
    let mut parts = Vec::new();
    if let Some(age) = &conditions.age {
        let column = &age.column;
        parts.extend(
            age.older_than.map(|span| format!("its {column} is more than {} ago", brief(span))),
        );
        parts.extend(age.keep_last.map(|rows| match age.per.join(", ") {
            per if per.is_empty() => format!("it is not among the newest {rows}"),
            per => format!("it is not among the newest {rows} of its {per}"),
        }));
    }
    parts.extend(conditions.filter.as_ref().map(|_| "it matches `where`".into()));
    parts.join(", and ")
}
