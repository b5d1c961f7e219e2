//! Sizes each transaction by what the last one cost.

use std::time::Duration;

use crate::catalog::archive::TransactionCost;

/// How long a transaction should keep other writers waiting.
const TARGET_DURATION: Duration = Duration::from_millis(25);
/// How long it should take if no writer is in sight. Every commit writes each index page that it has
/// touched, so fewer commits save much work. A writer that does come waits this long only once.
const TARGET_DURATION_ALONE: Duration = Duration::from_millis(75);
/// How much a transaction should archive. Undo holds that much in memory, several times over.
const TARGET_BYTES: u64 = 3 << 20;
/// The first transaction is small, because nothing is known yet about the size of a row.
const FIRST_ROWS: u64 = 64;
/// The time for so few rows is taken as the fixed cost of a transaction.
const FEW_ROWS: u64 = 8;
/// A transaction takes at most this many times the rows of the last one.
const MAX_GROWTH: u64 = 4;

/// How many rows the next transaction should take. The unit can be any other, such as families.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TransactionSizer {
    rows: u64,
    target: Duration,
    /// What a transaction costs however few rows it has, as for a slow query or a slow commit.
    fixed_cost: Duration,
}

impl TransactionSizer {
    pub fn new() -> Self {
        Self { rows: FIRST_ROWS, target: TARGET_DURATION, fixed_cost: Duration::ZERO }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// How long the next transaction should take.
    pub fn target(&self) -> Duration {
        self.target
    }

    /// Makes the next transaction much smaller, after one that was too large to commit.
    pub fn shrink(&mut self) {
        self.rows = (self.rows / 8).max(1);
    }

    /// Learns from a transaction of so many rows.
    pub fn observe(&mut self, rows: u64, cost: TransactionCost) {
        self.target = if cost.may_delay_writers { TARGET_DURATION } else { TARGET_DURATION_ALONE };
        self.fixed_cost = match rows <= FEW_ROWS {
            true => cost.duration,
            false => self.fixed_cost.min(cost.duration),
        };
        // If the fixed cost alone exceeds the target, spend as long again on rows. Otherwise
        // transactions would shrink to nothing, and the sweep would never end.
        let time_for_rows = self.target.saturating_sub(self.fixed_cost).max(self.fixed_cost);
        let speedup = time_for_rows.div_duration_f64(cost.duration - self.fixed_cost);
        let rows_in_time = ((rows as f64 * speedup) as u64).max(FEW_ROWS);
        let rows_in_bytes = rows.saturating_mul(TARGET_BYTES).checked_div(cost.archived_bytes);
        let wanted = rows_in_time.min(rows_in_bytes.unwrap_or(u64::MAX));
        self.rows = wanted.clamp(1, self.rows.saturating_mul(MAX_GROWTH));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taking(duration: Duration) -> TransactionCost {
        TransactionCost { duration, archived_bytes: 0, may_delay_writers: true }
    }

    /// The cost of a transaction once the size has settled.
    fn settled(
        mut sizer: TransactionSizer,
        fixed_ms: f64,
        ms_per_row: f64,
        bytes_per_row: u64,
    ) -> TransactionCost {
        let mut cost = TransactionCost::default();
        for _ in 0..30 {
            let rows = sizer.rows();
            let duration = Duration::from_secs_f64((fixed_ms + ms_per_row * rows as f64) / 1000.0);
            cost = TransactionCost { archived_bytes: rows * bytes_per_row, ..taking(duration) };
            sizer.observe(rows, cost);
        }
        cost
    }

    fn settled_ms(sizer: TransactionSizer, fixed_ms: f64, ms_per_row: f64) -> f64 {
        (settled(sizer, fixed_ms, ms_per_row, 0).duration.as_secs_f64() * 1000.0).round()
    }

    #[test]
    fn transactions_settle_at_the_target_unless_an_empty_one_takes_longer() {
        assert_eq!(settled_ms(TransactionSizer::new(), 0.1, 0.001), 25.0);
        assert_eq!(settled_ms(TransactionSizer::new(), 0.1, 0.3), 25.0);
        assert_eq!(settled_ms(TransactionSizer::new(), 200.0, 0.001), 400.0);
    }

    #[test]
    fn transactions_are_longer_until_a_writer_shows_up() {
        let mut sizer = TransactionSizer { rows: 1000, ..TransactionSizer::new() };
        sizer
            .observe(1000, TransactionCost { may_delay_writers: false, ..taking(TARGET_DURATION) });
        assert_eq!(sizer.rows(), 3000);
        sizer.observe(3000, taking(TARGET_DURATION_ALONE));
        assert_eq!(sizer.rows(), 1000);
    }

    #[test]
    fn one_stall_is_soon_forgotten() {
        let mut sizer = TransactionSizer::new();
        sizer.observe(1, taking(Duration::from_secs(3)));
        assert_eq!(settled_ms(sizer, 0.1, 0.001), 25.0);
    }

    #[test]
    fn large_rows_go_a_few_at_a_time() {
        let bytes = |row| settled(TransactionSizer::new(), 0.1, 0.001, row).archived_bytes;
        assert_eq!(bytes(1 << 20), TARGET_BYTES);
        assert_eq!(bytes(50 << 20), 50 << 20);
    }
}
