//! What makes one file an orphan.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use uuid::Uuid;

use crate::metadata::reference;
use crate::site::{DAY, JOB_A, Site};
use crate::support::HOUR;

#[test]
fn keeps_a_file_that_any_retained_snapshot_names() {
    let site = Site::new();
    let [older, newest] = [1, 2].map(|id| site.writes_here(JOB_A, id, (2 - id as i64) * 40 * DAY));
    site.sweeps(&[&site.orphan()]);
    assert_eq!([site.reason(&older), site.reason(&newest)], ["named_by_snapshot"; 2]);
}

#[test]
fn hidden_files_without_the_ending_hold_committed_data_and_stay() {
    let (site, id) = (Site::live(), Uuid::new_v4());
    for name in
        [".uncompacted-part-ID-0", ".part-ID-0", "part.inprogress.ID", ".a.inprogress.ID.crc"]
    {
        site.write(format!("out/p/{}", name.replace("ID", &id.to_string())), b"data", 30 * DAY);
    }
    let orphans = ["..uncompacted-part", "..part", ".compacted-part"]
        .map(|prefix| format!("out/p/{prefix}-{id}-0.inprogress.{}", Uuid::new_v4()));
    orphans.iter().for_each(|orphan| site.write(orphan, b"", 30 * DAY));
    site.sweeps(&orphans.each_ref().map(String::as_str));
    assert_eq!(site.reason(&format!("out/p/.part-{id}-0")), "not_temporary");
}

#[test]
fn links_are_neither_followed_nor_swept() {
    let site = Site::live();
    let outside = site.temporary("outside", 30 * DAY);
    let link = outside.replace("outside", "out/p");
    symlink(site.path("outside"), site.path("out/linked")).unwrap();
    symlink(site.path(&outside), site.path(&link)).unwrap();
    site.sweeps(&[]);
    assert!(site.has(&outside));
    assert_eq!(site.reason(&link), "not_temporary");
}

#[test]
fn a_folder_with_a_temporary_name_is_only_a_folder() {
    let site = Site::live();
    let folder = format!("out/.part.inprogress.{}", Uuid::new_v4());
    site.write(format!("{folder}/data"), b"", 30 * DAY);
    let orphan = site.temporary(&folder, 30 * DAY);
    site.date(&folder, 30 * DAY);
    site.sweeps(&[&orphan]);
}

#[test]
fn names_that_are_not_utf8_are_swept_and_put_back() {
    let site = Site::live();
    let name = [b"out/caf\xe9/.\xff\n.inprogress.", Uuid::new_v4().to_string().as_bytes()].concat();
    let path = Path::new(OsStr::from_bytes(&name));
    site.write(path, b"", 30 * DAY);
    site.run(&["sweep"]).exits(0);
    assert_eq!(site.quarantined(), [path.into()].into());
    site.run(&["undo", "last"]).exits(0);
    assert!(site.has(path));
}

#[test]
fn age_counts_from_the_newest_snapshot_to_the_millisecond() {
    let site = Site::new();
    site.writes_here(JOB_A, 1, 10 * DAY);
    let pending = site.temporary("out/p", 11 * DAY - 1);
    site.sweeps(&[&site.temporary("out/p", 11 * DAY)]);
    assert_eq!(site.reason(&pending), "no_later_snapshot");
    site.set("min_age = '1h'");
    site.sweeps(&[&pending]);
}

#[test]
fn a_snapshot_from_the_future_does_not_age_a_new_file() {
    let site = Site::new();
    site.writes_here(JOB_A, 1, -30 * DAY);
    let new = site.temporary("out/p", HOUR);
    site.sweeps(&[]);
    assert_eq!(site.reason(&new), "too_young");
}

#[test]
fn once_stopped_age_counts_from_now() {
    let site = Site::new();
    site.writes_here(JOB_A, 1, 10 * DAY);
    site.temporary("out/p", DAY - 1);
    site.set("stopped = true");
    site.sweeps(&[&site.temporary("out/p", DAY)]);
}

