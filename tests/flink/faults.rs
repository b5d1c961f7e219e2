//! Things that happen between a verdict and its move.

use std::fs;
use std::process::Stdio;

use lakesweep::report::{Outcome, PassKind, Report, Status};
use lakesweep::sweep::{Control, Progress};

use crate::site::{DAY, NOW, Site, paths};

/// Sweeps, with `event` after the verdicts and before the first move.
fn sweep_after(site: &Site, event: impl Fn() + Sync) -> Report {
    let progress = &|at: Progress<'_>| {
        if (at.stage, at.done) == ("quarantining files", 0) {
            event();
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
    assert_eq!(ran.stdout.matches("cannot quarantine").count(), 1);
    site.run_with_mode("out", 0o555, &["plan"]).exits(0).says("would quarantine 100 files");
    site.run_with_mode("out", 0o555, &["check"]).exits(1).says("cannot write here");
    assert_eq!(site.run(&["--json", "sweep"]).exits(0).count("quarantined"), 100);
}

#[test]
fn one_read_only_folder_does_not_stop_the_others() {
    let ran = with_orphans(40).run_with_mode("out/p0", 0o555, &["--json", "sweep"]).exits(1);
    assert_eq!([ran.count("failed"), ran.count("quarantined")], [1, 39]);
}

/// Kills a command with SIGKILL once `began` holds.
fn kill_when(site: &Site, args: &[&str], began: impl Fn() -> bool) {
    let mut child = site.command(args).stdout(Stdio::null()).spawn().unwrap();
    while !began() && child.try_wait().unwrap().is_none() {}
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn kill_9_in_a_sweep_an_undo_or_a_purge_loses_nothing_and_the_next_run_finishes() {
    const ORPHANS: usize = 4000;
    // On a busy machine a command can end before the signal comes, so try until one is caught.
    let is_caught_midway = || {
        let site = with_orphans(ORPHANS);
        let (all, first) = (site.in_place(), site.below("out/p0").pop_first().unwrap());
        let is_partial = || (1..ORPHANS).contains(&site.quarantined().len());

        kill_when(&site, &["sweep"], || !site.has(&first));
        let mut caught = is_partial();
        assert_eq!(&site.in_place() | &site.quarantined(), all);
        site.run(&["undo", "last"]).exits(0);
        assert_eq!(site.in_place(), all);

        site.run(&["sweep"]).exits(0);
        kill_when(&site, &["undo", "last"], || site.has(&first));
        caught &= is_partial();
        assert_eq!(&site.in_place() | &site.quarantined(), all);
        site.run(&["sweep"]).exits(0);
        assert_eq!(site.quarantined().len(), ORPHANS);

        site.set_clock(NOW + 7 * DAY);
        let first = site.below("out/.lakesweep").pop_first().unwrap();
        kill_when(&site, &["sweep"], || !site.has(&first));
        caught &= is_partial();
        site.run(&["sweep"]).exits(0);
        assert_eq!(site.in_place().len(), 1);
        assert_eq!(fs::read_dir(site.path("out/.lakesweep")).unwrap().count(), 0);
        caught
    };
    assert!((0..30).any(|_| is_caught_midway()));
}
