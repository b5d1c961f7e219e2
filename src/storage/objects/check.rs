//! Tries the permissions that a sweep needs, and looks for bucket settings that work against it.

use std::io::{self, ErrorKind};

use serde::Deserialize;
use ureq::http::Method;
use uuid::Uuid;

use super::client::Request;
use super::error::{ObjectError, Permission};
use super::prefix::Prefix;
use super::uploads::{Upload, UploadName};
use crate::storage::batch::QUARANTINE_FOLDER;
use crate::storage::object_address::Provider;

/// Fails with every permission that is missing. It writes and deletes one empty object in the
/// quarantine. The other requests are for a key and an upload that do not exist.
pub(super) fn permissions(prefix: &Prefix) -> io::Result<()> {
    let (client, id) = (&prefix.client, Uuid::new_v4().to_string());
    let (own, absent) = (
        format!("{}{QUARANTINE_FOLDER}/check", prefix.text),
        format!("{}{QUARANTINE_FOLDER}-check-{id}", prefix.text),
    );
    let mut results = vec![
        client.put(&own, b""),
        client.get(&own, 0..u64::MAX).map(drop),
        client.delete(&own),
        client.delete(&absent),
    ];
    if client.provider == Provider::S3 {
        let name = UploadName { target: &absent, id: id.as_str().into() };
        let upload =
            Upload { key: absent.clone(), upload_id: id.clone(), initiated: String::new() };
        results.extend([
            client.find_upload(&name).map(drop),
            client.stat_upload(&upload).map(drop),
            client.abort(&name),
        ]);
    }
    let mut missing = Vec::new();
    for error in results.into_iter().filter_map(Result::err) {
        match error.refusal() {
            Some(refusal) if refusal.is_denied() => {
                missing.push(refusal.access.permission(client.provider))
            }
            // Servers differ in how they turn down a made-up upload id.
            Some(refusal)
                if refusal.is_not_found()
                    || matches!(refusal.access, Permission::ListParts | Permission::Abort) => {}
            _ => return Err(error.into()),
        }
    }
    missing.dedup();
    match missing.is_empty() {
        true => Ok(()),
        false => Err(io::Error::new(
            ErrorKind::PermissionDenied,
            format!("access is denied; grant {}", missing.join(", ")),
        )),
    }
}

/// What the bucket's lifecycle rules and versioning mean for the files below a prefix.
pub(super) fn warnings(prefix: &Prefix) -> Vec<String> {
    if prefix.client.provider != Provider::S3 {
        return Vec::new();
    }
    let setting = |access, name| Request::new(access, Method::GET, "").with(name, "");
    let mut warnings =
        match prefix.client.ask::<Lifecycle>(&setting(Permission::ReadLifecycle, "lifecycle")) {
            Ok(lifecycle) => {
                lifecycle.rule.iter().filter_map(|rule| rule.warning(&prefix.text)).collect()
            }
            Err(ObjectError::Refused(refusal)) if refusal.is_not_found() => Vec::new(),
            Err(error) => vec![format!("its lifecycle rules were not checked: {error}")],
        };
    let versioning =
        prefix.client.ask::<Versioning>(&setting(Permission::ReadVersioning, "versioning"));
    if versioning.is_ok_and(|versioning| versioning.status == "Enabled") {
        warnings.push("the bucket is versioned, so a purge frees no space until a lifecycle rule expires noncurrent versions".into());
    }
    warnings
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Versioning {
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Lifecycle {
    rule: Vec<LifecycleRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LifecycleRule {
    #[serde(rename = "ID")]
    id: String,
    status: String,
    /// A rule has its prefix in one of three places: here, in its filter, or in that filter's `And`.
    prefix: String,
    filter: LifecycleFilter,
    abort_incomplete_multipart_upload: Option<LifecycleDays>,
    expiration: Option<LifecycleDays>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LifecycleFilter {
    prefix: String,
    and: Option<Box<LifecycleFilter>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LifecycleDays {
    #[serde(alias = "DaysAfterInitiation")]
    days: Option<u32>,
}

impl LifecycleRule {
    fn warning(&self, folder: &str) -> Option<String> {
        let in_and = self.filter.and.as_ref().map_or("", |and| &and.prefix);
        let prefix = [&self.prefix, &self.filter.prefix, in_and].concat();
        if self.status != "Enabled" || !(prefix.starts_with(folder) || folder.starts_with(&prefix))
        {
            return None;
        }
        let days = |action: &Option<LifecycleDays>| action.as_ref()?.days;
        let aborts =
            days(&self.abort_incomplete_multipart_upload).map(|days| ("aborts uploads", days));
        let (what, days) =
            aborts.or(days(&self.expiration).map(|days| ("deletes objects", days)))?;
        Some(format!(
            "the lifecycle rule {:?} {what} here after {days} days, even those that a snapshot needs, \
             so an older snapshot may not restore",
            self.id
        ))
    }
}
