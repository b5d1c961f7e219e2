//! `make demo`: builds a small lake in a folder, sweeps each kind of garbage in it, and undoes a sweep.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rusqlite::Connection;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const FLINK_OUTPUT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flink/corpus/filesink-inline.tar.gz");
const FLINK_CHECKPOINTS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints/three-claims.tar.gz");

const LAKE_CONFIG: &str = r#"[catalog]
database = "catalog.db"

[leases]
roots = ["exports"]

[[flink]]
name = "events"
output = "out"
state = ["checkpoints"]

[[checkpoints]]
name = "ledger"
root = "ledger/checkpoints"
"#;

/// What an application leaves after some days: `orders` has a version that was replaced yesterday
/// and one that was replaced a moment ago, and `returns` crashed in its first write.
const DATASETS: &str = "
    CREATE TEMP TABLE writes AS
    SELECT column1 AS id, (unixepoch() - column2 * 3600) * 1000 AS version
    FROM (VALUES ('orders', 170), ('orders', 26), ('orders', 0), ('returns', 50));
    INSERT INTO partition_chunks
    WITH RECURSIVE keys (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM keys WHERE n < 600)
    SELECT id, version, 'part-' || n, randomblob(200) FROM writes, keys;
    INSERT INTO multi_splits SELECT * FROM partition_chunks;
    INSERT INTO sources VALUES ('warehouse', NULL);
    INSERT OR REPLACE INTO datasets
    SELECT id, 'warehouse', 'physical', version FROM writes WHERE id = 'orders' ORDER BY version;
    UPDATE lakesweep_retired SET retired_at = (unixepoch() - 26 * 3600) * 1000
    WHERE version = (SELECT min(version) FROM writes)";

const APP_CONFIG: &str = r#"[catalog]
database = "app.db"

[[catalog.tables]]
name = "runs"
time = "finished_at"
older_than = "30d"
with = ["logs"]
"#;

/// A run on each of the last 100 days, with five lines of log for each.
const APP_TABLES: &str = "
    CREATE TABLE runs (id INTEGER PRIMARY KEY, finished_at TEXT);
    CREATE INDEX runs_by_time ON runs (finished_at);
    CREATE TABLE logs (id INTEGER PRIMARY KEY, run INTEGER REFERENCES runs, line TEXT);
    CREATE INDEX logs_by_run ON logs (run);
    INSERT INTO runs
    WITH RECURSIVE days (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM days WHERE n < 100)
    SELECT n, datetime('now', (n - 100) || ' days', '-1 hour') FROM days;
    INSERT INTO logs (run, line) SELECT id, 'step ' || column1 FROM runs, (VALUES (1), (2), (3), (4), (5))";

fn main() -> Result {
    let [_, binary, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: demo BINARY NEW-FOLDER".into());
    };
    let demo = Demo { binary: fs::canonicalize(binary)?, folder: folder.into() };
    fs::create_dir(folder)?;
    demo.build_lake()?;
    demo.sweep_lake()?;
    demo.sweep_and_undo_rows()?;
    println!("\nTo go on: cd {folder} && {} undo last --only events", demo.binary.display());
    Ok(())
}

struct Demo {
    binary: PathBuf,
    folder: PathBuf,
}

impl Demo {
    fn build_lake(&self) -> Result {
        fs::write(self.folder.join("lakesweep.toml"), LAKE_CONFIG)?;
        for (archive, folder) in [(FLINK_OUTPUT, "."), (FLINK_CHECKPOINTS, "ledger")] {
            fs::create_dir_all(self.folder.join(folder))?;
            self.run(Command::new("tar").args(["--no-same-owner", "-C", folder, "-xzf", archive]))?;
        }
        fs::create_dir(self.folder.join("exports"))?;
        self.run(&mut self.lakesweep("init"))?;
        let catalog = Connection::open(self.folder.join("catalog.db"))?;
        catalog.execute_batch(DATASETS)?;

        // A writer begins a file, and then is not heard from for an hour.
        let file =
            self.run(&mut self.lakesweep("lease open exports/report.csv --holder nightly"))?;
        fs::write(file.trim_end(), "day,total\n2027-01-01,")?;
        catalog.execute("UPDATE lakesweep_leases SET renewed_at = renewed_at - 3600000", [])?;
        Ok(())
    }

    fn sweep_lake(&self) -> Result {
        chapter(
            "1. The plan",
            "This lake has four targets, each with a different kind of garbage. A plan changes nothing.\n\
             The Flink files are recordings, so the plan rightly says that their jobs have gone quiet.",
        );
        self.show("plan")?;
        chapter(
            "2. Flink output",
            "A real Flink job crashed and was restored. It left in-progress files that nothing will\n\
             finish. They go to the quarantine. Those that a checkpoint still refers to are kept.",
        );
        self.show("sweep --only events")?;
        chapter(
            "3. Checkpoint folders",
            "A Flink job was restored several times, and each time left its old folder behind. The\n\
             state files that no checkpoint needs go to the quarantine.",
        );
        self.show("sweep --only ledger")?;
        chapter(
            "4. An expired lease",
            "A program began to write exports/report.csv, and died an hour ago. Its lease has expired,\n\
             so its unfinished file goes to the quarantine.",
        );
        self.show("sweep --only leases")?;
        chapter(
            "5. Old versions of a dataset",
            "A version of `orders` was replaced yesterday, so its rows go. Versions that became unused\n\
             only now are kept for a grace period, because a query may still be reading them.",
        );
        self.show("sweep --only catalog")
    }

    fn sweep_and_undo_rows(&self) -> Result {
        fs::write(self.folder.join("app.toml"), APP_CONFIG)?;
        let app = Connection::open(self.folder.join("app.db"))?;
        app.execute_batch(APP_TABLES)?;
        self.run(&mut self.lakesweep("init --config app.toml"))?;
        let count_rows = || -> Result<(i64, i64)> {
            let sql = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM logs)";
            let (runs, logs) = app.query_row(sql, [], |row| row.try_into())?;
            println!("\napp.db has {runs} runs and {logs} lines of log.");
            Ok((runs, logs))
        };

        chapter(
            "6. Your own tables",
            "An application has 100 days of runs. This app.toml keeps 30 days of them, with their logs:",
        );
        println!();
        APP_CONFIG.lines().for_each(|line| println!("    {line}"));
        let before = count_rows()?;
        self.show("sweep --config app.toml")?;
        let swept = count_rows()?;
        chapter("7. Undo", "For 7 days, one command brings back whatever a run removed.");
        self.show("undo last --config app.toml")?;
        match (count_rows()? == before, swept < before) {
            (true, true) => Ok(()),
            _ => Err("the rows were not deleted and then restored".into()),
        }
    }

    /// Runs lakesweep as a user would, and prints the command and its output.
    fn show(&self, args: &str) -> Result {
        println!("\n$ lakesweep {args}");
        self.run(self.lakesweep(args).stdout(Stdio::inherit())).map(drop)
    }

    /// The variables are removed so that the demo can never sweep the user's own data.
    fn lakesweep(&self, args: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(args.split(' '))
            .env_remove("LAKESWEEP_CONFIG")
            .env_remove("LAKESWEEP_CATALOG");
        command
    }

    /// Returns what the command printed, unless that went to the terminal.
    fn run(&self, command: &mut Command) -> Result<String> {
        let output = command.current_dir(&self.folder).stderr(Stdio::inherit()).output()?;
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout)?),
            false => Err(format!("{command:?}: {}", output.status).into()),
        }
    }
}

fn chapter(title: &str, story: &str) {
    println!("\n\n{title}\n{}\n{story}", "=".repeat(title.len()));
}
