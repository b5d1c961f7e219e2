//! The keys that `[[flink]]` and `[[checkpoints]]` share.

use std::path::Path;
use std::time::Duration;

use serde::{Deserializer, de};

use super::rest::RestEndpoint;
use crate::config::error::Invalid;
use crate::config::value;
use crate::storage::Address;

pub(crate) const DEFAULT_MIN_AGE: Duration = Duration::from_secs(24 * 3600);

pub(in crate::config) fn default_min_age() -> Duration {
    DEFAULT_MIN_AGE
}

/// Checks the keys that tell which jobs there are.
pub(in crate::config) fn validate_job_keys(
    section: &str,
    state: &mut [Address],
    retired: &mut [String],
    rest: &mut [RestEndpoint],
    base: &Path,
) -> Result<(), Invalid> {
    state.iter_mut().for_each(|address| address.make_absolute(base));
    rest.iter_mut().try_for_each(|endpoint| endpoint.validate(base))?;
    for job in retired {
        *job = job.trim().into();
        if job.is_empty() {
            return Err(Invalid::new(
                format!("{section}.retired"),
                "an entry is empty; give a job's id",
            ));
        } else if let Ok(id) = uuid::Uuid::try_parse(job) {
            *job = id.simple().to_string();
        }
    }
    Ok(())
}

pub(in crate::config) fn addresses<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<Address>, D::Error> {
    value::one_or_many(input)?.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
}
