//! Keeps a forward jump of the catalog's clock from ending a grace or a quarantine early.

use std::borrow::Cow;

use super::Selection;
use crate::catalog::{self, Catalog};
use crate::config::Config;

impl Selection<'_> {
    /// The config to judge by: each grace and quarantine is longer by the time that the clock has
    /// skipped within it. So no kind of garbage needs to know about jumps.
    pub(super) fn config_after_clock_jumps(
        &self,
        catalog: &mut Catalog,
    ) -> catalog::Result<Cow<'_, Config>> {
        let jumps = catalog.clock_jumps()?;
        Ok(match jumps.latest() {
            Some(_) => Cow::Owned(self.config.allowing_for(jumps)),
            None => Cow::Borrowed(&self.config),
        })
    }

    /// The same targets, under another config.
    pub(super) fn under<'b>(&self, config: &'b Config) -> Selection<'b> {
        Selection {
            config: Cow::Borrowed(config),
            names: self.names.clone(),
            is_only: self.is_only,
        }
    }
}
