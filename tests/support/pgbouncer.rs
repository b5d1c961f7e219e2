//! A real PgBouncer in transaction mode, in front of a test's PostgreSQL server.

use std::fs::{self, File};
use std::process::{Child, Stdio};
use std::sync::OnceLock;
use std::thread;

use super::postgres::{Janitor, unprivileged};
use super::{Postgres, Sql, eventually, free_port};

/// What a client could leave in a server's session, for the next client to meet. PgBouncer itself
/// sets the encoding for each client.
const LEFT_IN_SESSION: &str = "
    SELECT 'the setting ' || name || ' = ' || setting FROM pg_settings
    WHERE source = 'session' AND name <> 'client_encoding' AND setting <> ''
    UNION ALL SELECT 'the statement ' || statement FROM pg_prepared_statements
    WHERE name NOT LIKE 'PGBOUNCER%'
    UNION ALL SELECT 'an advisory lock' FROM pg_locks
    WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'the table ' || relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
    UNION ALL SELECT 'the cursor ' || name FROM pg_cursors WHERE name <> ''
    UNION ALL SELECT 'the channel ' || pg_listening_channels()";

pub struct PgBouncer {
    port: u16,
    server_port: u16,
    pool_size: usize,
    process: Child,
    _janitor: Janitor,
}

impl PgBouncer {
    /// The pooler that the tests of one binary share, in front of [`Postgres::shared`].
    pub fn shared() -> &'static Self {
        static POOLER: OnceLock<PgBouncer> = OnceLock::new();
        POOLER.get_or_init(|| Self::start(Postgres::shared(), 4))
    }

    /// A pooler that opens at most `pool_size` sessions for each database.
    pub fn start(server: &Postgres, pool_size: usize) -> Self {
        // Before 1.23, PgBouncer has no handler for SIGQUIT. It then inherits a shell's choice to
        // ignore that signal in a background job.
        let janitor = Janitor::start("pgbouncer.pid", "KILL");
        let (dir, port, server_port) = (&janitor.dir, free_port(), server.port);
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={server_port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\nadmin_users = postgres\npidfile = pgbouncer.pid\n\
             pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n\
             max_client_conn = 500\nlog_connections = 0\nlog_disconnections = 0\n"
        );
        fs::write(dir.join("pgbouncer.ini"), config).unwrap();
        let log = dir.join("log");
        let mut command = unprivileged("pgbouncer", dir);
        command.arg("pgbouncer.ini").stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let mut process = command.spawn().unwrap();
        eventually("PgBouncer is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "PgBouncer ended: {log}");
            log.contains("process up")
        });
        Self { port, server_port, pool_size, process, _janitor: janitor }
    }

    /// The pool of the database at this URL. All its sessions are opened now, so that a client's
    /// consecutive transactions run in different ones.
    pub fn pool(&self, direct_url: &str) -> Pool {
        let url =
            direct_url.replace(&format!(":{}/", self.server_port), &format!(":{}/", self.port));
        let pool = Pool { url, size: self.pool_size };
        pool.assert_sessions_are_clean();
        pool
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The sessions of one database. When it is dropped, it asserts that nothing was left in them.
pub struct Pool {
    pub url: String,
    size: usize,
}

impl Pool {
    /// Looks at every session as the application would find it.
    pub fn assert_sessions_are_clean(&self) {
        let clients: Vec<_> = (0..self.size).map(|_| Sql::try_open(&self.url).unwrap()).collect();
        // Each open transaction occupies a different session.
        clients.iter().for_each(|client| client.run("BEGIN"));
        for client in &clients {
            assert_eq!(client.rows(LEFT_IN_SESSION), [""; 0], "left in a pooled session");
            client.run("COMMIT");
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        self.assert_sessions_are_clean();
        // Close the sessions, or those of many tests would fill the server.
        let (pooler, database) = self.url.rsplit_once('/').unwrap();
        Sql::try_open(&format!("{pooler}/pgbouncer")).unwrap().run(&format!("KILL {database}"));
    }
}
