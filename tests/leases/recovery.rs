//! What becomes of a file that has lost its holder.

use std::fs;
use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;

use lakesweep::lease::{ErrorKind, Fate, Salvage, State};

use crate::support::{Backend, MINUTE, on_both};
use crate::world::{HARD, SECOND, SOFT, World, append, read, refusal};

on_both!(
    a_forced_recovery_does_not_wait_for_any_limit,
    a_successor_commits_a_pending_file,
    a_checkpoint_is_lost_only_on_request,
    an_old_holders_descriptor_cannot_reach_the_successors_file,
    a_deleted_or_renamed_file_frees_its_target,
    a_file_cut_short_is_never_offered_as_its_checkpoint,
    a_root_that_is_not_mounted_loses_no_checkpoint,
    a_recovery_that_always_fails_backs_off_shows_as_stuck_and_blocks_no_other,
    a_large_checkpoint_is_copied_whole,
);

fn a_forced_recovery_does_not_wait_for_any_limit(backend: Backend) {
    let mut world = World::new(backend);
    let (file, other, target) =
        (world.checkpointed("w", "a"), world.write("w", "b", ""), world.target("a"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    let recovered = world.manager().recover(&target, Salvage::Keep).unwrap();
    assert_eq!((recovered.fate, recovered.length), (Fate::Recoverable, 4));
    assert_eq!(world.manager().recover(&target, Salvage::Keep).unwrap(), recovered);
    assert_eq!(refusal(world.manager().checkpoint("w", &file, None)), ErrorKind::Lost);
    world.commit("w", &other).unwrap();

    let resumed = world.resume("next", "a").unwrap();
    assert_eq!((resumed.state, Some(&resumed.file)), (State::InProgress, recovered.file.as_ref()));
    append(&resumed.file, "+more");
    world.commit("next", &resumed.file).unwrap();
    assert_eq!(read(&target), "safe+more");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(refusal(world.manager().recover(&target, Salvage::Keep)), ErrorKind::NotFound);
}

fn a_successor_commits_a_pending_file(backend: Backend) {
    let mut world = World::new(backend);
    for name in ["a", "b"] {
        let file = world.write("dead", name, name);
        world.manager().close("dead", &file, None).unwrap();
    }
    assert_eq!(world.pass(HARD), [Fate::Recoverable; 2]);
    let resumed = world.resume("next", "a").unwrap();
    assert_eq!(resumed.state, State::Pending);
    world.commit("next", &resumed.file).unwrap();
    let listed = world.list().remove(0);
    world.commit("next", &listed.file).unwrap();
    assert_eq!([read(world.target("a")), read(world.target("b"))], ["a", "b"]);
}

fn a_checkpoint_is_lost_only_on_request(backend: Backend) {
    let mut world = World::new(backend);
    let (file, target) = (world.checkpointed("late", "a"), world.target("a"));
    world.jump(SOFT);
    assert_eq!(refusal(world.try_open("rival", "a")), ErrorKind::Resumable);
    world.manager().abort("late", &file).unwrap();
    assert_eq!(world.files(), ["safe"]);
    assert_eq!(world.manager().recover(&target, Salvage::Discard).unwrap().fate, Fate::Discarded);
    assert_eq!(refusal(world.resume("rival", "a")), ErrorKind::NotFound);
    assert_eq!(world.quarantined(), ["safe", "safetorn"]);
    world.try_open("rival", "a").unwrap();
}

fn an_old_holders_descriptor_cannot_reach_the_successors_file(backend: Backend) {
    let mut world = World::new(backend);
    let old = world.checkpointed("job", "a");
    let mut descriptor = fs::OpenOptions::new().write(true).open(&old).unwrap();
    // The successor even has the same name.
    let new = world.resume("job", "a").unwrap().file;
    descriptor.rewind().and_then(|()| descriptor.write_all(b"XXXXXXXXXXXX")).unwrap();
    fs::write(&old, "made again").unwrap();
    assert_eq!(refusal(world.commit("job", &old)), ErrorKind::Lost);
    assert_eq!(refusal(world.manager().release("job", &old)), ErrorKind::Lost);
    world.jump(SECOND);
    world.manager().abort("job", &old).unwrap();
    world.commit("job", &new).unwrap();
    assert_eq!(world.files(), ["safe"]);
}

fn a_deleted_or_renamed_file_frees_its_target(backend: Backend) {
    let mut world = World::new(backend);
    let [deleted, renamed, _] = ["a", "b", "day/c"].map(|name| world.checkpointed("w", name));
    fs::remove_file(&deleted).unwrap();
    fs::rename(&renamed, world.target("mine now")).unwrap();
    fs::rename(world.target("day"), world.target("night")).unwrap();
    let error = world.commit("w", &deleted).unwrap_err();
    assert!(error.to_string().contains("deleted or renamed"), "{error}");
    assert_eq!(world.pass(HARD), [Fate::Gone; 3]);
    assert_eq!((world.files(), world.list()), (vec!["safetorn".into(); 2], vec![]));
    world.try_open("next", "a").unwrap();
}

fn a_file_cut_short_is_never_offered_as_its_checkpoint(backend: Backend) {
    let mut world = World::new(backend);
    let [before, after] = ["a", "b"].map(|name| world.checkpointed("w", name));
    fs::write(before, "sa").unwrap();
    let copy = world.manager().release("w", &after).unwrap().file.unwrap();
    fs::write(copy, "s").unwrap();
    assert_eq!(refusal(world.resume("next", "b")), ErrorKind::Conflict);
    world.jump(HARD);
    world.run(&["sweep"]).exits(1).says("cut short");
    for name in ["a", "b"] {
        assert_eq!(refusal(world.resume("next", name)), ErrorKind::NotFound);
    }
    assert_eq!(world.quarantined(), ["s", "sa", "safetorn"]);
}

fn a_root_that_is_not_mounted_loses_no_checkpoint(backend: Backend) {
    let mut world = World::new(backend);
    world.checkpointed("w", "a");
    fs::rename(&world.root, world.path("away")).unwrap();
    fs::create_dir(&world.root).unwrap();
    world.jump(HARD);
    world.run(&["plan"]).says("would fail on 1 file");
    world.run(&["sweep"]).exits(1).says("mount that again");
    fs::rename(world.path("away"), &world.root).unwrap();
    assert_eq!(read(world.resume("next", "a").unwrap().file), "safe");
}

fn a_recovery_that_always_fails_backs_off_shows_as_stuck_and_blocks_no_other(backend: Backend) {
    let mut world = World::new(backend);
    world.checkpointed("w", "bad/a");
    world.write("w", "good", "junk");
    fs::rename(world.target("bad"), world.path("aside")).unwrap();
    fs::write(world.target("bad"), "").unwrap();
    assert_eq!(world.pass(HARD), [Fate::Failed, Fate::Abandoned]);
    assert_eq!(world.catalog.lease_counts().unwrap().stuck, 0);
    // After 2, 4, 8 ... seconds, as far as ticks 10 s apart allow, and then every five minutes.
    assert_eq!(world.pass(10 * MINUTE).len(), 8);
    assert_eq!(world.pass(10 * MINUTE), [Fate::Failed; 2]);
    let counts = world.catalog.lease_counts().unwrap();
    assert_eq!(
        (counts.stuck, counts.stuck_files[0].0.as_ref()),
        (1, world.target("bad/a").as_path())
    );
    world.run(&["lease", "list"]).exits(0).says("recovering: ");

    fs::remove_file(world.target("bad")).unwrap();
    fs::rename(world.path("aside"), world.target("bad")).unwrap();
    assert_eq!(world.pass(5 * MINUTE), [Fate::Recoverable]);
    assert_eq!(
        (world.files(), world.catalog.lease_counts().unwrap().stuck),
        (vec!["safe".into()], 0)
    );
}

fn a_large_checkpoint_is_copied_whole(backend: Backend) {
    let mut world = World::new(backend);
    let (file, length) = (world.write("w", "a", "first"), 33 << 20);
    fs::OpenOptions::new().write(true).open(&file).unwrap().set_len(length - 4).unwrap();
    append(&file, "lasttorn");
    world.manager().checkpoint("w", &file, Some(length)).unwrap();
    let copy = fs::read(world.resume("w", "a").unwrap().file).unwrap();
    assert!(copy.len() as u64 == length && copy.starts_with(b"first") && copy.ends_with(b"last"));
}
