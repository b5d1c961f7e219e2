//! How many calls are made to a store at once.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

/// How many calls to a server may be waiting for their answers.
pub(super) const REMOTE_CALLS: usize = 32;

/// The threads that suit a store's latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Workers {
    /// One for each core, because a call keeps its core busy.
    Local,
    /// Many, because a call mostly waits for the network or the disk.
    Remote,
}

static REMOTE: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().num_threads(REMOTE_CALLS).build().ok());

impl Workers {
    /// The threads for this many tasks that wait even for a local disk, as freeing its blocks does.
    pub(super) fn for_removing(tasks: usize) -> Self {
        if tasks > 1 { Self::Remote } else { Self::Local }
    }

    /// Runs `work` so that the parallel iterators and scopes in it use these threads.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        match self {
            Self::Remote if let Some(pool) = &*REMOTE => pool.install(work),
            _ => work(),
        }
    }

    /// How many files of one folder a thread takes at a time. It opens the folder once for them all.
    pub(super) fn files_at_a_time(self) -> usize {
        match self {
            Self::Local => 64,
            Self::Remote => 4,
        }
    }
}
