//! What `check` says of many pipelines.

use std::fs;
use std::time::SystemTime;

use crate::fleet::GLOB;
use crate::site::{DAY, JOB_A, JOB_B, NOW, Site};

/// The age of something that is made now by the machine's clock, which is the one that `check` reads.
fn just_now() -> i64 {
    NOW - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn warnings(site: &Site) -> Vec<String> {
    let ran = site.run(&["check"]).exits(0);
    ran.stdout.lines().filter(|line| line.starts_with("warn  ")).map(String::from).collect()
}

#[test]
fn each_line_is_printed_once_and_those_that_need_attention_are_marked() {
    let site = Site::fleet();
    site.pipeline_of("healthy", JOB_B, just_now());
    site.pipeline_of("stalled", JOB_A, just_now() + 60 * DAY);
    site.temporary("lake/unseen/p", 30 * DAY);
    site.configure(&format!("{GLOB}[[flink]]\noutput = 'out'\nstate = 'state'"));

    let ran = site.run(&["check"]).exits(0);
    assert_eq!(ran.stdout.matches("Flink state").count(), 1, "{}", ran.stdout);
    let warned = warnings(&site);
    assert_eq!(warned.len(), 2, "{warned:?}");
    assert!(warned[0].contains("lake/stalled: ") && warned[0].contains("stalled since"));
    assert!(warned[1].contains("lake/unseen: nothing will be swept yet"));

    let json = site.json(&["check"]);
    let checks = json["checks"].as_array().unwrap();
    assert!(json["ok"] == true && checks.iter().all(|check| check["ok"] == true));
    assert_eq!(checks.iter().filter(|check| check["warning"] == true).count(), 2);
}

#[test]
fn a_retired_value_that_matches_no_job_is_a_warning() {
    let site = Site::fleet();
    site.pipeline_of("a", JOB_A, just_now());
    fs::create_dir(site.path("lake/empty")).unwrap();
    for entry in [GLOB, "[[checkpoints]]\nroot = 'state'\n"] {
        site.configure(&format!("{entry}retired = ['{JOB_A}', '{JOB_A}/chk-1', '{JOB_B}', 'a']"));
        let warned = warnings(&site);
        assert_eq!(warned.len(), 2, "{warned:?}");
        assert!(warned[0].contains(&format!("retired \"{JOB_B}\": it matches no job")));
        assert!(warned[1].contains("retired \"a\""));
    }
}
