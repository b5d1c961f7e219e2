//! A state folder that is one snapshot, or has a link to one.

use crate::site::{DAY, JOB_A, Site};

#[test]
fn a_checkpoint_as_state_is_refused_because_it_hides_the_others() {
    let site = Site::new();
    let needed = [3, 4].map(|id| site.writes_here(JOB_A, id, 0));
    let (orphan, job) = (site.orphan(), format!("state/{JOB_A}"));
    let checkpoint = format!("{job}/chk-3");
    std::os::unix::fs::symlink(site.path(&checkpoint), site.path("latest")).unwrap();
    let advice = format!("give the job's folder {},", site.path(&job).display());
    for state in [&checkpoint, &format!("{checkpoint}/"), "latest"] {
        site.configure(&format!("[[flink]]\noutput = 'out'\nstate = '{state}'"));
        site.stops(1).says(&advice);
        site.run(&["check"]).exits(1).says(&advice);
        site.run(&["discover", state]).exits(1).says(&advice);
        let flags = ["sweep", "--force", "--flink-output", "out", "--flink-state", state];
        site.run(&flags).exits(1).says(&advice);
    }
    site.configure(&format!("[[flink]]\noutput = 'out'\nstate = '{job}'"));
    site.sweeps(&[&orphan]);
    assert!(needed.iter().all(|file| site.has(file)));
}

#[test]
fn a_link_to_a_checkpoint_also_protects_what_the_others_of_its_job_name() {
    for (link, end) in [("latest", ""), ("chk-4", ""), ("job/chk-4/_metadata", "/_metadata")] {
        let site = Site::new();
        let needed = [3, 4].map(|id| site.writes_here(JOB_A, id, 0));
        let (orphan, link) = (site.orphan(), site.path(format!("links/{link}")));
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(site.path(format!("state/{JOB_A}/chk-4{end}")), link).unwrap();
        site.configure("[[flink]]\noutput = 'out'\nstate = 'links'");
        site.sweeps(&[&orphan]);
        assert!(needed.iter().all(|file| site.has(file)));

        std::fs::write(site.path(format!("state/{JOB_A}/chk-3/_metadata")), "damaged").unwrap();
        site.stops(1).says("chk-3");
    }
}

#[test]
fn a_savepoint_as_state_is_read() {
    let site = Site::new();
    let (needed, savepoint) =
        (site.temporary("out/p", 90 * DAY), "state/savepoint-aaaaaa-0123456789ab");
    site.snapshot(savepoint, 1, 0, &Site::pending("out", &[&needed]));
    site.configure(&format!("[[flink]]\noutput = 'out'\nstate = '{savepoint}'"));
    site.sweeps(&[&site.orphan()]);
}
