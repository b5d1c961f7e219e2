//! A real PostgreSQL server on loopback, which ends with the process that started it.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use rustix::process::{Pid, Signal, kill_process};

use super::{Sql, eventually, free_port, tool};

const NOBODY: u32 = 65534;

/// A scratch folder for a server. A static is never dropped, so a helper process waits for the end of
/// the tests, and then stops the server and removes the folder.
pub(super) struct Janitor {
    pub dir: PathBuf,
    process: Child,
}

impl Janitor {
    /// The server writes its process id in the first line of `pid_file`, inside the folder.
    /// `signal` must be one that ends it at once, such as `KILL`.
    pub fn start(pid_file: &str, signal: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("lakesweep-server").tempdir().unwrap().keep();
        give_to_server(&dir);
        let clean_up = r#"read _; kill -"$2" "$(head -1 "$0/$1")"; sleep 1; rm -rf "$0""#;
        let mut command = Command::new("sh");
        command.args(["-c", clean_up]).arg(&dir).args([pid_file, signal]);
        // In a group of its own, it outlives a Ctrl-C that ends the tests.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { dir, process: command.spawn().unwrap() }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// A command for a server that refuses to run as root.
pub(super) fn unprivileged(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(tool(program));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir);
    command
}

fn give_to_server(path: &Path) {
    if rustix::process::geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

pub struct Postgres {
    /// Holds the data, and anything else that the server must read.
    pub dir: PathBuf,
    pub port: u16,
    settings: Vec<String>,
    server: Option<Child>,
    _janitor: Janitor,
}

impl Postgres {
    /// The server that the tests of one binary share.
    pub fn shared() -> &'static Self {
        static SERVER: OnceLock<Postgres> = OnceLock::new();
        SERVER.get_or_init(|| Self::start(&["fsync=off", "max_connections=200"]))
    }

    /// A server of one's own, with settings such as `listen_addresses=*`.
    pub fn start(settings: &[&str]) -> Self {
        let janitor = Janitor::start("data/postmaster.pid", "QUIT");
        let mut postgres = Self {
            dir: janitor.dir.clone(),
            port: free_port(),
            settings: settings.iter().map(|setting| setting.to_string()).collect(),
            server: None,
            _janitor: janitor,
        };
        let arguments =
            ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"];
        let made = postgres.program("initdb").args(arguments).output().unwrap();
        assert!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));
        postgres.resume(&[]);
        postgres
    }

    /// Makes the server's user the owner of a file.
    pub fn give(&self, path: &Path) {
        give_to_server(path);
    }

    fn program(&self, name: &str) -> Command {
        let mut command = unprivileged(name, &self.dir);
        command.arg("-D").arg(self.dir.join("data"));
        command
    }

    /// Stops the server: `INT` is a fast shutdown, and `QUIT` a crash.
    pub fn stop(&mut self, signal: Signal) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), signal).unwrap();
            server.wait().unwrap();
        }
    }

    /// Starts a stopped server again, with further settings.
    pub fn resume(&mut self, settings: &[&str]) {
        self.settings.extend(settings.iter().map(|setting| setting.to_string()));
        let log = self.dir.join("log");
        let mut command = self.program("postgres");
        command.args(["-c", "listen_addresses=127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        let server =
            command.stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let server = self.server.insert(server);
        eventually("PostgreSQL is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(server.try_wait().unwrap().is_none(), "PostgreSQL ended: {log}");
            // A standby accepts "read-only connections".
            log.contains("is ready to accept")
        });
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// The URL of a new, empty database.
    pub fn create_database(&self) -> String {
        let name = format!("lake_{}", uuid::Uuid::new_v4().simple());
        Sql::try_open(&self.url("postgres")).unwrap().run(&format!("CREATE DATABASE {name}"));
        self.url(&name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop(Signal::QUIT);
    }
}
