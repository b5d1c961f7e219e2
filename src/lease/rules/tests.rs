use proptest::prelude::*;

use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}

fn file(state: State, length: Option<u64>) -> Record {
    let opened = opened("/lake/a", "w", Generation("old".into()), Existing::Keep, 2);
    Record { state, length, closed: state != State::InProgress, ..opened }
}

#[test]
fn a_gap_of_more_than_five_ticks_or_a_look_in_the_future_is_not_watched() {
    let quick = LeasesConfig { soft_limit: Duration::from_secs(2), ..LeasesConfig::default() };
    for (config, longest) in [(LeasesConfig::default(), 10_000), (quick, 1000)] {
        let times =
            |ms| Times { now: Timestamp::from_millis(ms), fresh_at: at(0), watched_at: at(0) };
        let watched = [-1, 0, longest, longest + 1].map(|ms| is_watched(times(ms), &config));
        assert_eq!(watched, [false, true, true, false]);
    }
}

#[test]
fn a_failing_recovery_waits_twice_as_long_each_time_up_to_five_minutes() {
    let wait = |failures| {
        let failing = Record { failures, ..file(State::Recovering, None) };
        after(&failing, &Done::Failed("no".into()), at(0)).0.unwrap().retry_at.unwrap()
    };
    assert_eq!([0, 1, 7, 8, 1000].map(wait), [2, 4, 256, 300, 300].map(at));
}

#[test]
fn a_rival_waits_for_a_copy_only_while_its_claim_lasts() {
    let config = LeasesConfig::default();
    let copying = Record {
        copy: Some(Generation("new".into())),
        ..taken(&file(State::Pending, Some(4)), at(60))
    };
    let ask = |file: &Record, now| {
        let times = Times { now: at(now), fresh_at: at(0), watched_at: at(0) };
        claim(file, None, ("rival", Intent::Resume), Timers::new(times, Trust::Stored, &config))
    };
    assert_eq!(ask(&copying, 59).unwrap_err().kind(), ErrorKind::Held);
    assert!(ask(&copying, 60).is_ok() && ask(&Record { copy: None, ..copying }, 59).is_ok());
}

#[test]
fn leave_to_overwrite_does_not_pass_to_a_successor() {
    let recovered = Record { holder: None, overwrite: true, ..file(State::Recoverable, Some(4)) };
    assert!(!adopted(&recovered, "next").overwrite);
}

#[test]
fn a_decided_commit_cannot_be_closed_again() {
    let on_disk = Synced { length: 4, inode: 1 };
    assert!(marked(&file(State::Committing, Some(4)), Mark::Close, None, on_disk).is_err());
}

fn timers(now: i64, config: &LeasesConfig) -> Timers<'_> {
    Timers::new(Times { now: at(now), fresh_at: at(0), watched_at: at(0) }, Trust::Stored, config)
}

fn unheld(state: State, length: Option<u64>) -> Record {
    Record { holder: None, ..file(state, length) }
}

#[test]
fn only_watched_silence_counts_in_the_service_and_a_run_judges_by_its_start() {
    let config = LeasesConfig::default();
    let age = |trust, watched, by| {
        let times = Times { now: at(100), fresh_at: at(20), watched_at: at(watched) };
        Timers::new(times, trust, &config).by(at(by)).age(at(0)).as_secs()
    };
    assert_eq!([age(Trust::Stored, 0, 100), age(Trust::Watched, 0, 100)], [80, 0]);
    assert_eq!([50, 100, 150].map(|by| age(Trust::Watched, 95, by)), [30, 80, 80]);
}

