//! The `[retention]` section.

use std::fmt;
use std::time::Duration;

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Deserializer, de};

use super::error::Invalid;
use super::value;

/// Which versions of a dataset are retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Policy {
    /// The current version.
    KeepCurrent,
    /// Every version from the current one, or from the source's expiry if that is earlier.
    KeepValid,
    /// Every version from the current one, or from `expire_after` ago if that is earlier.
    Smart,
}

/// The settings that apply to one dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatasetSettings {
    /// The policy.
    pub policy: Policy,
    /// The window of [`Policy::Smart`].
    pub expire_after: Duration,
    /// How long a version that is not retained must have been unused.
    pub grace: Duration,
}

/// Which dataset versions stay.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionConfig {
    policy: Policy,
    #[serde(deserialize_with = "value::duration")]
    expire_after: Duration,
    #[serde(deserialize_with = "value::duration")]
    grace: Duration,
    #[serde(rename = "override")]
    overrides: Vec<Override>,
    /// The percentage of stored datasets that a sweep may leave with no row before the guard refuses.
    #[serde(deserialize_with = "percentage")]
    pub max_vanished: f64,
    /// Whether every run visits every key.
    pub validate: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Override {
    source: Option<String>,
    #[serde(deserialize_with = "glob")]
    datasets: Option<GlobMatcher>,
    policy: Option<Policy>,
    #[serde(deserialize_with = "value::optional_duration")]
    expire_after: Option<Duration>,
    #[serde(deserialize_with = "value::optional_duration")]
    grace: Option<Duration>,
}

impl Override {
    fn matches(&self, dataset: &str, source: Option<&str>) -> bool {
        self.source
            .as_ref()
            .is_none_or(|name| source.is_some_and(|s| s.trim().to_lowercase() == *name))
            && self.datasets.as_ref().is_none_or(|glob| glob.is_match(dataset))
    }
}

impl Default for RetentionConfig {
    fn default() -> Self {
        Self {
            policy: Policy::Smart,
            expire_after: 3 * value::HOUR,
            grace: 3 * value::HOUR,
            overrides: Vec::new(),
            max_vanished: 50.0,
            validate: false,
        }
    }
}

impl RetentionConfig {
    /// The settings for a dataset: those of the first override that matches it, over the general ones.
    pub fn settings_for(&self, dataset: &str, source: Option<&str>) -> DatasetSettings {
        let first = self.overrides.iter().find(|o| o.matches(dataset, source));
        DatasetSettings {
            policy: first.and_then(|o| o.policy).unwrap_or(self.policy),
            expire_after: first.and_then(|o| o.expire_after).unwrap_or(self.expire_after),
            grace: first.and_then(|o| o.grace).unwrap_or(self.grace),
        }
    }

    /// Says which overrides apply to none of these datasets, given by id and source. A typo in
    /// one, or a wrong order, leaves its datasets under the general settings.
    pub(crate) fn ineffective_overrides<'a>(
        &self,
        datasets: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Vec<String> {
        let mut applies = vec![false; self.overrides.len()];
        // For each override, the number of an earlier one that takes a dataset from it.
        let mut hidden_by = vec![None; self.overrides.len()];
        for (id, source) in datasets {
            let mut matching =
                (0..applies.len()).filter(|&i| self.overrides[i].matches(id, source));
            let Some(first) = matching.next() else { continue };
            applies[first] = true;
            for later in matching {
                hidden_by[later] = hidden_by[later].max(Some(first + 1));
            }
        }
        let ineffective = (1..).zip(applies).zip(hidden_by).filter(|((_, applies), _)| !applies);
        let describe = |((number, _), hidden_by)| match hidden_by {
            Some(earlier) => format!(
                "retention.override number {number} never applies, because number {earlier} \
                 matches its datasets first; move it up"
            ),
            None => format!(
                "retention.override number {number} matches no dataset; check its `source` or \
                 `datasets`"
            ),
        };
        ineffective.map(describe).collect()
    }

    /// Replaces every grace with what `lengthen` returns for it.
    pub(super) fn lengthen_graces(&mut self, lengthen: impl Fn(Duration) -> Duration) {
        let overridden = self.overrides.iter_mut().filter_map(|entry| entry.grace.as_mut());
        for grace in overridden.chain([&mut self.grace]) {
            *grace = lengthen(*grace);
        }
    }

    /// Whether some dataset would have no grace at all, which only `sweep --force` accepts.
    pub fn lacks_grace(&self) -> bool {
        let mut graces = self.overrides.iter().filter_map(|o| o.grace).chain([self.grace]);
        graces.any(|grace| grace.as_millis() == 0)
    }

    pub(super) fn validate(&mut self, own_tables: bool) -> Result<(), Invalid> {
        const ONLY_KEEP: &str = "these apply only to the built-in tables; with [[catalog.tables]], each entry has its own rule, so remove them";
        let usual = Self::default();
        if own_tables && (self.policy, self.expire_after) != (usual.policy, usual.expire_after) {
            return Err(Invalid::new("retention.policy and expire_after", ONLY_KEEP));
        }
        for (index, o) in self.overrides.iter_mut().enumerate() {
            o.source = o.source.take().map(|name| name.trim().to_lowercase());
            let problem = if o.source.is_none() && o.datasets.is_none() {
                "say what it applies to, with `source` or `datasets`"
            } else if own_tables
                && (o.source.is_some() || o.policy.is_some() || o.expire_after.is_some())
            {
                ONLY_KEEP
            } else {
                continue;
            };
            return Err(Invalid::new(format!("retention.override number {}", index + 1), problem));
        }
        Ok(())
    }
}

/// Text that names no [`Policy`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a policy: use smart, keep-valid or keep-current")]
pub struct UnknownPolicy(String);

impl TryFrom<String> for Policy {
    type Error = UnknownPolicy;

    fn try_from(text: String) -> Result<Self, UnknownPolicy> {
        let name = text.trim().to_lowercase().replace(['_', ' '], "-");
        [Self::Smart, Self::KeepValid, Self::KeepCurrent]
            .into_iter()
            .find(|policy| policy.to_string() == name)
            .ok_or(UnknownPolicy(text))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KeepCurrent => "keep-current",
            Self::KeepValid => "keep-valid",
            Self::Smart => "smart",
        })
    }
}

fn glob<'de, D: Deserializer<'de>>(input: D) -> Result<Option<GlobMatcher>, D::Error> {
    let glob = Glob::new(String::deserialize(input)?.trim()).map_err(de::Error::custom)?;
    Ok(Some(glob.compile_matcher()))
}

pub(super) fn some_percentage<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<f64>, D::Error> {
    percentage(input).map(Some)
}

/// A bare number is refused: 0.5 could be a half, or half a percent.
fn percentage<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let number = value.as_str().and_then(|text| text.trim().strip_suffix('%')?.trim().parse().ok());
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or_else(|| {
        de::Error::custom(format!("{value} is not a percentage: write \"0%\" to \"100%\""))
    })
}
