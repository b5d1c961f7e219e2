//! `[[catalog.tables]]`: the user's own tables, and the rule for each.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::error::Invalid;
use super::value;

/// One entry of `[[catalog.tables]]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenEntry")]
pub struct OwnTable {
    /// The table; on PostgreSQL, optionally `schema.table`.
    pub name: String,
    pub(crate) rule: TableRule,
    /// The tables whose rows go with a deleted row.
    pub(crate) with: Vec<Dependent>,
    /// A percentage, in place of `retention.max_vanished`.
    pub(crate) max_vanished: Option<f64>,
}

/// How an entry says which rows go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TableRule {
    Keep(KeepRule),
    Conditions(Conditions),
}

/// A query lists what stays, and the rest goes after a grace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeepRule {
    /// The columns that name a row's owner.
    pub dataset: Vec<String>,
    /// The column of a row's version. Without one, a row lives as long as its owner.
    pub version: Option<String>,
    pub query: String,
}

/// A row goes when all of these hold. At least one is stated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Conditions {
    pub age: Option<AgeLimit>,
    /// The SQL of `where`.
    pub filter: Option<String>,
}

/// The conditions that depend on a row's time. At least one of the two limits is stated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AgeLimit {
    pub column: String,
    /// Present if the column holds numbers.
    pub unit: Option<TimeUnit>,
    pub older_than: Option<Duration>,
    pub keep_last: Option<u64>,
    /// The columns for each of whose values `keep_last` rows stay.
    pub per: Vec<String>,
}

/// What a number that stands for a time counts, since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

/// One item of `with`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Dependent {
    /// `*`: every table that foreign keys lead to.
    All,
    /// A table that declares its foreign keys.
    Declared(String),
    /// `TABLE(COLUMN)`, optionally followed by `-> PARENT(COLUMN)`.
    Undeclared { child: TableColumns, parent: Option<TableColumns> },
}

/// `TABLE(COLUMN, ...)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableColumns {
    pub table: String,
    pub columns: Vec<String>,
}

/// An entry as the file has it, before its keys are checked against each other.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenEntry {
    name: String,
    #[serde(default, deserialize_with = "value::one_or_many")]
    dataset: Vec<String>,
    version: Option<String>,
    keep: Option<String>,
    time: Option<String>,
    time_unit: Option<String>,
    #[serde(default, deserialize_with = "value::optional_retention_period")]
    older_than: Option<Duration>,
    keep_last: Option<i64>,
    #[serde(default, deserialize_with = "value::one_or_many")]
    per: Vec<String>,
    #[serde(rename = "where")]
    filter: Option<String>,
    #[serde(default, deserialize_with = "value::one_or_many")]
    with: Vec<String>,
    #[serde(default, deserialize_with = "super::retention::some_percentage")]
    max_vanished: Option<f64>,
}

/// What is wrong with one entry.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EntryError {
    #[error(
        "this is one of lakesweep's own tables, which it cleans up by itself; remove the entry"
    )]
    Reserved,
    #[error("it has no rule; give `time` and `older_than`, or `keep_last`, `where` or `keep`")]
    NoRule,
    #[error("`keep` is a complete rule, so `{0}` cannot be combined with it; use one or the other")]
    BesideKeep(&'static str),
    #[error("`{0}` needs `{1}`")]
    Needs(&'static str, &'static str),
    #[error("`dataset` must name at least one column")]
    NoDataset,
    #[error("`{0}` is empty")]
    Empty(&'static str),
    #[error("`keep_last` must be at least 1")]
    KeepsNone,
    #[error("`per` includes the `time` column, so every row would be the newest of its group")]
    PerTime,
    #[error("{0:?} is not a `time_unit`: use s, ms, us or ns")]
    TimeUnit(String),
    #[error(
        "{0:?} in `with` is not TABLE, TABLE(COLUMN), TABLE(COLUMN) -> PARENT(COLUMN) or \"*\""
    )]
    Dependent(String),
}

impl OwnTable {
    pub(crate) fn is_keep(&self) -> bool {
        matches!(self.rule, TableRule::Keep(_))
    }
}

impl TryFrom<WrittenEntry> for OwnTable {
    type Error = Invalid;

    fn try_from(written: WrittenEntry) -> Result<Self, Invalid> {
        let key = format!("catalog.tables {:?}", written.name);
        written.validate().map_err(|problem| Invalid::new(key, problem.to_string()))
    }
}

impl WrittenEntry {
    fn validate(self) -> Result<OwnTable, EntryError> {
        if self.name.to_lowercase().contains("lakesweep_") {
            return Err(EntryError::Reserved);
        }
        let rule = match &self.keep {
            Some(query) => TableRule::Keep(self.keep_rule(query)?),
            None => TableRule::Conditions(self.conditions()?),
        };
        let with = self.with.iter().map(|item| item.parse()).collect::<Result<_, _>>()?;
        Ok(OwnTable { name: self.name, rule, with, max_vanished: self.max_vanished })
    }

    fn keep_rule(&self, query: &str) -> Result<KeepRule, EntryError> {
        let conditions = [
            ("older_than", self.older_than.is_some()),
            ("keep_last", self.keep_last.is_some()),
            ("where", self.filter.is_some()),
            ("time", self.time.is_some()),
            ("time_unit", self.time_unit.is_some()),
            ("per", !self.per.is_empty()),
        ];
        if let Some((key, _)) = conditions.into_iter().find(|&(_, is_stated)| is_stated) {
            return Err(EntryError::BesideKeep(key));
        }
        if self.dataset.is_empty() {
            return Err(EntryError::NoDataset);
        }
        let (dataset, version) = (self.dataset.clone(), self.version.clone());
        Ok(KeepRule { dataset, version, query: sql("keep", query)? })
    }

