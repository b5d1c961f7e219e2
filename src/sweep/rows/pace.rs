//! Sizing each transaction by how long the last one took.

use std::time::Duration;

/// How long a transaction should keep other writers waiting.
const TARGET: Duration = Duration::from_millis(25);
const FIRST_ROWS: u64 = 512;
/// A transaction takes at most this many times the rows of the last one.
const GROWTH: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// How many rows the next transaction takes.
    pub rows: u64,
    /// The quickest recheck so far, which stands for what a transaction costs however small it is.
    overhead: Option<Duration>,
}

impl Pace {
    pub const FIRST: Self = Self { rows: FIRST_ROWS, overhead: None };

    /// A slow `keep` stretches it, or there would be no time for deleting and the sweep would never end.
    pub fn allowed(self, recheck: Duration) -> Duration {
        TARGET.max(2 * self.overhead(recheck))
    }

    fn overhead(self, recheck: Duration) -> Duration {
        self.overhead.map_or(recheck, |overhead| overhead.min(recheck))
    }

    /// After a transaction of so many rows, which took `held` in all.
    pub fn after(self, rows: u64, recheck: Duration, held: Duration) -> Self {
        let overhead = self.overhead(recheck);
        let speed =
            (self.allowed(recheck) - overhead).div_duration_f64(held.saturating_sub(overhead));
        let rows = ((rows as f64 * speed) as u64).clamp(1, self.rows * GROWTH);
        Self { rows, overhead: Some(overhead) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length of a transaction once the pace has settled, in milliseconds.
    fn settled(fixed_ms: f64, recheck_per_row_ms: f64, delete_per_row_ms: f64) -> f64 {
        let (mut pace, mut held) = (Pace::FIRST, 0.0);
        for _ in 0..20 {
            let recheck = fixed_ms + recheck_per_row_ms * pace.rows as f64;
            held = recheck + delete_per_row_ms * pace.rows as f64;
            let [recheck, held] = [recheck, held].map(|ms| Duration::from_secs_f64(ms / 1000.0));
            pace = pace.after(pace.rows, recheck, held);
        }
        held.round()
    }

    #[test]
    fn transactions_settle_at_the_target_unless_keep_alone_takes_longer() {
        assert_eq!(settled(0.1, 0.0, 0.001), 25.0);
        assert_eq!(settled(0.1, 0.0, 0.3), 25.0);
        assert_eq!(settled(0.1, 0.01, 0.001), 25.0);
        assert_eq!(settled(200.0, 0.0, 0.001), 400.0);
    }
}
