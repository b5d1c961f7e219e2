//! Values that several sections share, as people type them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Parses `3h`, `7 days` or `1 Hour 30 min`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{text:?} could be minutes or months: write `min` or `months`"));
    }
    humantime::parse_duration(text.trim().to_lowercase().as_str()).map_err(|_| {
        format!("{text:?} is not a duration: write a number and a unit, as in \"3h\" or \"7 days\"")
    })
}

/// For `#[serde(deserialize_with)]`.
pub(crate) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => parse_duration(&text).map_err(de::Error::custom),
        other => Err(de::Error::custom(format!(
            "{other} is not a duration: write it in quotes with a unit, as in \"3h\""
        ))),
    }
}

/// For `#[serde(default, deserialize_with)]`.
pub(crate) fn some_duration<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    duration(input).map(Some)
}

/// For `#[serde(deserialize_with)]`: one string, or a list of them.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(one) => Ok(vec![one]),
        many => {
            many.try_into().map_err(|_| de::Error::custom("expected a string or a list of them"))
        }
    }
}

/// A password or token: `"text"`, `{ file = "path" }` or `{ env = "NAME" }`. It never prints.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Origin);

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    File(PathBuf),
    Env(String),
    #[serde(skip)]
    Text(String),
}

impl Secret {
    /// A secret that is already at hand.
    pub fn new(text: impl Into<String>) -> Self {
        Self(Origin::Text(text.into()))
    }

    pub(crate) fn settle(&mut self, base: &Path) {
        if let Origin::File(path) = &mut self.0 {
            *path = base.join(&path);
        }
    }

    /// Reads it. That waits until it is needed, so other commands need no access to it.
    pub(crate) fn reveal(&self) -> Result<String, String> {
        match &self.0 {
            Origin::Text(text) => Ok(text.clone()),
            Origin::Env(name) => std::env::var(name)
                .map_err(|_| format!("the environment variable {name} is not set")),
            Origin::File(path) => std::fs::read_to_string(path)
                .map(|text| {
                    text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()
                })
                .map_err(|cause| format!("cannot read {}: {cause}", path.display())),
        }
    }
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
