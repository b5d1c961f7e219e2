//! The PostgreSQL backend. It keeps no state in the server's session, so it also works through a
//! pooler in transaction mode, such as PgBouncer.
//!
//! Its main modules, from the lowest layer up: `wire` moves messages, `connect` finds a server and logs in, `client` runs
//! statements, and `session` puts each of them in a transaction.
//!
//! It is built on the messages of `postgres-protocol` and not on `tokio-postgres`, which prepares
//! statements of its own to look up types and never closes them. Behind a pooler, those would stay
//! in the application's sessions.

mod authenticate;
mod client;
mod connect;
mod options;
mod password_file;
mod run_lock;
mod session;
mod settings;
mod tls;
mod types;
mod wire;

use std::ops::ControlFlow;

use run_lock::RunLock;
use session::Session;

use super::backend::{Access, Backend, RowVisitor, Syntax, TransactionKind};
use super::value::Value;
use crate::catalog::error::Result;
use crate::config::{PostgresAddress, Secret};
use crate::report::RunId;

const SYNTAX: Syntax = Syntax {
    choose: |sql| sql.postgres,
    table_exists: "SELECT 1 WHERE to_regclass($1::text) IS NOT NULL",
    name_is_taken: "SELECT 1 WHERE to_regclass(quote_ident(current_schema()) || '.' || $1::text) IS NOT NULL",
    current_time: "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    share_lock: " FOR SHARE",
    update_lock: " FOR UPDATE",
};

pub(super) struct Postgres {
    session: Session,
    run_lock: Option<RunLock>,
}

impl Postgres {
    pub fn open(
        address: &PostgresAddress,
        password: Option<&Secret>,
        access: Access,
    ) -> Result<Self> {
        let mut session = Session::new(address.clone(), password.cloned(), access);
        session.connect()?;
        Ok(Self { session, run_lock: None })
    }
}

impl Backend for Postgres {
    fn syntax(&self) -> &'static Syntax {
        &SYNTAX
    }

    fn begin(&mut self, kind: TransactionKind) -> Result<()> {
        self.session.begin(kind)
    }

    fn commit(&mut self) -> Result<()> {
        self.session.commit()
    }

    fn rollback(&mut self) {
        self.session.rollback();
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.session.in_transaction(|client| client.script(sql))
    }

    fn execute(&mut self, sql: &str, sets: &[&[Value]]) -> Result<Vec<u64>> {
        if sets.is_empty() {
            return Ok(Vec::new());
        }
        self.session.in_transaction(|client| client.execute(sql, sets))
    }

    fn query(&mut self, sql: &str, sets: &[&[Value]], visit: RowVisitor<'_>) -> Result<()> {
        if sets.is_empty() {
            return Ok(());
        }
        self.session.in_transaction(|client| client.query(sql, sets, visit))
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<String>> {
        self.session.in_transaction(|client| client.column_names(sql))
    }

    fn acquire_run_lock(&mut self, run: RunId) -> Result<()> {
        self.run_lock = Some(RunLock::acquire(&mut self.session, run)?);
        Ok(())
    }

    fn release_run_lock(&mut self) {
        if let Some(lock) = self.run_lock.take() {
            lock.release(&mut self.session);
        }
    }

    fn is_run_locked(&mut self, run: RunId) -> Result<bool> {
        RunLock::is_held(&mut self.session, run)
    }

    fn skip_syncs(&mut self) -> Result<()> {
        self.session.skip_syncs();
        Ok(())
    }

    fn lock_fence(&mut self) -> Result<()> {
        // Waiting for the row would not do: new sharers of a row lock overtake a waiting writer, so
        // the overlapping transactions of a run's workers could hold it off for ever.
        self.script("LOCK TABLE lakesweep_state IN EXCLUSIVE MODE")
    }

    fn lock_migrations(&mut self) -> Result<()> {
        self.script("SELECT pg_advisory_xact_lock(hashtext('lakesweep init'))")
    }

    fn publications_in_use(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT pubname::text FROM pg_publication_tables \
                   WHERE schemaname = current_schema() AND tablename = 'lakesweep_migrations' \
                   AND EXISTS (SELECT FROM pg_replication_slots \
                               WHERE database = current_database() AND plugin = 'pgoutput') \
                   ORDER BY 1";
        let mut names = Vec::new();
        self.query(sql, &[&[]], &mut |_, row| {
            names.push(row.get(0)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(names)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.session.rollback();
        self.release_run_lock();
    }
}