    fn conditions(&self) -> Result<Conditions, EntryError> {
        let has_time = self.time.is_some();
        let has_limit = self.older_than.is_some() || self.keep_last.is_some();
        let needs = [
            ("dataset", !self.dataset.is_empty(), "keep", false),
            ("version", self.version.is_some(), "keep", false),
            ("older_than", self.older_than.is_some(), "time", has_time),
            ("keep_last", self.keep_last.is_some(), "time", has_time),
            ("time_unit", self.time_unit.is_some(), "time", has_time),
            ("per", !self.per.is_empty(), "keep_last", self.keep_last.is_some()),
            ("time", has_time, "older_than` or `keep_last", has_limit),
        ];
        for (key, is_stated, other, other_is_stated) in needs {
            if is_stated && !other_is_stated {
                return Err(EntryError::Needs(key, other));
            }
        }
        let age = self.time.as_deref().map(|column| self.age_limit(column)).transpose()?;
        let filter = self.filter.as_deref().map(|text| sql("where", text)).transpose()?;
        if age.is_none() && filter.is_none() {
            return Err(EntryError::NoRule);
        }
        Ok(Conditions { age, filter })
    }

    fn age_limit(&self, column: &str) -> Result<AgeLimit, EntryError> {
        if self.keep_last.is_some_and(|rows| rows < 1) {
            return Err(EntryError::KeepsNone);
        }
        if self.per.iter().any(|per| per.eq_ignore_ascii_case(column)) {
            return Err(EntryError::PerTime);
        }
        Ok(AgeLimit {
            column: column.into(),
            unit: self.time_unit.as_deref().map(str::parse).transpose()?,
            older_than: self.older_than,
            keep_last: self.keep_last.map(i64::unsigned_abs),
            per: self.per.clone(),
        })
    }
}

/// The user's SQL, without a closing semicolon.
fn sql(key: &'static str, text: &str) -> Result<String, EntryError> {
    match text.trim().trim_end_matches(';') {
        "" => Err(EntryError::Empty(key)),
        text => Ok(text.into()),
    }
}

/// Refuses two entries for one table: each would delete what only the other one keeps.
pub(super) fn validate(entries: &[OwnTable]) -> Result<(), Invalid> {
    for (index, entry) in entries.iter().enumerate() {
        if entries[..index].iter().any(|other| other.name.eq_ignore_ascii_case(&entry.name)) {
            return Err(Invalid::new(
                format!("catalog.tables {:?}", entry.name),
                "it is listed twice; join the two `keep` queries with UNION ALL, or the \
                 conditions in one `where`",
            ));
        }
    }
    Ok(())
}

impl TimeUnit {
    /// A time in milliseconds, in this unit. It is rounded down, and saturates.
    pub fn convert_millis(self, millis: i64) -> i64 {
        match self {
            Self::Seconds => millis.div_euclid(1000),
            Self::Milliseconds => millis,
            Self::Microseconds => millis.saturating_mul(1000),
            Self::Nanoseconds => millis.saturating_mul(1_000_000),
        }
    }
}

impl FromStr for TimeUnit {
    type Err = EntryError;

    fn from_str(text: &str) -> Result<Self, EntryError> {
        match text.trim().to_lowercase().as_str() {
            "s" | "seconds" => Ok(Self::Seconds),
            "ms" | "milliseconds" => Ok(Self::Milliseconds),
            "us" | "µs" | "microseconds" => Ok(Self::Microseconds),
            "ns" | "nanoseconds" => Ok(Self::Nanoseconds),
            _ => Err(EntryError::TimeUnit(text.into())),
        }
    }
}

impl FromStr for Dependent {
    type Err = EntryError;

    fn from_str(text: &str) -> Result<Self, EntryError> {
        let malformed = || EntryError::Dependent(text.into());
        let columns = |part| TableColumns::parse(part).ok_or_else(malformed);
        match (text.trim(), text.split_once("->")) {
            ("", _) => Err(malformed()),
            (name, _) if name.to_lowercase().contains("lakesweep_") => Err(EntryError::Reserved),
            ("*", _) => Ok(Self::All),
            (_, Some((child, parent))) => {
                let (child, parent) = (columns(child)?, columns(parent)?);
                if child.columns.len() != parent.columns.len() {
                    return Err(malformed());
                }
                Ok(Self::Undeclared { child, parent: Some(parent) })
            }
            (child, None) if child.contains(['(', ')']) => {
                Ok(Self::Undeclared { child: columns(child)?, parent: None })
            }
            (table, None) => Ok(Self::Declared(table.into())),
        }
    }
}

impl TableColumns {
    fn parse(text: &str) -> Option<Self> {
        let (table, columns) = text.trim().strip_suffix(')')?.split_once('(')?;
        let table = table.trim().to_owned();
        let columns: Vec<_> = columns.split(',').map(|column| column.trim().to_owned()).collect();
        let is_complete = !table.is_empty() && columns.iter().all(|column| !column.is_empty());
        is_complete.then_some(Self { table, columns })
    }
}
