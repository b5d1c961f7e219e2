//! Hashes the settings that affect a sweep.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::catalog::CatalogConfig;
use super::sections::Sections;

/// A short text that is the same for two configs if they have the same targets and rules. Comments,
/// formatting, the values of secrets, and the settings of the database connection and of the service
/// are ignored.
///
/// It may change between releases. The service then overlooks earlier sweeps from a shell, and sweeps
/// once more.
pub(super) fn of(sections: &Sections) -> String {
    let tables = sections.catalog.tables.clone();
    let rules = Sections {
        catalog: CatalogConfig { tables, ..CatalogConfig::default() },
        schedule: Default::default(),
        cluster: None,
        http: Default::default(),
        ..sections.clone()
    };
    // The `Debug` text covers every setting, including any that is added later, and shows no secret.
    let mut hasher = DefaultHasher::new();
    format!("{rules:?}").hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn fingerprint(text: &str) -> String {
        Config::parse(text, "/etc/lakesweep.toml".as_ref()).unwrap().fingerprint().into()
    }

    #[test]
    fn only_targets_and_rules_change_the_fingerprint() {
        let base = fingerprint("retention.grace = '2h'\nleases.token = 'a'");
        let alike = "# Two hours.\nretention.grace = '120 min'\nleases.token = 'b'\n\
                     schedule.every = '1h'\ncatalog.database = 'other.db'";
        assert_eq!(fingerprint(alike), base);
        assert_ne!(fingerprint("retention.grace = '3h'\nleases.token = 'a'"), base);
        assert_ne!(
            fingerprint("retention.grace = '2h'\nleases = { token = 'a', roots = 'x' }"),
            base
        );
    }

    #[test]
    fn either_kind_of_target_from_flags_changes_the_fingerprint() {
        let base = "/srv".as_ref();
        let plain = Config::without_file(base).unwrap();
        let (mut with_output, mut with_root) = (plain.clone(), plain.clone());
        let pipeline = toml::from_str("output = 'out'\nstate = 'state'").unwrap();
        with_output.add_pipeline(pipeline, base).unwrap();
        with_root.add_checkpoints(toml::from_str("root = 'state'").unwrap(), base).unwrap();
        assert_ne!(with_output.fingerprint(), plain.fingerprint());
        assert_ne!(with_root.fingerprint(), plain.fingerprint());
    }
}
