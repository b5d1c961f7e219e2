//! Things that happen between a verdict and its move.

use std::fs;
use std::sync::Once;

use lakesweep::report::{Outcome, PassKind, Report, Status};
use lakesweep::sweep::{Control, Progress};

use crate::site::{DAY, NOW, Site, paths};
use crate::tracer::{Call, Traced};

/// Sweeps, with `event` after the verdicts and before the first move: that is the first time that
/// the run reports progress in files of which it knows the total.
fn sweep_after(site: &Site, event: impl Fn() + Sync) -> Report {
    let once = Once::new();
    let progress = &|at: Progress<'_>| {
        if at.total.is_some() {
            once.call_once(&event);
        }
    };
    site.sweep_with(Control { progress, ..Control::default() })
}

fn with_orphans(count: usize) -> Site {
    let site = Site::live();
    for n in 0..count {
        site.temporary(&format!("out/p{}", n % 40), 30 * DAY);
    }
    site
}

#[test]
fn each_file_is_checked_again_and_counted_as_what_happened_to_it() {
    let site = Site::live();
    let [written, removed, orphan] = [(); 3].map(|()| site.orphan());
    let report = sweep_after(&site, || {
        site.write(&written, b"more records", 30 * DAY);
        fs::remove_file(site.path(&removed)).unwrap();
    });
    assert_eq!(site.quarantined(), paths(&[&orphan]));
    let outcomes = [Outcome::Quarantined, Outcome::AlreadyGone, Outcome::Held, Outcome::Failed];
    assert_eq!(outcomes.map(|outcome| report.total(PassKind::Flink, outcome).count), [1, 1, 2, 0]);
}

#[test]
fn a_folder_swapped_for_a_link_leads_no_move_out_of_the_root() {
    let site = Site::live();
    let orphan = site.orphan();
    sweep_after(&site, || {
        fs::rename(site.path("out/p"), site.path("outside")).unwrap();
        std::os::unix::fs::symlink("../outside", site.path("out/p")).unwrap();
    });
    assert!(site.has(orphan.replace("out/p", "outside")));
}

#[test]
fn a_fenced_run_stops_after_its_current_batch() {
    let site = with_orphans(1200);
    let report = sweep_after(&site, || site.sql().run("UPDATE lakesweep_state SET last_run = 2"));
    assert_eq!(report.status, Status::Interrupted);
    assert_eq!(site.quarantined().len(), 512);
    assert_eq!(report.total(PassKind::Flink, Outcome::Quarantined).count, 512);
}

#[test]
fn a_read_only_root_fails_with_one_message_and_the_next_run_completes() {
    let site = with_orphans(100);
    let ran = site.run_with_mode("out", 0o555, &["--json", "sweep"]).exits(1);
    assert_eq!([ran.count("failed"), ran.count("quarantined")], [100, 0]);
    assert_eq!(ran.json()["passes"].to_string().matches("cannot quarantine").count(), 1);
    site.run_with_mode("out", 0o555, &["plan"]).exits(0).says("would quarantine 100 files");
    site.run_with_mode("out", 0o555, &["check"]).exits(1).says("cannot write here");
    assert_eq!(site.run(&["--json", "sweep"]).exits(0).count("quarantined"), 100);
}

#[test]
fn one_read_only_folder_does_not_stop_the_others() {
    let ran = with_orphans(40).run_with_mode("out/p0", 0o555, &["--json", "sweep"]).exits(1);
    assert_eq!([ran.count("failed"), ran.count("quarantined")], [1, 39]);
}

/// Kills a command with SIGKILL just before its change number `step` to the output. Returns whether
/// it got that far. The orphans must be few and in one folder, so that the main thread moves them.
fn kill_before(site: &Site, args: &[&str], step: usize) -> bool {
    let out = site.path("out").canonicalize().unwrap();
    let is_change = |call: &Call| {
        ["mkdir", "rename", "unlink"].contains(&call.name) && call.on.starts_with(&out)
    };
    Traced::start(&mut site.command(args)).filter(is_change).nth(step).is_some()
}

#[test]
fn kill_9_at_any_step_of_a_sweep_an_undo_or_a_purge_loses_nothing_and_the_next_run_finishes() {
    const ORPHANS: usize = 3;
    // A sweep makes three folders and an undo or a purge removes two, besides the files.
    for step in 0..ORPHANS + 3 {
        let site = Site::live();
        (0..ORPHANS).for_each(|_| drop(site.orphan()));
        let all = site.in_place();

        assert!(kill_before(&site, &["sweep"], step));
        assert_eq!(site.quarantined().len(), step.saturating_sub(3));
        assert_eq!(&site.in_place() | &site.quarantined(), all);
        site.run(&["undo", "last"]);
        assert_eq!(site.in_place(), all);

        site.run(&["sweep"]).exits(0);
        assert_eq!(kill_before(&site, &["undo", "last"], step), step < ORPHANS + 2);
        assert_eq!(site.quarantined().len(), ORPHANS.saturating_sub(step));
        assert_eq!(&site.in_place() | &site.quarantined(), all);
        site.run(&["sweep"]).exits(0);
        assert_eq!(site.quarantined().len(), ORPHANS);

        site.set_clock(NOW + 7 * DAY);
        assert!(kill_before(&site, &["sweep"], step) || step >= ORPHANS);
        site.run(&["sweep"]).exits(0);
        assert_eq!(site.in_place().len(), 1);
        assert_eq!(fs::read_dir(site.path("out/.lakesweep")).unwrap().count(), 0);
    }
}
