//! Where a folder is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use super::object_access::ObjectAccess;
use super::object_address::{ObjectAddress, ObjectAddressError, Provider};

/// A folder, as Flink's own config would name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Address {
    /// On a local or mounted file system.
    Local(PathBuf),
    /// On HDFS: `SCHEME://AUTHORITY/PATH`, with the scheme in lower case.
    Hdfs(String),
    /// On S3, GCS or Azure.
    Objects(Box<ObjectAddress>),
}

/// Why some text is no address. It never repeats the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("the path is empty; name a folder")]
    Empty,
    #[error("a file: address needs three slashes, as in file:///srv/lake")]
    FileWithHost,
    #[error("an address cannot hold a password; leave it out")]
    Password,
    #[error(
        "{0}: is not supported; give a local or mounted folder, or one on HDFS, S3, GCS or Azure"
    )]
    UnknownScheme(String),
    #[error(transparent)]
    Objects(#[from] ObjectAddressError),
}

impl Address {
    /// The folder's path on its own file system. On an object store, that starts with the bucket.
    pub fn path(&self) -> &Path {
        match self {
            Self::Local(path) => path,
            Self::Objects(objects) => objects.path(),
            Self::Hdfs(url) => {
                let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
                Path::new(after_scheme.find('/').map_or("/", |slash| &after_scheme[slash..]))
            }
        }
    }

    /// The whole address of something at a relative path, for people.
    pub fn full_path(&self, relative: &Path) -> PathBuf {
        let address = PathBuf::from(self.to_string());
        if relative == "" { address } else { address.join(relative) }
    }

    /// The folder at a relative path below this one.
    pub fn join(&self, relative: &Path) -> Self {
        self.with_path(&self.path().join(relative))
    }

    /// The folder that holds this one.
    pub fn parent(&self) -> Option<Self> {
        let is_above_buckets = |parent: &Path| self.provider().is_some() && parent == "/";
        self.path()
            .parent()
            .filter(|parent| !is_above_buckets(parent))
            .map(|parent| self.with_path(parent))
    }

    /// The same folder, with the links in a local path resolved, and one scheme for each object store.
    pub fn resolved(&self) -> Self {
        match self {
            Self::Local(path) => Self::Local(resolve(path)),
            Self::Objects(objects) => Self::Objects(objects.with_usual_scheme().into()),
            Self::Hdfs(_) => self.clone(),
        }
    }

    /// Another folder of the same file system.
    fn with_path(&self, path: &Path) -> Self {
        match self {
            Self::Local(_) => Self::Local(path.into()),
            Self::Objects(objects) => Self::Objects(objects.with_path(path).into()),
            Self::Hdfs(url) => {
                let server = url.strip_suffix(&*self.path().to_string_lossy()).unwrap_or(url);
                Self::Hdfs(format!("{server}{}", path.display()))
            }
        }
    }

    /// Makes a relative local path start at `base`.
    pub fn make_absolute(&mut self, base: &Path) {
        if let Self::Local(path) = self {
            *path = base.join(&path).components().collect();
        }
    }

    /// Says how the folder is reached, if it is on an object store.
    pub fn set_access(&mut self, access: &Arc<ObjectAccess>) {
        if let Self::Objects(objects) = self {
            objects.access = Arc::clone(access);
        }
    }

    /// The provider of its object store, if it is on one.
    pub fn provider(&self) -> Option<Provider> {
        if let Self::Objects(objects) = self { Some(objects.provider) } else { None }
    }

    /// A path that is the same for every spelling of a folder, to find folders that overlap.
    ///
    /// One HDFS cluster can have many addresses, so all of HDFS counts as one file system. At
    /// worst, a file then needs the consent of one more target.
    pub fn canonical(&self) -> PathBuf {
        match self {
            Self::Local(path) => resolve(path),
            Self::Objects(objects) => objects.canonical(),
            Self::Hdfs(_) => Path::new("hdfs:").iter().chain(self.path().iter().skip(1)).collect(),
        }
    }
}

/// An absolute path with its links and `..` resolved, as far as it exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve_from = |existing: &Path| {
        let (real, rest) = (existing.canonicalize().ok()?, path.strip_prefix(existing).ok()?);
        Some(real.iter().chain(rest).collect())
    };
    path.ancestors().find_map(resolve_from).unwrap_or(path.clone())
}

/// Makes a path absolute, and resolves the links and `..` in its folder. If the last part is a link,
/// it is not followed.
pub(crate) fn resolve_folder(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if !path.to_string_lossy().ends_with('/') => {
            resolve(folder).join(name)
        }
        _ => path,
    }
}

impl FromStr for Address {
    type Err = AddressError;

    /// Like Flink, this takes a `%` in a URI literally.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let uri = text.split_once(':').filter(|(s, rest)| is_scheme(s) && rest.starts_with('/'));
        let Some((scheme, rest)) = uri else {
            return match text.trim() {
                "" => Err(AddressError::Empty),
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
            ("file", _) => Err(AddressError::FileWithHost),
            (_, Some(authority)) if has_password(authority) => Err(AddressError::Password),
            ("hdfs" | "webhdfs" | "swebhdfs", _) => {
                Ok(Self::Hdfs(format!("{scheme}://{}", rest.strip_prefix("//").unwrap_or(rest))))
            }
            _ => match Provider::of_scheme(&scheme) {
                Some(provider) => {
                    Ok(Self::Objects(ObjectAddress::parse(provider, &scheme, rest)?.into()))
                }
                None => Err(AddressError::UnknownScheme(scheme)),
            },
        }
    }
}

fn has_password(authority: &str) -> bool {
    authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Hdfs(url) => url.fmt(f),
            Self::Objects(objects) => objects.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_local_folder_is_the_same_folder() {
        for text in ["/a/b", "file:/a/b", "FILE:///a/b/", "file://localhost/a/b", "b", "./b/"] {
            let mut address: Address = text.parse().unwrap();
            address.make_absolute(Path::new("/a"));
            assert_eq!(address.to_string(), "/a/b", "{text}");
        }
    }

    #[test]
    fn an_address_that_cannot_be_used_says_why() {
        for (text, why) in [
            ("", "empty"),
            ("file://srv/lake", "three slashes"),
            ("ftp://host/lake", "ftp: is not supported"),
            ("hdfs://me:secret@namenode/lake", "password"),
        ] {
            let said = text.parse::<Address>().unwrap_err().to_string();
            assert!(said.contains(why) && !said.contains("secret"), "{said}");
        }
    }

    #[test]
    fn an_hdfs_address_keeps_its_hosts_and_has_a_path() {
        let address: Address = "HDFS://me@a:9870,b:9870/Lake/x".parse().unwrap();
        assert_eq!(address, Address::Hdfs("hdfs://me@a:9870,b:9870/Lake/x".into()));
        assert_eq!(address.path(), Path::new("/Lake/x"));
    }
}
