//! What only a server can do: open transactions, locks, restarts, logins and TLS.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io, thread};

use lakesweep::report::{Outcome, Status};
use rustix::process::Signal;

use crate::fixture::{NOW, TestCatalog, ago, listing, total};
use crate::support::{Backend, Lake, Postgres, Ran, Sql, eventually, tool};

fn start_sweep(lake: &Lake) -> Child {
    lake.command(&["--json", "sweep"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn finish(sweep: Child) -> Ran {
    sweep.wait_with_output().unwrap().into()
}

/// Waits until the sweep, or another program, is seen waiting for a lock. Returns since when.
fn blocked(lake: &Lake, sweep: bool) -> String {
    let sql = format!(
        "SELECT query_start FROM pg_stat_activity WHERE datname = current_database() \
         AND wait_event_type = 'Lock' AND (application_name = 'lakesweep') = {sweep}"
    );
    let (observer, mut since) = (lake.sql(), None);
    eventually("a lock is waited for", || {
        since = observer.rows(&sql).pop();
        since.is_some()
    });
    since.unwrap()
}

#[test]
fn cannot_delete_a_version_that_an_open_transaction_makes_current() {
    for (end, deleted) in [("COMMIT", 0), ("ROLLBACK", 10)] {
        let fixture = TestCatalog::with_an_orphan(Backend::Postgres);
        fixture.set_clock(ago(3));
        fixture.store("new", &[ago(90)], 5);
        fixture.configure("[retention]\ngrace = '30d'");
        assert_eq!(fixture.sweep(), 0);
        fixture.configure("");
        fixture.set_clock(NOW);
        fixture.sql.run(&format!("BEGIN; {}; {}", listing("d", ago(90)), listing("new", ago(90))));
        let sweep = start_sweep(&fixture);
        // A second wait shows that the first one timed out, and was retried.
        let first = blocked(&fixture, true);
        eventually("the sweep tries again", || blocked(&fixture, true) != first);
        fixture.sql.run(end);
        assert_eq!(finish(sweep).exits(0).count("deleted"), 2 * deleted);
        assert_eq!(fixture.rows() as u64, 30 - 2 * deleted);
    }
}

/// A trigger stalls the sweep after its recheck, until the test gives up an advisory lock.
const STALL: &str =
    "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS
    $$ BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END $$;
    CREATE TRIGGER stall BEFORE DELETE ON partition_chunks EXECUTE FUNCTION stall();
    SELECT pg_advisory_lock(7)";

#[test]
fn a_writer_that_comes_after_the_recheck_is_refused_at_any_isolation_level() {
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let fixture = TestCatalog::with_an_orphan(Backend::Postgres);
        fixture.sql.run(STALL);
        let sweep = start_sweep(&fixture);
        blocked(&fixture, true);
        let (writer, rollback) = (fixture.lake.sql(), listing("d", ago(90)));
        let writer = thread::spawn(move || {
            writer.try_run(&format!("BEGIN ISOLATION LEVEL {level}; {rollback}; COMMIT"))
        });
        blocked(&fixture, false);
        fixture.sql.run("SELECT pg_advisory_unlock(7)");
        let refusal = writer.join().unwrap().unwrap_err();
        assert!(
            refusal.contains("has been swept") || refusal.contains("could not serialize"),
            "{refusal}"
        );
        assert_eq!(finish(sweep).exits(0).count("deleted"), 10);
    }
}

#[test]
fn a_deadlock_is_retried() {
    let fixture = TestCatalog::with_an_orphan(Backend::Postgres);
    let name = fixture.sql.rows("SELECT current_database()").remove(0);
    // The sweep is the one to notice, and so the one to be aborted.
    fixture.sql.run(&format!(
        "ALTER DATABASE {name} SET deadlock_timeout = '200ms'; SET deadlock_timeout = '1min'"
    ));
    fixture
        .sql
        .run(&STALL.replace("pg_advisory_xact_lock(7)", "pg_sleep(0.5), pg_advisory_xact_lock(7)"));
    let sweep = start_sweep(&fixture);
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    eventually("the sweep holds the gate", || fixture.sql.number(sleeping) > 0);
    fixture.list("d", ago(50));
    fixture.sql.run("SELECT pg_advisory_unlock(7)");
    assert_eq!(finish(sweep).exits(0).count("deleted"), 10);
    let deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()";
    eventually("the deadlock is on record", || fixture.sql.number(deadlocks) > 0);
}

#[test]
fn a_restart_or_a_crash_in_mid_sweep_ends_like_an_undisturbed_run() {
    // With this delay, the crash would lose any commit that was not synced.
    let mut server = Postgres::start(&["wal_writer_delay=10s"]);
    let fixture = TestCatalog::on(Lake::on(&server.create_database()));
    fixture.list("d", ago(50));
    fixture.store("d", &[ago(50)], 6000);
    fixture.store_replaced("d", &[ago(90)], 6000);
    let report = thread::scope(|scope| {
        let (stop, stops) = std::sync::mpsc::sync_channel(0);
        let (stopped, is_stopped) = std::sync::mpsc::sync_channel(0);
        let server = &mut server;
        scope.spawn(move || {
            for signal in stops {
                server.stop(signal);
                stopped.send(()).unwrap();
                server.resume(&[]);
            }
        });
        fixture.sweep_with(move |before, _| {
            if let Some(&signal) = [Signal::INT, Signal::QUIT].get(before.wrapping_sub(1)) {
                stop.send(signal).unwrap();
                is_stopped.recv().unwrap();
            }
        })
    });
    assert_eq!((report.status, total(&report, Outcome::Deleted)), (Status::Done, 12_000));
    assert_eq!(fixture.json(&["runs"])["runs"][0]["rows_deleted"], 12_000);
    assert_eq!(
        fixture.lake.sql().rows("SELECT version, count(*) FROM multi_splits GROUP BY 1"),
        [format!("{} 6000", ago(50))]
    );
}

/// Relays connections to the shared server, and once loses the answer to the commit of a delete.
fn lossy_relay() -> (u16, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, lost) = (listener.local_addr().unwrap().port(), Arc::new(AtomicBool::new(false)));
    let flag = lost.clone();
    let relay = move |mut client: TcpStream| {
        let mut server = TcpStream::connect(("127.0.0.1", Postgres::shared().port)).unwrap();
        let (mut from, mut to, lost) =
            (client.try_clone().unwrap(), server.try_clone().unwrap(), flag.clone());
        thread::spawn(move || {
            io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both))
        });
        thread::spawn(move || {
            let (mut buffer, mut deleted) = ([0; 1 << 16], false);
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                let says = |words: &str| {
                    memchr::memmem::find(&buffer[..length], words.as_bytes()).is_some()
                };
                deleted |= says("DELETE 1");
                if deleted && says("COMMIT") && !lost.swap(true, Ordering::SeqCst)
                    || client.write_all(&buffer[..length]).is_err()
                {
                    break;
                }
            }
            client.shutdown(Shutdown::Both)
        });
    };
    thread::spawn(move || listener.incoming().flatten().for_each(relay));
    (port, lost)
}