#[test]
fn with_no_state_left_only_a_forced_sweep_of_a_stopped_pipeline_goes_ahead() {
    let site = Site::new();
    let orphan = site.orphan();
    site.run(&["sweep", "--force"]).exits(0).says("is `state` right?");
    site.set("stopped = true");
    site.stops(3).says("--force");
    assert!(site.has(&orphan));
    site.run(&["sweep", "--force"]).exits(0);
    assert!(!site.has(&orphan));
}

#[test]
fn force_never_sweeps_what_a_snapshot_names() {
    let site = Site::live();
    site.set("stopped = true");
    site.run(&["sweep", "--force"]).exits(0);
    assert_eq!(site.in_place().len(), 1);
}

#[test]
fn a_finished_file_with_a_uuid_in_its_name_ties_a_job_to_the_tree() {
    let (site, writer) = (Site::new(), Uuid::new_v4());
    let committed = format!("out/q/.part-{writer}-0.inprogress.{}", Uuid::new_v4());
    site.checkpoint(JOB_A, 1, 0, Site::naming(&[&committed]));
    let orphan = site.orphan();
    site.sweeps(&[]);
    site.write(format!("out/q/part-{writer}-0"), b"", DAY);
    site.sweeps(&[&orphan]);
}

#[test]
fn a_finished_file_without_a_uuid_ties_a_job_only_by_its_absolute_path() {
    let site = Site::new();
    site.write("out/p/part-0-1", b"", DAY);
    let committed = format!("out/p/.part-0-1.inprogress.{}", Uuid::new_v4());
    site.checkpoint(JOB_A, 1, 0, Site::naming(&[&committed]));
    let orphan = site.orphan();
    site.sweeps(&[]);
    site.checkpoint(JOB_A, 1, 0, reference(site.path(committed).to_str().unwrap()));
    site.sweeps(&[&orphan]);
}

#[test]
fn a_job_that_only_reads_the_tree_does_not_vouch_for_it() {
    let site = Site::new();
    let finished = format!("out/p/part-{}-0", Uuid::new_v4());
    site.write(&finished, b"", DAY);
    site.checkpoint(JOB_A, 1, 0, site.path(finished).as_os_str().as_bytes().into());
    site.orphan();
    site.sweeps(&[]);
}

#[test]
fn keeps_a_file_that_is_open_for_writing_but_not_one_that_is_being_read() {
    let site = Site::live();
    let (written, read) = (site.orphan(), site.orphan());
    let _writer = File::options().append(true).open(site.path(&written)).unwrap();
    let _reader = File::open(site.path(&read)).unwrap();
    site.sweeps(&[&read]);
    assert_eq!(site.reason(&written), "open_for_writing");
}

#[test]
fn keeps_the_old_files_of_a_writer_that_is_at_work_and_in_no_snapshot() {
    let (site, batch_job) = (Site::live(), Uuid::new_v4());
    let pending = site.temporary_of(batch_job, "out/p", 30 * DAY);
    let current = site.temporary_of(batch_job, "out/q", HOUR);
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.reason(&pending), "writer_alive");

    site.date(&current, 20 * DAY);
    let _idle = File::options().append(true).open(site.path(&current)).unwrap();
    site.sweeps(&[]);
    fs::remove_file(site.path(current)).unwrap();
    site.sweeps(&[&pending]);
}

#[test]
fn a_writer_that_a_snapshot_knows_does_not_shield_its_abandoned_files() {
    let (site, writer) = (Site::new(), Uuid::new_v4());
    let needed = site.temporary_of(writer, "out/p", 2 * HOUR);
    site.temporary_of(writer, "out/p", 0);
    site.checkpoint(JOB_A, 1, HOUR, Site::naming(&[&needed]));
    site.sweeps(&[&site.temporary_of(writer, "out/p", 30 * DAY)]);
}

#[test]
fn keeps_a_file_that_a_lease_holds() {
    let site = Site::live();
    let leased = site.orphan();
    site.set("[leases]\nroots = ['out']");
    site.run(&["lease", "open", "--overwrite", "--holder", "repair", &leased]).exits(0);
    site.sweeps(&[&site.orphan()]);
    site.run(&["--json", "plan"]).says("a lease holds it");
}
