//! A scratch lake, driven through the real binary and plain SQL, on either database.

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports, unused_macros)]

mod lake;
mod pgbouncer;
mod postgres;
mod sql;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use lake::{Backend, Lake, Ran};
pub use pgbouncer::{PgBouncer, Pool};
pub use postgres::Postgres;
pub use sql::{Sql, numbers};

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;

/// For each `fn name(backend: Backend)`, a test on both databases: `name::sqlite`, and
/// `name::postgres` and `name::pgbouncer`, which reaches PostgreSQL through a pooler.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name($crate::support::Backend::Sqlite);
            }

            #[test]
            fn postgres() {
                super::$name($crate::support::Backend::Postgres);
            }

            #[test]
            fn pgbouncer() {
                super::$name($crate::support::Backend::PgBouncer);
            }
        }
    )*};
}
pub(crate) use on_both;

/// The path of a program that `scripts/tool` knows, fetched if need be.
pub fn tool(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool");
    let output = Command::new(script).arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "cannot find or fetch {name}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// A loopback port that was free a moment ago. The kernel may offer one again before its server has
/// bound it, so none is returned twice.
pub fn free_port() -> u16 {
    static RETURNED: std::sync::Mutex<Vec<u16>> = std::sync::Mutex::new(Vec::new());
    let offer = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut returned = RETURNED.lock().unwrap();
    let port = std::iter::repeat_with(offer).find(|port| !returned.contains(port)).unwrap();
    returned.push(port);
    port
}

/// Waits for another process to bring something about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
