//! Real processes, killed or paused at every step.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use lakesweep::lease::{ErrorKind, Salvage};
use lakesweep::sweep::{self, Control, Options};

use crate::support::{Backend, on_both};
use crate::tracer::Traced;
use crate::world::{HARD, World, append, read};

on_both!(
    a_commit_killed_at_any_step_ends_wholly_published_or_wholly_recoverable,
    a_commit_killed_at_any_step_can_be_repeated,
    a_commit_that_races_expiry_at_any_step_has_one_winner,
    a_recovery_killed_at_any_step_is_finished_by_the_next_sweep,
    a_recovery_paused_at_any_step_cannot_harm_the_successor,
    a_recovery_that_is_taken_over_at_any_step_still_succeeds,
);

fn closed(world: &mut World) -> std::path::PathBuf {
    let file = world.write("w", "a", "whole");
    world.manager().close("w", &file, None).unwrap();
    file
}

/// A sweep in this process, once every lease has expired.
fn expire(world: &mut World) {
    world.jump(HARD);
    let report =
        sweep::sweep(&mut world.catalog, &world.config, Options::default(), Control::default());
    assert_eq!(report.unwrap().status.name(), "done");
}

/// Expects the target alone, with this text, and clears it away for the next iteration.
#[track_caller]
fn expect_published(world: &mut World, text: &str) {
    assert_eq!((world.files(), world.list()), (vec![text.into()], vec![]));
    fs::remove_file(world.target("a")).unwrap();
}

/// Runs a step up to its `n`th effect, if it has that many. A process that is paused inside a
/// transaction blocks all others, so `on_disk` counts only the effects on the root.
fn run_to(world: &World, words: &str, path: &Path, n: usize, on_disk: bool) -> Option<Traced> {
    let mut process = Traced::start(world.lease(words, path).stderr(std::process::Stdio::null()));
    let reached =
        process.by_ref().filter(|call| !on_disk || call.on.starts_with(&world.root)).nth(n);
    assert!(reached.is_some() || process.code == Some(0));
    reached.map(|_| process)
}

fn a_commit_killed_at_any_step_ends_wholly_published_or_wholly_recoverable(backend: Backend) {
    let (mut world, mut endings) = (World::new(backend), BTreeSet::new());
    for n in 0.. {
        let file = closed(&mut world);
        let was_killed = run_to(&world, "commit --holder w", &file, n, false).is_some();
        let was_renamed = world.target("a").exists();
        expire(&mut world);
        let is_published = world.target("a").exists();
        if is_published {
            world.commit("w", &file).unwrap();
        } else {
            assert_eq!(world.commit("w", &file).unwrap_err().kind(), ErrorKind::Lost);
            let copy = world.resume("next", "a").unwrap().file;
            world.commit("next", &copy).unwrap();
        }
        expect_published(&mut world, "whole");
        endings.insert((was_renamed, is_published));
        if !was_killed {
            break;
        }
    }
    // Recovered, rolled forward, and renamed by the writer itself.
    assert_eq!(endings, [(false, false), (false, true), (true, true)].into());
}

fn a_commit_killed_at_any_step_can_be_repeated(backend: Backend) {
    let (mut world, mut kills) = (World::new(backend), 0);
    loop {
        let file = world.write("w", "a", "whole");
        let was_killed = run_to(&world, "commit --holder w", &file, kills, true).is_some();
        world.commit("w", &file).unwrap();
        expect_published(&mut world, "whole");
        if !was_killed {
            return assert!(kills >= 5);
        }
        kills += 1;
    }
}

