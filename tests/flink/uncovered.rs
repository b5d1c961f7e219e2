//! A quarantine whose target has left the config.

use crate::fleet::GLOB;
use crate::site::{DAY, NOW, Site};

const WARNING: &str = "no target covers the quarantine";

fn entry(output: &str) -> String {
    format!("[[flink]]\noutput = '{output}'\nstate = 'state'\n")
}

#[test]
fn one_above_or_below_a_target_is_reported_and_waits_for_its_entry() {
    for old in ["lake", "lake/a/p"] {
        let site = Site::fleet();
        let pipeline = site.pipeline("a");
        site.configure(&entry(old));
        assert_eq!(site.run(&["--json", "sweep"]).exits(0).count("quarantined"), 1);

        site.configure(GLOB);
        site.set_clock(NOW + 8 * DAY);
        let quarantine = site.path(old).join(".lakesweep");
        for command in ["plan", "sweep", "check"] {
            site.run(&[command]).exits(0).says(&format!("{WARNING} {},", quarantine.display()));
        }
        assert_eq!(site.below(&quarantine).len(), 1);

        site.configure(&format!("{GLOB}{}", entry(old)));
        assert!(!site.run(&["plan", "--only", "lake/a"]).exits(0).stdout.contains(WARNING));
        assert_eq!(site.run(&["--json", "sweep"]).exits(0).count("purged"), 1);
        site.assert_swept(&[&pipeline]);
    }
}

#[test]
fn it_is_reported_once_for_many_targets_and_undo_empties_it() {
    let site = Site::fleet();
    let pipelines = ["a", "b", "c", "d"].map(|name| site.pipeline(name));
    site.configure(&entry("lake"));
    site.run(&["sweep"]).exits(0);
    site.configure(GLOB);
    for command in ["plan", "check"] {
        let ran = site.run(&[command]).exits(0).says("`lakesweep undo RUN --flink-output");
        assert_eq!(ran.stdout.matches(WARNING).count(), 1, "{}", ran.stdout);
    }

    site.run(&["undo", "1", "--flink-output", "lake"]).exits(0);
    site.assert_untouched(&pipelines.each_ref());
    assert!(!site.run(&["sweep"]).exits(0).stdout.contains(WARNING));
    site.assert_swept(&pipelines.each_ref());
}