#[test]
fn a_claim_is_judged_by_who_asks_for_what_and_when() {
    use Intent::{Open, Resume};
    let config = LeasesConfig::default();
    let (plain, marked) = (file(State::InProgress, None), file(State::InProgress, Some(4)));
    let (ready, taken) = (unheld(State::Recoverable, Some(4)), unheld(State::Recovering, Some(4)));
    for (file, asker, now, expected) in [
        (&marked, ("rival", Resume), 45, "can be taken in 15s"),
        (&marked, ("rival", Open), 60, "Recovering"),
        (&marked, ("w", Resume), 0, "retry_at: Some(Timestamp(10000))"),
        (&plain, ("w", Resume), 59, "open already"),
        (&marked, ("w", Open), 59, "open already"),
        (&marked, ("w", Open), 60, "Recovering"),
        (&ready, ("rival", Resume), 0, "Adopt"),
        (&ready, ("rival", Open), 0, "checkpointed 4 bytes"),
        (&taken, ("rival", Resume), 0, "Recovering"),
        (&taken, ("rival", Open), 0, "Recovering"),
    ] {
        let renewed_at = file.holder.as_ref().map(|_| at(0));
        let answer = format!("{:?}", claim(file, renewed_at, asker, timers(now, &config)));
        assert!(answer.contains(expected), "{asker:?} at {now}: {answer}");
    }
}

#[test]
fn a_file_is_its_holders_under_its_own_generation_alone() {
    let own = |file: &Record, holder, generation: &str| {
        owned(file, holder, &Generation(generation.into())).map_err(|error| error.kind())
    };
    let held = file(State::InProgress, Some(4));
    assert_eq!(own(&held, "w", "old"), Ok(held.clone()));
    assert_eq!(own(&held, "w", "older"), Err(ErrorKind::Lost));
    assert_eq!(own(&held, "rival", "old"), Err(ErrorKind::Held));
    assert_eq!(own(&unheld(State::Recovering, Some(4)), "w", "old"), Err(ErrorKind::Lost));
    let ready = Record { ready_at: Some(at(1)), ..unheld(State::Recoverable, Some(4)) };
    assert_eq!(own(&ready, "w", "old"), Ok(file(State::Pending, Some(4))));
    assert_eq!(own(&Record { closed: false, ..ready }, "w", "old"), Ok(held));
}

#[test]
fn a_mark_records_only_bytes_that_are_on_disk() {
    use Mark::{Checkpoint, Close, Commit};
    use State::{Committing, InProgress, Pending};
    let (open, closed) = (file(InProgress, Some(2)), file(Pending, Some(4)));
    let replacing = Record { overwrite: true, ..closed.clone() };
    for (before, mark, stated, size, expected) in [
        (&open, Checkpoint, None, 4, Some((InProgress, 4, false))),
        (&open, Checkpoint, Some(3), 4, Some((InProgress, 3, false))),
        (&open, Checkpoint, Some(5), 4, None),
        (&open, Close, Some(4), 4, Some((Pending, 4, false))),
        (&open, Close, Some(3), 4, None),
        (&open, Commit(Existing::Overwrite), None, 4, Some((Committing, 4, true))),
        (&closed, Checkpoint, None, 4, None),
        (&closed, Close, None, 4, Some((Pending, 4, false))),
        (&closed, Commit(Existing::Keep), None, 4, Some((Committing, 4, false))),
        (&closed, Commit(Existing::Keep), None, 5, None),
        (&replacing, Commit(Existing::Keep), None, 4, Some((Committing, 4, true))),
    ] {
        let expected = expected.map(|(state, length, overwrite)| Record {
            overwrite,
            inode: 7,
            ..file(state, Some(length))
        });
        let on_disk = Synced { length: size, inode: 7 };
        assert_eq!(
            marked(before, mark, stated, on_disk).ok(),
            expected,
            "{mark:?} {stated:?} {size}"
        );
    }
}

#[test]
fn a_file_that_loses_its_holder_has_one_next_step() {
    use State::*;
    let next = |file: Record| (step(&file), step(&taken(&file, at(5))));
    assert_eq!(next(file(InProgress, None)), (None, Some(Step::Discard)));
    assert_eq!(next(file(Pending, Some(4))), (None, Some(Step::Copy(4))));
    assert_eq!(next(file(Committing, Some(4))), (None, Some(Step::Publish)));
    let ready = Record { ready_at: Some(at(1)), ..unheld(Recoverable, Some(4)) };
    assert_eq!((taken(&ready, at(5)), step(&ready)), (ready.clone(), None));
    let expected = Record { retry_at: Some(at(5)), ..unheld(Discarding, None) };
    assert_eq!(
        [discarded(&ready, at(5)), discarded(&file(Pending, Some(4)), at(5))],
        [expected.clone(), expected.clone()]
    );
    assert_eq!(step(&expected), Some(Step::Discard));
    assert_eq!(taken(&file(Committing, None), at(5)), Record { state: Committing, ..expected });
}

