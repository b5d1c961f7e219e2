use super::*;

const A: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const SAVEPOINT_OF_A: &str = "savepoint-aaaaaa-01";

/// A snapshot with sink 1, which is proven to write the tree. Its writer's uuid is its id.
fn snapshot(path: &str, checkpoint: u64, completed: i64) -> Snapshot {
    let (operators, sinks, writers) = ([1].into(), [1].into(), [checkpoint.into()].into());
    let contents =
        Contents { checkpoint, tie: Tie::Proven, operators, sinks, writers, ..Contents::default() };
    Snapshot {
        path: path.into(),
        completed: Timestamp::from_millis(completed),
        job_began: None,
        contents,
    }
}

fn checkpoint(job: &str, id: u64, began: i64, completed: i64) -> Snapshot {
    let job_began = Some(Timestamp::from_millis(began));
    Snapshot { job_began, ..snapshot(&format!("{job}/chk-{id}"), id, completed) }
}

fn a() -> Snapshot {
    checkpoint(A, 5, 0, 100)
}

fn tied(mut snapshot: Snapshot, tie: Tie) -> Snapshot {
    snapshot.contents.tie = tie;
    snapshot
}

fn with_other_sink(mut snapshot: Snapshot) -> Snapshot {
    (snapshot.contents.operators, snapshot.contents.sinks) = ([2].into(), [2].into());
    snapshot
}

fn limit(snapshots: &[Snapshot], retired: &[&str]) -> Option<i64> {
    let retired: Vec<_> = retired.iter().map(|&entry| entry.into()).collect();
    pace(snapshots, &retired, &BTreeSet::new()).map(|pace| pace.reached.millis())
}

#[test]
fn the_pace_names_the_slowest_job_and_its_newest_snapshot() {
    let snapshots = [checkpoint(A, 4, 0, 90), a(), checkpoint("b", 1, 0, 200)];
    let [reached, lead] = [100, 200].map(Timestamp::from_millis);
    assert_eq!(pace(&snapshots, &[], &[].into()), Some(Pace { job: A.into(), reached, lead }));
    let twins = [checkpoint("x/b", 1, 0, 100), checkpoint("y/b", 1, 0, 200)];
    assert_eq!(&*pace(&twins, &[], &[].into()).unwrap().job, "x/b");
    assert_eq!(&*pace(&twins[..1], &[], &[].into()).unwrap().job, "b");
}

#[test]
fn only_a_proven_tie_vouches_and_any_tie_holds_back() {
    for (tie, alone, beside_another) in
        [(Tie::None, None, 200), (Tie::Likely, None, 100), (Tie::Proven, Some(100), 100)]
    {
        assert_eq!(limit(&[tied(a(), tie)], &[]), alone);
        assert_eq!(limit(&[tied(a(), tie), checkpoint("b", 1, 0, 200)], &[]), Some(beside_another));
    }
    assert_eq!(limit(&[a(), tied(checkpoint(A, 6, 0, 150), Tie::None)], &[]), Some(150));
}

#[test]
fn superseding_takes_a_later_start_higher_ids_and_the_same_sink() {
    for (later, wanted) in [
        (checkpoint("b", 6, 101, 200), 200),
        (checkpoint("b", 6, 100, 200), 100),
        (checkpoint("b", 5, 101, 200), 100),
        (checkpoint("b", 4, 101, 200), 100),
        (with_other_sink(checkpoint("b", 6, 101, 200)), 100),
        (snapshot("savepoint-bbbbbb-01", 6, 200), 100),
    ] {
        assert_eq!(limit(&[a(), later.clone()], &[]), Some(wanted), "{later:?}");
    }
    let older_than_its_folder = [a(), checkpoint("b", 6, 150, 99), checkpoint("b", 7, 150, 200)];
    assert_eq!(limit(&older_than_its_folder, &[]), Some(100));
}

#[test]
fn a_job_with_a_writer_at_work_is_not_superseded() {
    for (writer, wanted) in [(5, 100), (6, 200)] {
        let pace = pace(&[a(), checkpoint("b", 6, 101, 200)], &[], &[writer].into());
        assert_eq!(pace.unwrap().reached.millis(), wanted);
    }
}

#[test]
fn a_job_is_retired_by_its_id_or_the_end_of_its_folder() {
    let [nested, saved] =
        [checkpoint(&format!("x/{A}"), 5, 0, 100), snapshot(SAVEPOINT_OF_A, 5, 100)];
    for (slow, entry, wanted) in [
        (&nested, A, 200),
        (&nested, &format!("x/{A}"), 200),
        (&nested, &format!("y/{A}"), 100),
        (&saved, SAVEPOINT_OF_A, 200),
        (&saved, A, 200),
        (&saved, &A[1..], 100),
        (&saved, &format!("{}z", &A[1..]), 100),
        (&saved, &A.replace('a', "c"), 100),
    ] {
        assert_eq!(
            limit(&[slow.clone(), checkpoint("b", 1, 0, 200)], &[entry]),
            Some(wanted),
            "{entry}"
        );
    }
    assert_eq!(limit(&[a(), checkpoint("b", 1, 0, 200)], &[A, "b"]), Some(200));
}

#[test]
fn a_savepoint_counts_for_the_job_that_took_it() {
    for (savepoints, wanted) in [
        (vec![snapshot(SAVEPOINT_OF_A, 6, 150)], 150),
        (vec![snapshot(SAVEPOINT_OF_A, 2, 50)], 100),
        // Copies have new times.
        (vec![snapshot(SAVEPOINT_OF_A, 2, 900)], 100),
        (vec![snapshot(SAVEPOINT_OF_A, 6, 150), snapshot("copy/savepoint-aaaaaa-01", 6, 900)], 150),
        // A link has the same time.
        (vec![snapshot("latest", 6, 150), snapshot(SAVEPOINT_OF_A, 6, 150)], 150),
        (vec![snapshot("renamed", 6, 150)], 100),
        (vec![snapshot("savepoint-bbbbbb-01", 6, 150)], 100),
        (vec![snapshot("savepoint-aaa-01", 6, 150)], 100),
        (vec![with_other_sink(snapshot(SAVEPOINT_OF_A, 6, 150))], 100),
        // Two jobs have this id.
        (vec![snapshot(SAVEPOINT_OF_A, 6, 150), checkpoint(&format!("x/{A}"), 1, 0, 120)], 100),
    ] {
        assert_eq!(limit(&[&[a()], &savepoints[..]].concat(), &[]), Some(wanted), "{savepoints:?}");
    }
    let without_checkpoints =
        [snapshot(SAVEPOINT_OF_A, 1, 50), snapshot("savepoint-aaaaaa-02", 2, 150)];
    assert_eq!(limit(&without_checkpoints, &[]), Some(150));
}
