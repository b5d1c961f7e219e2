//! All sections of the config together, and the checks that span several of them.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::catalog::CatalogConfig;
use super::error::Invalid;
use super::quarantine::QuarantineConfig;
use super::retention::RetentionConfig;
use super::{checkpoints, cluster, flink, http, leases, s3, schedule};
use crate::storage::ObjectAccess;

/// The name of the built-in tables as a target.
pub(crate) const CATALOG_TARGET: &str = "catalog";
/// The names of the targets that need no entry.
pub(crate) const BUILT_IN_TARGETS: [&str; 2] = [CATALOG_TARGET, "leases"];

/// Everything that an operator can set. Every section is optional.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sections {
    /// Where the catalog is, and which tables are swept.
    pub catalog: CatalogConfig,
    /// Which dataset versions stay.
    pub(crate) retention: RetentionConfig,
    /// The Flink pipelines.
    pub(crate) flink: Vec<flink::Pipeline>,
    /// The folders of Flink's checkpoints.
    pub(crate) checkpoints: Vec<checkpoints::CheckpointRoot>,
    /// How S3 is reached.
    pub(super) s3: s3::S3Config,
    /// What every address on an object store needs in order to be opened.
    #[serde(skip)]
    pub(crate) object_access: Arc<ObjectAccess>,
    /// Where files are leased, and for how long.
    pub leases: leases::LeasesConfig,
    /// How long what was removed can be brought back.
    pub(crate) quarantine: QuarantineConfig,
    /// When the service sweeps.
    pub(crate) schedule: schedule::Schedule,
    /// The election, if there are several replicas.
    pub(crate) cluster: Option<cluster::ClusterConfig>,
    /// Where the service listens.
    pub(crate) http: http::HttpConfig,
}

impl Sections {
    /// Checks every section, and makes relative paths start at `base`.
    pub(super) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        self.catalog.validate(base)?;
        self.retention.validate(!self.catalog.tables.is_empty())?;
        self.flink.iter_mut().try_for_each(|pipeline| pipeline.validate(base))?;
        checkpoints::validate(&mut self.checkpoints, base)?;
        self.object_access = Arc::new(ObjectAccess::new(self.s3.settings(base)?));
        self.share_object_access();
        self.leases.validate(base)?;
        self.cluster.iter_mut().try_for_each(|cluster| cluster.validate(base))?;
        self.validate_names()
    }

    pub(super) fn share_object_access(&mut self) {
        let pipelines = self.flink.iter_mut().map(|entry| (&mut entry.output, &mut entry.state));
        let roots = self.checkpoints.iter_mut().map(|entry| (&mut entry.root, &mut entry.state));
        for (folder, state) in pipelines.chain(roots) {
            state
                .iter_mut()
                .chain([folder])
                .for_each(|address| address.set_access(&self.object_access));
        }
    }

    /// A `name` key must tell its target from every other, or `--only` would select both.
    fn validate_names(&self) -> Result<(), Invalid> {
        let mut taken = Vec::from(BUILT_IN_TARGETS);
        taken.extend(self.catalog.tables.iter().map(|table| table.name.as_str()));
        let of_roots = self.checkpoints.iter().filter_map(|entry| entry.name.as_deref());
        for name in
            self.flink.iter().filter_map(|pipeline| pipeline.name.as_deref()).chain(of_roots)
        {
            let key = format!("name = {name:?}");
            if !is_printable_name(name) {
                return Err(Invalid::new(key, "write a name of printable characters"));
            } else if taken.contains(&name) {
                return Err(Invalid::new(key, "another target has this name; choose another"));
            } else if self.flink.iter().any(|glob| glob.could_name_match(name)) {
                return Err(Invalid::new(
                    key,
                    "a glob's match could get this name; choose another",
                ));
            }
            taken.push(name);
        }
        Ok(())
    }
}

pub(crate) fn is_printable_name(name: &str) -> bool {
    !name.trim().is_empty() && !name.contains(char::is_control)
}
