//! The engine that every sweep of rows uses: transactions on several connections, undo and purge.
//! Its SQL is in [`crate::catalog::archive`].

mod connections;
mod purge;
mod sizer;
mod space;
mod undo;
mod workers;

pub(crate) use connections::read_in_parallel;
pub(crate) use purge::{purge_and_measure, purge_time};
pub(crate) use sizer::TransactionSizer;
pub(crate) use space::report_space;
pub(crate) use undo::{UndoRows, restore};
pub(crate) use workers::{Committed, Worker, with_workers};
