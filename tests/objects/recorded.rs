//! What Flink 1.20 left on MinIO through its Hadoop plugin, with the answers of Flink's own
//! deserializers. A case has every object and upload, and the bytes of the state.

use std::collections::BTreeSet;
use std::process::Command;

use chrono::DateTime;
use serde_json::Value;

use crate::mock::{Object, Upload};
use crate::site::{NOW, OUTPUT, Site};
use crate::support::Ran;

pub struct Case(Value);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl Case {
    /// Each second of the recording becomes a day, and it ends two days ago.
    pub fn load(name: &str, site: &Site) -> Self {
        let path = format!("{}/tests/objects/cases/{name}.json.gz", env!("CARGO_MANIFEST_DIR"));
        let case = Ran::of(Command::new("gzip").args(["-dc", &path])).exits(0).json();
        let millis =
            |time: &Value| DateTime::parse_from_rfc3339(text(time)).unwrap().timestamp_millis();
        let written = items(&case["objects"])
            .chain(items(&case["uploads"]).flat_map(|upload| items(&upload["parts"])));
        let begun = items(&case["uploads"]).map(|upload| &upload["initiated"]);
        let end =
            written.map(|item| &item["last_modified"]).chain(begun).map(millis).max().unwrap();
        let stretched = |time: &Value| NOW - (end - millis(time) + 2000) * 86_400;

        for object in items(&case["objects"]) {
            let hex = text(&object["hex"]);
            let body = (0..hex.len())
                .step_by(2)
                .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
                .collect();
            let stored = Object { body, modified: stretched(&object["last_modified"]) };
            site.mock.bucket(text(&object["bucket"]), |bucket| {
                bucket.objects.insert(text(&object["key"]).into(), stored)
            });
        }
        for upload in items(&case["uploads"]) {
            let parts = items(&upload["parts"])
                .map(|part| (part["size"].as_u64().unwrap(), stretched(&part["last_modified"])));
            let stored =
                Upload { initiated: Some(stretched(&upload["initiated"])), parts: parts.collect() };
            let name = (text(&upload["key"]).into(), text(&upload["upload_id"]).into());
            site.mock.bucket(text(&upload["bucket"]), |bucket| bucket.uploads.insert(name, stored));
        }
        site.put("state", "savepoints/", b"", 0);
        site.mock.set_page_size(7);
        Self(case)
    }

    pub fn answer(&self, lists: &[&str]) -> BTreeSet<String> {
        lists.iter().flat_map(|list| items(&self.0[list])).map(|item| text(item).into()).collect()
    }
}

#[test]
fn discover_prints_a_config_that_sweeps_exactly_the_orphans() {
    for name in ["big-parts", "filesink-inline", "legacy-entropy"] {
        let site = Site::new();
        let case = Case::load(name, &site);
        let found =
            site.run(&["discover", "s3://state/checkpoints", "s3a://state/savepoints"]).exits(0);
        assert_eq!(found.stdout.matches("[[flink]]").count(), 1, "{}", found.stdout);
        site.lake.configure(&found.stdout);
        assert_eq!(
            site.sweep_and_purge(),
            case.answer(&["sweep_uploads", "sweep_tails"]),
            "{name}"
        );
    }
}

fn exactly_the_orphans_go(name: &str) {
    let site = Site::new();
    let case = Case::load(name, &site);
    let pipeline = format!(
        "[[flink]]\noutput = '{OUTPUT}'\nstate = ['s3://state/checkpoints', 's3a://state/savepoints']"
    );
    site.lake.configure(&pipeline);
    let orphans = case.answer(&["sweep_uploads", "sweep_tails"]);
    assert_eq!(site.run(&["--json", "plan"]).exits(0).count("quarantined"), orphans.len() as u64);
    assert_eq!(site.mark_lists(), [""; 0], "a plan wrote marks");
    assert_eq!(site.sweep_and_purge(), orphans);

    site.lake.configure(&format!("{pipeline}\nstopped = true"));
    assert_eq!(
        site.sweep_and_purge(),
        case.answer(&["sweep_uploads_once_stopped", "sweep_tails_once_stopped"])
    );
    assert_eq!(site.mark_lists(), [""; 0]);
}

#[test]
fn a_file_sink_with_its_state_inline() {
    exactly_the_orphans_go("filesink-inline");
}

#[test]
fn uploads_with_parts_that_no_snapshot_lists() {
    exactly_the_orphans_go("big-parts");
}

#[test]
fn the_legacy_sink_with_reused_keys_and_entropy_in_its_state() {
    exactly_the_orphans_go("legacy-entropy");
}
