//! The results of `check`.

use crate::report::{Check, Plain};

pub(in crate::cli) fn checks(checks: &[Check]) -> String {
    let line = |check: &Check| {
        let mark = match (check.ok, check.warning) {
            (false, _) => "FAIL",
            (true, true) => "warn",
            (true, false) => "ok  ",
        };
        format!("{mark}  {}: {}\n", Plain(&check.subject), Plain(&check.detail))
    };
    checks.iter().map(line).collect()
}