#[test]
fn a_commit_whose_answer_is_lost_is_counted_once() {
    let (fixture, (port, lost)) = (TestCatalog::with_an_orphan(Backend::Postgres), lossy_relay());
    let url =
        fixture.database.replace(&format!(":{}/", Postgres::shared().port), &format!(":{port}/"));
    let ran = fixture.run(&["--json", "--catalog", &url, "sweep"]).exits(0);
    assert!(lost.load(Ordering::SeqCst));
    assert_eq!((ran.count("deleted"), ran.count("already_gone")), (10, 0));
}

/// The lake's URL for a new login with these rights.
fn login(lake: &Lake, sql: &Sql, grants: &str) -> String {
    let role = format!("role_{}", uuid::Uuid::new_v4().simple());
    sql.run(&format!("CREATE ROLE {role} LOGIN; GRANT {grants} TO {role}"));
    lake.database.replace("postgres@", &format!("{role}@"))
}

#[test]
fn a_writer_needs_no_rights_on_our_tables() {
    let fixture = TestCatalog::with_an_orphan(Backend::Postgres);
    let writer = Sql::try_open(&login(&fixture, &fixture.sql, "ALL ON datasets")).unwrap();
    writer.run(&listing("d", ago(1)));
    fixture.sweep();
    assert_eq!(fixture.versions("d"), [ago(50)]);
}

#[test]
fn verifies_the_server_over_tls_and_never_shows_the_password() {
    let mut server = Postgres::start(&[]);
    let url = server.create_database();
    Sql::try_open(&url).unwrap().run("ALTER ROLE postgres PASSWORD 'hunter2'");
    server.stop(Signal::INT);
    for name in ["server", "stranger"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.crt -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        Ran::of(
            Command::new(tool("openssl"))
                .args(request.split(' '))
                .current_dir(server.dir.join("data")),
        )
        .exits(0);
    }
    let data = server.dir.join("data");
    server.give(&data.join("server.key"));
    fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256").unwrap();
    server.resume(&["ssl=on"]);

    let init = |password: &str, options: &str| {
        let url = url.replace("postgres@", &format!("postgres:{password}@"));
        let ran = Lake::on(&format!("{url}?{options}")).run(&["--verbose", "init"]);
        assert!(!format!("{ran:?}").contains("hunter"), "{ran:?}");
        ran
    };
    let trusting = |name| format!("sslmode=verify-full&sslrootcert={}/{name}.crt", data.display());
    init("hunter2", &trusting("server")).exits(0);
    init("hunter2", "").exits(0);
    init("hunter2", &trusting("stranger")).exits(1).says("certificate");
    init("hunter2", "sslmode=disable").exits(1);
    init("hunter3", "").exits(1).says("password authentication failed");
}

#[test]
fn sweeps_and_undoes_in_a_database_that_publishes_all_tables() {
    let fixture = TestCatalog::with_an_orphan(Backend::Postgres);
    fixture.sql.run("CREATE PUBLICATION everything FOR ALL TABLES");
    assert_eq!(fixture.sweep(), 10);
    fixture.run(&["undo", "last"]).exits(0);
    assert_eq!(fixture.rows(), 20);
    let without_identity = fixture.sql.rows(
        "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND relname LIKE 'lakesweep%' AND relreplident <> 'f'
         AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary)",
    );
    assert_eq!(without_identity, [""; 0]);
}

#[test]
fn init_creates_no_table_that_could_stop_a_subscriber_unless_it_is_forced() {
    let server = Postgres::start(&["wal_level=logical", "fsync=off"]);
    let publishing = |tables: &str, slot: &str| {
        let lake = Lake::on(&server.create_database());
        lake.sql().run(&format!("CREATE TABLE own (id int); CREATE PUBLICATION feed FOR {tables}"));
        if !slot.is_empty() {
            lake.sql()
                .run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
        }
        lake
    };
    publishing("TABLE own", "by_name").run(&["init"]).exits(0);
    publishing("ALL TABLES", "").run(&["init"]).exits(0);

    let lake = publishing("ALL TABLES", "everything");
    lake.run(&["init"]).exits(1).says("the publication \"feed\"");
    assert_eq!(lake.sql().rows("SELECT tablename::text FROM pg_publication_tables"), ["own"]);
    lake.run(&["init", "--force"]).exits(0);
    lake.run(&["init"]).exits(0);
    lake.run(&["sweep"]).exits(0);
}
