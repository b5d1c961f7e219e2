//! Values that several sections share, as people type them.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Deserializer, de};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Why some text is not a duration.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DurationError {
    #[error("{0:?} could be minutes or months: write `min` or `months`")]
    AmbiguousUnit(String),
    #[error("{text:?} is not a duration: write a number and a unit, as in \"3h\" or \"7 days\"")]
    Malformed { text: String, source: humantime::DurationError },
}

/// Parses `3h`, `7 days` or `1 Hour 30 min`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    if has_unit(text, "M") {
        return Err(DurationError::AmbiguousUnit(text.into()));
    }
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|source| DurationError::Malformed { text: text.into(), source })
}

fn has_unit(text: &str, unit: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic()).any(|word| word == unit)
}

/// Reads a duration. For `#[serde(deserialize_with)]`.
pub(crate) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => parse_duration(&text).map_err(de::Error::custom),
        other => Err(de::Error::custom(format!(
            "{other} is not a duration: write it in quotes with a unit, as in \"3h\""
        ))),
    }
}

/// Reads an optional duration. For `#[serde(default, deserialize_with)]`.
pub(crate) fn optional_duration<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    duration(input).map(Some)
}

/// Like [`optional_duration`], for a retention period. There, `6m` may well mean six months.
pub(crate) fn optional_retention_period<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) if has_unit(&text, "m") && !has_unit(&text, "h") => {
            Err(de::Error::custom(DurationError::AmbiguousUnit(text)))
        }
        value => optional_duration(value).map_err(|error| de::Error::custom(error.message())),
    }
}

/// Reads one string, or a list of strings. For `#[serde(deserialize_with)]`.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(one) => Ok(vec![one]),
        many => {
            many.try_into().map_err(|_| de::Error::custom("expected a string or a list of them"))
        }
    }
}

/// A password or token: `"text"`, `{ file = "path" }` or `{ env = "NAME" }`. It is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(SecretSource);

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SecretSource {
    File(PathBuf),
    Env(String),
    #[serde(skip)]
    Text(String),
}

impl Secret {
    /// A secret with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self(SecretSource::Text(text.into()))
    }

    /// Makes the path of its file absolute, starting from `base`.
    pub(crate) fn resolve_path(&mut self, base: &Path) {
        if let SecretSource::File(path) = &mut self.0 {
            *path = base.join(&path);
        }
    }

    /// Reads the secret. This is done only when it is needed, so that commands which do not need it
    /// work without access to its file.
    pub(crate) fn reveal(&self) -> Result<String, SecretError> {
        match &self.0 {
            SecretSource::Text(text) => Ok(text.clone()),
            SecretSource::Env(name) => {
                std::env::var(name).map_err(|_| SecretError::Unset { name: name.clone() })
            }
            SecretSource::File(path) => {
                let text = std::fs::read_to_string(path)
                    .map_err(|source| SecretError::Unreadable { path: path.clone(), source })?;
                Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
            }
        }
    }
}

/// Why a secret cannot be read. No variant holds any part of the secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("the environment variable {name} is not set, or is not UTF-8")]
    Unset { name: String },
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(text) => Ok(Self::new(text)),
            // serde's own message would quote the value.
            other => other.try_into().map(Self).map_err(|_| {
                de::Error::custom(r#"expected "text", { file = "path" } or { env = "NAME" }"#)
            }),
        }
    }
}