fn a_commit_that_races_expiry_at_any_step_has_one_winner(backend: Backend) {
    let (mut world, mut codes) = (World::new(backend), BTreeSet::new());
    for n in 0.. {
        let file = closed(&mut world);
        let Some(mut writer) = run_to(&world, "commit --holder w", &file, n, true) else { break };
        expire(&mut world);
        let successor = world.resume("next", "a");
        writer.by_ref().for_each(drop);
        match successor {
            Ok(copy) => {
                assert_eq!((writer.code, world.target("a").exists()), (Some(3), false));
                world.commit("next", &copy.file).unwrap();
            }
            Err(error) => assert_eq!((error.kind(), writer.code), (ErrorKind::NotFound, Some(0))),
        }
        expect_published(&mut world, "whole");
        codes.extend(writer.code);
    }
    assert_eq!(codes, [0, 3].into());
}

fn a_recovery_killed_at_any_step_is_finished_by_the_next_sweep(backend: Backend) {
    let mut world = World::new(backend);
    for n in 0.. {
        world.checkpointed("w", "a");
        let was_killed = run_to(&world, "recover", &world.target("a"), n, false).is_some();
        expire(&mut world);
        let copy = world.resume("next", "a").unwrap().file;
        world.commit("next", &copy).unwrap();
        expect_published(&mut world, "safe");
        assert_eq!(world.quarantined(), ["safetorn"]);
        fs::remove_dir_all(world.target(".lakesweep")).unwrap();
        if !was_killed {
            return assert!(n >= 10);
        }
    }
}

fn a_recovery_paused_at_any_step_cannot_harm_the_successor(backend: Backend) {
    let mut world = World::new(backend);
    for n in 0.. {
        world.checkpointed("w", "a");
        let target = world.target("a");
        let Some(mut paused) = run_to(&world, "recover", &target, n, true) else {
            return assert!(n >= 8);
        };
        world.manager().recover(&target, Salvage::Keep).unwrap();
        let copy = world.resume("next", "a").unwrap().file;
        append(&copy, "+more");
        paused.by_ref().for_each(drop);
        assert_eq!(read(&copy), "safe+more");
        world.commit("next", &copy).unwrap();
        expect_published(&mut world, "safe+more");
    }
}

fn a_recovery_that_is_taken_over_at_any_step_still_succeeds(backend: Backend) {
    let mut world = World::new(backend);
    for n in 0.. {
        world.checkpointed("w", "a");
        let target = world.target("a");
        let Some(first) = run_to(&world, "recover", &target, n, true) else {
            return assert!(n >= 8);
        };
        let second = run_to(&world, "recover", &target, 0, true).unwrap();
        for mut process in [first, second] {
            process.by_ref().for_each(drop);
            assert_eq!(process.code, Some(0), "taken over at step {n}");
        }
        let copy = world.resume("next", "a").unwrap().file;
        world.commit("next", &copy).unwrap();
        expect_published(&mut world, "safe");
    }
}

#[test]
fn a_step_that_the_monitor_finishes_first_still_succeeds() {
    let mut world = World::new(Backend::Sqlite);
    for (name, words) in [("a", "release --holder w"), ("b", "abort --holder w")] {
        let file = world.write("w", name, "junk");
        let mut paused = run_to(&world, words, &file, 0, true).unwrap();
        assert_eq!((world.pass(9999).len(), world.pass(1).len()), (0, 1));
        paused.by_ref().for_each(drop);
        assert_eq!(paused.code, Some(0));
    }
}

#[test]
fn data_and_folder_are_synced_before_a_step_is_recorded() {
    let mut world = World::new(Backend::Sqlite);
    let file = world.write("w", "a", "data");
    let calls = |words: &str| {
        let name = |on: &Path| match on {
            _ if on == world.root => "folder",
            _ if on == file => "file",
            _ => "catalog",
        };
        let calls = Traced::start(&mut world.lease(words, &file))
            .filter(|call| ["sync", "rename"].contains(&call.name));
        let mut calls: Vec<_> =
            calls.map(|call| format!("{} {}", call.name, name(&call.on))).collect();
        calls.dedup();
        calls.join(", ")
    };
    assert_eq!(calls("checkpoint --holder w"), "sync file, sync folder, sync catalog");
    assert_eq!(
        calls("commit --holder w"),
        "sync file, sync folder, sync catalog, rename folder, sync folder, sync catalog"
    );
}
