//! Bytes that Flink itself wrote. `README.md` says how they were made.

use std::fs;

use serde_json::Value;

use crate::site::{Site, data};

fn recorded(case: &str) -> (Site, Value) {
    let site = Site::new();
    site.unpack(&format!("corpus/{case}.tar.gz"), ".");
    for folder in ["checkpoints", "savepoints"].into_iter().filter(|folder| site.has(folder)) {
        fs::rename(site.path(folder), site.path("state").join(folder)).unwrap();
    }
    let answers = fs::read(data(&format!("corpus/{case}.json"))).unwrap();
    (site, serde_json::from_slice(&answers).unwrap())
}

fn listed<'a>(answers: &'a Value, key: &str) -> Vec<&'a str> {
    answers[key].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect()
}

fn sweeps_exactly_the_orphans(case: &str) {
    let (site, answers) = recorded(case);
    site.sweeps(&listed(&answers, "sweep"));
    site.set("stopped = true");
    site.sweeps(&listed(&answers, "sweep_once_stopped"));
    assert_eq!(site.in_place(), crate::site::paths(&listed(&answers, "keep")));
}

macro_rules! cases {
    ($check:ident: $($name:ident = $case:literal,)*) => {
        mod $check {
            $(#[test]
            fn $name() {
                super::$check($case);
            })*
        }
    };
}

cases! { sweeps_exactly_the_orphans:
    with_inline_state = "filesink-inline",
    with_compressed_state = "filesink-snappy",
    of_the_legacy_sink = "legacy-statefiles",
    with_compaction = "v2-compact-unaligned",
    with_merged_state_files = "v2-filemerging",
    with_uuids_cut_by_channel_buffers = "v2-unaligned-split",
}

#[test]
fn another_jobs_state_sweeps_nothing() {
    let (site, _) = recorded("filesink-inline");
    site.unpack("corpus/filesink-snappy.tar.gz", "other");
    site.configure("[[flink]]\noutput = 'out'\nstate = ['other/checkpoints']");
    site.sweeps(&[]).says("no_job_writes_here");
}

fn reads_every_kind_of_handle(release: &str) {
    let site = Site::new();
    site.unpack(&format!("handles/{release}.tar.gz"), ".");
    site.configure("[[flink]]\noutput = 'out'\nstate = ['checkpoints']\nstopped = true");
    let files = site.in_place();
    files.iter().for_each(|file| site.date(file, 30 * crate::site::DAY));
    let names = files.iter().map(|file| file.to_str().unwrap());
    let (keyed, needed): (Vec<_>, Vec<_>) = names.partition(|name| name.contains("/.keyed-"));
    assert!(keyed.len() > 20 && needed.len() > 20);
    site.sweeps(&keyed);
}

cases! { reads_every_kind_of_handle:
    of_flink_1_11 = "1.11.4",
    of_flink_1_12 = "1.12.5",
    of_flink_1_13 = "1.13.6",
    of_flink_1_14 = "1.14.6",
    of_flink_1_15 = "1.15.4",
    of_flink_1_16 = "1.16.3",
    of_flink_1_18 = "1.18.1",
    of_flink_1_20 = "1.20.5",
    of_flink_2_0 = "2.0.0",
    of_flink_2_3 = "2.3.0",
}