#[test]
fn a_copy_becomes_the_file_and_is_offered_once_the_original_is_gone() {
    let [old, new] = ["old", "new"].map(|name| Generation(name.into()));
    let copying = Record { copy: Some(new.clone()), ..unheld(State::Recovering, Some(4)) };
    let failed = after(&copying, &Done::Failed("no".into()), at(0)).0.unwrap();
    assert_eq!((&failed.copy, failed.failures, failed.error.as_deref()), (&None, 1, Some("no")));

    let copied =
        after(&Record { copy: Some(new.clone()), ..failed }, &Done::Copied, at(5)).0.unwrap();
    let base = Record { generation: new, ..unheld(State::Recovering, Some(4)) };
    assert_eq!(copied, Record { original: Some(old), retry_at: Some(at(15)), ..base.clone() });
    assert_eq!(step(&copied), Some(Step::Retire));
    let ready = Record { state: State::Recoverable, ready_at: Some(at(6)), ..base };
    assert_eq!(after(&copied, &Done::Retired, at(6)), (Some(ready), Some(Fate::Recoverable)));
}

#[test]
fn every_other_ending_has_its_fate() {
    use State::*;
    for (before, done, state, fate) in [
        (file(Committing, Some(4)), Done::Blocked, Some(Pending), None),
        (unheld(Committing, Some(4)), Done::Blocked, Some(Recovering), None),
        (unheld(Committing, Some(4)), Done::Published, None, Some(Fate::Published)),
        (unheld(Discarding, None), Done::Discarded(1), None, Some(Fate::Discarded)),
        (unheld(Recovering, None), Done::Discarded(1), None, Some(Fate::Abandoned)),
        (unheld(Recovering, Some(4)), Done::Damaged(1), None, Some(Fate::Damaged)),
        (unheld(Recovering, Some(4)), Done::Gone, None, Some(Fate::Gone)),
    ] {
        let (next, ended) = after(&before, &done, at(0));
        assert_eq!((next.map(|file| file.state), ended), (state, fate), "{done:?}");
    }
}

#[test]
fn a_sweep_keeps_a_file_until_its_limit_and_says_for_how_long() {
    let patient = LeasesConfig::default();
    let hasty = LeasesConfig { resume_within: Some(Duration::from_secs(100)), ..patient.clone() };
    let held = file(State::InProgress, None);
    let ready = Record { ready_at: Some(at(10)), ..unheld(State::Recoverable, Some(4)) };
    for (file, config, now, expected) in [
        (&held, &patient, 1209, "leased: \"w\" holds it, for 1s more"),
        (&held, &patient, 1210, "recovering"),
        (&ready, &patient, 1_000_000, "awaits_successor: it waits for `lease resume`"),
        (&ready, &hasty, 109, "awaits_successor: a successor can resume it for 1s more"),
        (&ready, &hasty, 110, "discarding"),
    ] {
        let said = match verdict(file, file.holder.as_ref().map(|_| at(10)), timers(now, config)) {
            Ok(file) => file.state.name().into(),
            Err(kept) => format!("{}: {kept}", kept.code()),
        };
        assert!(said.starts_with(expected), "at {now}: {said}");
    }
    assert_eq!(COMMITS_KEPT, Duration::from_hours(7 * 24));
}

proptest! {
    #[test]
    fn whatever_a_sweep_recovers_a_rival_could_have_taken(
        (renewed, fresh, now) in (0..3000_i64, 0..3000_i64, 0..3000_i64),
    ) {
        let (config, file) = (LeasesConfig::default(), file(State::InProgress, None));
        let times = Times { now: at(now), fresh_at: at(fresh), watched_at: at(0) };
        let timers = Timers::new(times, Trust::Stored, &config);
        let silence = now - renewed.max(fresh);
        let rival = claim(&file, Some(at(renewed)), ("rival", Intent::Open), timers);
        prop_assert_eq!(rival.is_ok(), silence >= 60);
        prop_assert_eq!(verdict(&file, Some(at(renewed)), timers).is_ok(), silence >= 1200);
    }
}
