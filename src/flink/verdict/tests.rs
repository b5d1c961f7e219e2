use super::*;

const OLD: Facts<'_> = Facts {
    modified: Timestamp::from_millis(0),
    named_by: None,
    is_open: false,
    has_living_writer: false,
};

/// It is 1000, `min_age` is 100, and the jobs have reached 500 and 700.
fn terms() -> Terms {
    let [now, reached, lead] = [1000, 500, 700].map(Timestamp::from_millis);
    let pace = Some(Pace { job: "slow".into(), reached, lead });
    Terms { now, min_age: Duration::from_millis(100), stopped: false, force: false, pace }
}

fn code(terms: &Terms, file: Facts<'_>) -> &'static str {
    match terms.verdict(file) {
        Verdict::Sweep(orphan) => orphan.code(),
        Verdict::Keep(keep) => keep.code(),
    }
}

#[test]
fn every_age_has_its_verdict() {
    for (modified, running, stopped) in [
        (400, "abandoned", "pipeline_stopped"),
        (401, "job_behind", "pipeline_stopped"),
        (600, "job_behind", "pipeline_stopped"),
        (601, "no_later_snapshot", "pipeline_stopped"),
        (900, "no_later_snapshot", "pipeline_stopped"),
        (901, "too_young", "too_young"),
        (5000, "too_young", "too_young"),
    ] {
        let file = Facts { modified: Timestamp::from_millis(modified), ..OLD };
        let codes = [false, true].map(|stopped| code(&Terms { stopped, ..terms() }, file));
        assert_eq!(codes, [running, stopped], "at {modified}");
    }
}

#[test]
fn without_a_job_a_file_goes_only_when_stopped_and_forced() {
    for (stopped, force) in [(false, false), (false, true), (true, false), (true, true)] {
        let wanted = if stopped && force { "pipeline_stopped" } else { "no_job_writes_here" };
        assert_eq!(code(&Terms { stopped, force, pace: None, ..terms() }, OLD), wanted);
    }
}

#[test]
fn no_setting_sweeps_a_file_that_is_in_use() {
    let snapshot = "chk-1".into();
    for terms in [terms(), Terms { stopped: true, force: true, ..terms() }] {
        assert_eq!(code(&terms, Facts { named_by: Some(&snapshot), ..OLD }), "named_by_snapshot");
        assert_eq!(code(&terms, Facts { is_open: true, ..OLD }), "open_for_writing");
        assert_eq!(code(&terms, Facts { has_living_writer: true, ..OLD }), "writer_alive");
    }
}

#[test]
fn only_a_snapshot_makes_a_file_needed() {
    for (keep, is_needed) in [(Keep::Named("chk-1".into()), true), (Keep::NoJob, false)] {
        assert_eq!(keep.is_needed(), is_needed);
        assert_eq!(Keep::Overlap("other".into(), keep.into()).is_needed(), is_needed);
    }
}

#[test]
fn a_reason_gives_its_particulars() {
    let Verdict::Sweep(orphan) = terms().verdict(OLD) else { panic!("it was kept") };
    assert!(orphan.to_string().ends_with("500ms before the newest of job slow"));
    let behind = Keep::JobBehind { job: "slow".into(), reached: OLD.modified };
    assert!(behind.to_string().ends_with(r#"`retired = ["slow"]`"#));
}
