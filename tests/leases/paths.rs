//! No path reaches anything but a holder's own file and target, inside a root.

use std::fs;
use std::os::unix::fs::symlink;

use lakesweep::lease::{ErrorKind, Existing, Fate, Salvage};

use crate::support::{Backend, Lake};
use crate::world::{World, read, refusal};

fn with_outside() -> World {
    let world = World::new(Backend::Sqlite);
    fs::create_dir(world.path("outside")).unwrap();
    fs::write(world.path("outside/precious"), "precious").unwrap();
    world
}

#[test]
fn a_target_outside_the_roots_is_refused() {
    let mut world = with_outside();
    symlink(world.path("outside"), world.target("link")).unwrap();
    symlink(world.path("outside/precious"), world.target("file link")).unwrap();
    fs::create_dir(world.target("folder")).unwrap();
    let temporary = world.write("other", "a", "theirs");
    use ErrorKind::{Exists, Forbidden, Invalid};
    for (target, expected) in [
        (world.path("outside/precious"), Forbidden),
        (world.path("lakeside/a"), Forbidden),
        (world.target("../outside/precious"), Forbidden),
        (world.target("new/../../outside/a"), Forbidden),
        (world.target("link/precious"), Forbidden),
        (world.target("link/new/a"), Forbidden),
        (world.target(".lakesweep/a"), Forbidden),
        (temporary, Forbidden),
        (world.target("file link"), Exists),
        (world.target("folder"), Exists),
        (world.root.clone(), Invalid),
        (world.target("folder/"), Invalid),
        (world.target("a\0b"), Invalid),
        (world.target(&"x".repeat(256)), Invalid),
        (world.target(&"x/".repeat(1100)).join("x"), Invalid),
        ("lake/a".into(), Invalid),
    ] {
        let opened = world.manager().open("w", &target, Existing::Overwrite);
        assert_eq!(refusal(opened), expected, "{target:?}");
    }
    assert_eq!(fs::read_dir(world.path("outside")).unwrap().count(), 1);
    assert_eq!(world.files(), ["theirs"]);
}

#[test]
fn the_catalogs_own_files_are_refused_even_inside_a_root() {
    let lake = Lake::new(Backend::Sqlite);
    symlink(lake.dir(), lake.path("alias")).unwrap();
    lake.configure("[leases]\nroots = ['alias']");
    for name in [
        "catalog.db",
        "catalog.db-wal",
        "alias/catalog.db-shm",
        "catalog.db-journal",
        "catalog.db-run",
    ] {
        lake.run(&["lease", "open", "--holder=w", "--overwrite", name])
            .exits(2)
            .says("catalog's own");
    }
    lake.run(&["lease", "open", "--holder=w", "catalog.db.csv"]).exits(0);
}

#[test]
fn a_target_has_one_writer_by_whatever_name_it_is_reached() {
    let mut world = World::new(Backend::Sqlite);
    symlink(&world.root, world.path("alias")).unwrap();
    world.reconfigure("roots = ['lake', 'alias', 'lake/day']");
    fs::create_dir(world.target("day")).unwrap();
    world.write("first", "day/a", "");
    for name in ["alias/day/a", "lake//day/./a"] {
        let target = world.path(name);
        assert_eq!(
            refusal(world.manager().open("second", &target, Existing::Keep)),
            ErrorKind::Held
        );
    }
}

#[test]
fn a_folder_swapped_for_a_link_leads_nowhere() {
    let mut world = with_outside();
    let (file, target) = (world.checkpointed("w", "day/precious"), world.target("day/precious"));
    let twin = world.path("outside").join(file.file_name().unwrap());
    fs::write(&twin, "safe twin").unwrap();
    fs::rename(world.target("day"), world.target("was day")).unwrap();
    symlink(world.path("outside"), world.target("day")).unwrap();
    assert_eq!(
        refusal(world.manager().commit("w", &file, None, Existing::Overwrite)),
        ErrorKind::Forbidden
    );
    world.manager().recover(&target, Salvage::Keep).unwrap_err();
    world.manager().recover(&target, Salvage::Discard).unwrap_err();
    assert_eq!([read(twin), read(world.path("outside/precious"))], ["safe twin", "precious"]);
    assert_eq!(fs::read_dir(world.path("outside")).unwrap().count(), 2);
}

#[test]
fn a_file_swapped_for_a_link_is_neither_published_nor_copied() {
    let mut world = with_outside();
    let file = world.checkpointed("w", "a");
    fs::remove_file(&file).unwrap();
    symlink(world.path("outside/precious"), &file).unwrap();
    assert_eq!(refusal(world.commit("w", &file)), ErrorKind::Forbidden);
    assert_eq!(world.manager().release("w", &file).unwrap().fate, Fate::Damaged);
    assert_eq!((world.files().len(), world.quarantined().len()), (0, 0));
    assert_eq!(read(world.path("outside/precious")), "precious");
}

#[test]
fn a_step_takes_only_a_temporary_file() {
    let mut world = with_outside();
    let published = world.target("published");
    fs::write(&published, "data").unwrap();
    assert_eq!(refusal(world.manager().abort("w", &published)), ErrorKind::Invalid);
    assert_eq!(refusal(world.commit("w", &published)), ErrorKind::Invalid);
    let outside = world.path(format!("outside/.a.leased.{}", "0".repeat(32)));
    fs::write(&outside, "data").unwrap();
    assert_eq!(refusal(world.manager().abort("w", &outside)), ErrorKind::Forbidden);
    assert!(published.exists() && outside.exists());
}

#[test]
fn a_file_whose_root_left_the_config_can_only_be_forgotten() {
    let mut world = World::new(Backend::Sqlite);
    world.checkpointed("w", "a");
    let target = world.target("a");
    world.reconfigure("");
    assert_eq!(refusal(world.manager().recover(&target, Salvage::Keep)), ErrorKind::Failed);
    world.manager().recover(&target, Salvage::Discard).unwrap();
    assert_eq!((world.list(), world.files()), (vec![], vec!["safetorn".into()]));
}

#[test]
fn the_plan_equals_the_sweep_for_a_discard_whose_root_left_the_config() {
    let mut world = World::new(Backend::Sqlite);
    world.checkpointed("w", "a");
    world.sql().run(
        "UPDATE lakesweep_files SET holder = NULL, state = 'discarding', length = NULL, retry_at = 0",
    );
    world.reconfigure("");
    for command in ["plan", "sweep"] {
        assert_eq!(world.run(&["--json", command]).exits(0).count("already_gone"), 1);
    }
    assert_eq!((world.list(), world.files()), (vec![], vec!["safetorn".into()]));
}
