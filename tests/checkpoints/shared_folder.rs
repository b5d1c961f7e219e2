//! A folder that several jobs checkpoint into, as with `create-subdir: false` or a fixed job id.

use std::sync::atomic::{AtomicUsize, Ordering};

use lakesweep::report::Status;
use lakesweep::sweep::Control;

use crate::root::{A, Root};

/// Sweeps a new root for each moment of a run, and lets `act` happen at that moment. `make` returns the
/// root, a file that is needed all along, and an orphan.
fn at_every_moment(make: fn() -> (Root, String, String), act: fn(&Root, &str)) {
    for moment in 0.. {
        let ((root, needed, orphan), calls) = (make(), AtomicUsize::new(0));
        let stop = || {
            if calls.fetch_add(1, Ordering::Relaxed) == moment {
                act(&root, &needed);
            }
            false
        };
        let report = root.sweep_with(Control { stop: &stop, ..Control::default() });
        assert!(root.has(&needed), "moment {moment}: {report:#?}");
        assert_eq!(report.status, Status::Done, "moment {moment}: {report:#?}");
        if calls.into_inner() <= moment {
            return assert!(moment > 10);
        }
        root.run(&["sweep"]).exits(0);
        assert!(root.has(&needed) && !root.has(&orphan), "moment {moment}");
    }
}

#[test]
fn a_job_that_replaces_its_checkpoint_beside_one_with_higher_ids_keeps_its_files() {
    at_every_moment(
        || {
            let root = Root::new();
            let [needed, orphan] = [(); 2].map(|()| root.file("app", "shared", 9));
            root.checkpoint("app", 2, 0, &[]);
            root.checkpoint("app", 5, 0, &[&needed]);
            root.checkpoint("app", 70, 0, &[]);
            (root, needed, orphan)
        },
        |root, needed| {
            root.checkpoint("app", 6, 0, &[needed]);
            root.remove("state/app/chk-5");
        },
    );
}

#[test]
fn a_job_that_claims_a_checkpoint_into_a_folder_that_was_read_already_keeps_its_files() {
    at_every_moment(
        || {
            let root = Root::new();
            let [needed, orphan] = [(); 2].map(|()| root.file(A, "shared", 9));
            root.checkpoint("app", 70, 0, &[]);
            // The root is read before the other folders in `state`.
            let source = root.checkpoint(A, 5, 8, &[&needed]);
            std::fs::create_dir(root.path("saved")).unwrap();
            std::fs::rename(root.path(source).parent().unwrap(), root.path("saved/last")).unwrap();
            root.set(&format!("state = ['state', 'saved']\nretired = '{A}'"));
            root.write("saved/README", b"", 0);
            (root, needed, orphan)
        },
        |root, needed| {
            root.checkpoint("app", 6, 0, &[needed]);
            root.remove("saved/last");
        },
    );
}

#[test]
fn the_next_id_after_a_long_pause_may_be_another_jobs() {
    let root = Root::new();
    root.checkpoint("app", 5, 20, &[]);
    root.checkpoint("app", 6, 0, &[]);
    let [of_neither, of_either] = [22, 19].map(|days| root.file("app", "shared", days));
    let earlier = root.path("state/app/chk-5");
    root.sweeps(&[&of_neither]);
    root.run(&["plan"]).exits(0).says(&format!("retired = [{earlier:?}]"));
    root.set(&format!("retired = [{earlier:?}]"));
    root.sweeps(&[&of_either]);
}
