//! Spreads work over several connections to the catalog.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::catalog::{self, Catalog};
use crate::run::{Halt, Progress, Run, with_retry};
use crate::sync::lock;

/// Runs `work` on `catalog` and, at the same time, on further connections: `at_most` in all, and
/// no more than the config and the database allow to write.
pub(super) fn write_in_parallel(
    catalog: &mut Catalog,
    at_most: usize,
    work: impl Fn(&mut Catalog) + Sync,
) {
    let at_most = if catalog.has_concurrent_writers() { at_most } else { 1 };
    on_connections(catalog, at_most, work);
}

/// Calls `read` for each chunk of items, on up to `at_most` connections. The results are in the
/// order of the chunks.
pub(crate) fn read_in_parallel<I: Sync, T: Send>(
    run: &mut Run<'_>,
    stage: &str,
    chunks: &[&[I]],
    at_most: usize,
    read: impl Fn(&mut Catalog, &[I]) -> catalog::Result<T> + Sync,
) -> Result<Vec<T>, Halt> {
    let (control, next, results) = (run.control, AtomicUsize::new(0), Mutex::new(Vec::new()));
    let total = Some(chunks.iter().map(|chunk| chunk.len() as u64).sum());
    on_connections(run.catalog(), at_most, |catalog| {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && let Some(chunk) = chunks.get(index)
        {
            (control.progress)(Progress { stage, done: (index * chunks[0].len()) as u64, total });
            let result = match (control.stop)() {
                true => Err(Halt::Stopped),
                false => with_retry(control, || read(catalog, chunk)).map_err(Halt::from),
            };
            if result.is_err() {
                next.store(chunks.len(), Ordering::Relaxed);
            }
            lock(&results).push((index, result));
        }
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn on_connections(catalog: &mut Catalog, at_most: usize, work: impl Fn(&mut Catalog) + Sync) {
    let connect = |_| {
        // A server that takes no more connections only makes the work slower.
        let connected = catalog.connect_worker();
        connected.inspect_err(|error| tracing::warn!(%error, "using fewer connections")).ok()
    };
    let further: Vec<_> =
        (1..catalog.config().connections.min(at_most)).map_while(connect).collect();
    let (work, span) = (&work, tracing::Span::current());
    thread::scope(|scope| {
        for mut connection in further {
            let span = &span;
            scope.spawn(move || span.in_scope(|| work(&mut connection)));
        }
        work(catalog);
    });
}
