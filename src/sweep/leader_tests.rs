//! Leases as a leader's connection sees them. Only the service can open such a connection, so these
//! tests are inside the crate.

use std::fs;

use tempfile::TempDir;

use crate::catalog::{self, Catalog};
use crate::config::Config;
use crate::lease::{Existing, Manager, Monitor, State};
use crate::sweep::{self, Control, Options};

const HARD_LIMIT_SECONDS: i64 = 20;

/// A catalog with a stopped clock and one leased file, and a leader's connection to it.
struct Fixture {
    config: Config,
    leader: Catalog,
    monitor: Monitor,
    sql: rusqlite::Connection,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().join("lake");
        fs::create_dir(&root).unwrap();
        let text = "[leases]\nroots = 'lake'\nsoft_limit = '20s'\nhard_limit = '20s'";
        let config = Config::parse(text, &folder.path().join("lakesweep.toml")).unwrap();
        let epoch = Catalog::open(&config.catalog).unwrap().raise_epoch("first").unwrap();
        let sql = rusqlite::Connection::open(folder.path().join("catalog.db")).unwrap();
        sql.execute_batch(
            "CREATE TABLE test_clock AS SELECT now_ms FROM lakesweep_clock;
             DROP VIEW lakesweep_clock;
             CREATE VIEW lakesweep_clock AS SELECT now_ms FROM test_clock",
        )
        .unwrap();
        let mut leader = Catalog::open_as_leader(&config.catalog, epoch).unwrap();
        Manager::new(&mut leader, &config).open("writer", &root.join("a"), Existing::Keep).unwrap();
        Self { config, leader, monitor: Monitor::default(), sql, _folder: folder }
    }

    fn advance_clock(&self, seconds: i64) {
        self.sql.execute("UPDATE test_clock SET now_ms = now_ms + 1000 * ?", [seconds]).unwrap();
    }

    fn run_monitor_for(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.monitor.tick(&mut self.leader, &self.config).unwrap();
            self.advance_clock(1);
        }
    }

    fn sweep(&mut self) -> Result<(), sweep::Error> {
        sweep::sweep(&mut self.leader, &self.config, Options::default(), Control::default())
            .map(drop)
    }

    fn leased_states(&mut self) -> Vec<State> {
        let files = Manager::new(&mut self.leader, &self.config).list(None, "", 10).unwrap();
        files.into_iter().map(|file| file.state).collect()
    }
}

#[test]
fn a_leaders_sweep_counts_only_the_time_during_which_the_monitor_ran() {
    let mut fixture = Fixture::new();
    fixture.advance_clock(100 * HARD_LIMIT_SECONDS);
    fixture.sweep().unwrap();
    assert_eq!(fixture.leased_states(), [State::InProgress]);

    fixture.run_monitor_for(HARD_LIMIT_SECONDS);
    assert_eq!(fixture.leased_states(), [State::InProgress]);
    fixture.sweep().unwrap();
    assert_eq!(fixture.leased_states(), []);
}

#[test]
fn a_replaced_leader_can_neither_expire_a_lease_nor_begin_a_sweep() {
    let mut fixture = Fixture::new();
    fixture.run_monitor_for(HARD_LIMIT_SECONDS);
    Catalog::open(&fixture.config.catalog).unwrap().raise_epoch("second").unwrap();

    let tick = fixture.monitor.tick(&mut fixture.leader, &fixture.config);
    assert!(matches!(tick, Err(catalog::Error::Fenced)), "{tick:?}");
    assert!(matches!(fixture.sweep(), Err(sweep::Error::Catalog(catalog::Error::Fenced))));
    assert_eq!(fixture.leased_states(), [State::InProgress]);
}
