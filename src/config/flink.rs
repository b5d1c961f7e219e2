//! The `[[flink]]` section.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::{Invalid, value};

/// One `[[flink]]` entry: a sink's output, and the state of the jobs that write it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    /// The sink's base folder.
    #[serde(deserialize_with = "location")]
    pub output: Location,
    /// Every folder that holds checkpoints or savepoints of those jobs.
    #[serde(deserialize_with = "locations")]
    pub state: Vec<Location>,
    /// How much older than the newest snapshot an orphan is.
    #[serde(default = "default_min_age", deserialize_with = "value::duration")]
    pub min_age: Duration,
    /// Whether the pipeline will not run again, so that age counts from now.
    #[serde(default)]
    pub stopped: bool,
    /// Jobs that will not run again, by id or by the end of their folder's path.
    #[serde(default, deserialize_with = "value::one_or_many")]
    pub retired: Vec<String>,
}

fn default_min_age() -> Duration {
    24 * value::HOUR
}

impl Pipeline {
    pub(super) fn settle(&mut self, base: &Path) -> Result<(), Invalid> {
        if self.state.is_empty() && !self.stopped {
            let problem = "name the folders of the job's checkpoints and savepoints; only a \
                           pipeline with `stopped = true` can have none";
            return Err(Invalid::new("flink.state", problem));
        }
        for location in self.state.iter_mut().chain([&mut self.output]) {
            if let Location::Local(path) = location {
                *path = base.join(&path).components().collect();
            }
        }
        for job in &mut self.retired {
            *job = job.trim().into();
            if job.is_empty() {
                return Err(Invalid::new("flink.retired", "an entry is empty; give a job's id"));
            } else if let Ok(id) = uuid::Uuid::try_parse(job) {
                *job = id.simple().to_string();
            }
        }
        Ok(())
    }

    /// The pipeline that `--flink-output` and `--flink-state` describe, with paths from `base`.
    pub fn from_flags(output: &str, state: &[String], base: &Path) -> Result<Self, Invalid> {
        let parse = |flag, text: &str| text.parse().map_err(|why: String| Invalid::new(flag, why));
        let state = state.iter().map(|folder| parse("--flink-state", folder));
        let mut pipeline = Self {
            output: parse("--flink-output", output)?,
            state: state.collect::<Result<_, _>>()?,
            min_age: default_min_age(),
            stopped: false,
            retired: Vec::new(),
        };
        pipeline.settle(base).map(|()| pipeline)
    }
}

/// A folder, as Flink's own config would name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// On a local or mounted file system.
    Local(PathBuf),
    /// On HDFS: `SCHEME://AUTHORITY/PATH`, with the scheme in lower case.
    Hdfs(String),
}

impl Location {
    /// Its path on its own file system.
    pub fn path(&self) -> &Path {
        match self {
            Self::Local(path) => path,
            Self::Hdfs(url) => {
                let rest = url.split_once("://").map_or("", |(_, rest)| rest);
                Path::new(rest.find('/').map_or("/", |at| &rest[at..]))
            }
        }
    }
}

impl FromStr for Location {
    type Err = String;

    /// Like Flink, this takes a `%` in a URI literally.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let uri = text.split_once(':').filter(|(s, rest)| is_scheme(s) && rest.starts_with('/'));
        let Some((scheme, rest)) = uri else {
            return match text.trim() {
                "" => Err("the path is empty; name a folder".into()),
                _ => Ok(Self::Local(text.into())),
            };
        };
        let scheme = scheme.to_ascii_lowercase();
        let authority = rest.strip_prefix("//").and_then(|rest| rest.split('/').next());
        match (scheme.as_str(), authority) {
            ("file", None) => Ok(Self::Local(rest.into())),
            ("file", Some(host @ ("" | "localhost"))) if rest.len() > 2 + host.len() => {
                Ok(Self::Local(rest[2 + host.len()..].into()))
            }
            ("file", _) => {
                Err("a file: address needs three slashes, as in file:///srv/lake".into())
            }
            (_, Some(authority))
                if authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) =>
            {
                Err("an address cannot hold a password; leave it out".into())
            }
            ("hdfs" | "webhdfs" | "swebhdfs", _) => {
                Ok(Self::Hdfs(format!("{scheme}://{}", rest.strip_prefix("//").unwrap_or(rest))))
            }
            _ => Err(format!(
                "{scheme}: is not supported; give a local or mounted folder, or one on HDFS"
            )),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Hdfs(url) => url.fmt(f),
        }
    }
}

fn location<'de, D: Deserializer<'de>>(input: D) -> Result<Location, D::Error> {
    String::deserialize(input)?.parse().map_err(de::Error::custom)
}

fn locations<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Location>, D::Error> {
    value::one_or_many(input)?.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_local_folder_is_the_same_folder() {
        for text in ["/a/b", "file:/a/b", "FILE:///a/b/", "file://localhost/a/b", "b", "./b/"] {
            let pipeline = Pipeline::from_flags(text, &["s".into()], Path::new("/a")).unwrap();
            assert_eq!(pipeline.output.to_string(), "/a/b", "{text}");
        }
    }

    #[test]
    fn an_address_that_cannot_be_used_says_why() {
        for (text, why) in [
            ("", "empty"),
            ("file://srv/lake", "three slashes"),
            ("s3://bucket/lake", "s3: is not supported"),
            ("hdfs://me:secret@namenode/lake", "password"),
        ] {
            let said = text.parse::<Location>().unwrap_err();
            assert!(said.contains(why) && !said.contains("secret"), "{said}");
        }
    }

    #[test]
    fn an_hdfs_address_keeps_its_hosts_and_has_a_path() {
        let location: Location = "HDFS://me@a:9870,b:9870/Lake/x".parse().unwrap();
        assert_eq!(location, Location::Hdfs("hdfs://me@a:9870,b:9870/Lake/x".into()));
        assert_eq!(location.path(), Path::new("/Lake/x"));
    }
}
