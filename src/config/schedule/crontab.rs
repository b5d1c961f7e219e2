//! The five time fields of a crontab line, with the meaning that cron(8) gives them.

use croner::parser::CronParser;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};
use serde::Deserialize;

/// No time zone sets its clocks back by more than this.
const MAX_CLOCK_CHANGE: SignedDuration = SignedDuration::from_hours(3);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Crontab {
    line: String,
    pattern: croner::Cron,
    /// True if neither the minute nor the hour is a wildcard. Such a line runs exactly once for each
    /// time that it names, even if daylight saving skips or repeats that time.
    is_fixed_time: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CrontabError {
    #[error(
        "{0:?} is not a crontab time: write five fields (minute, hour, day of the month, month, \
         weekday), as in \"0 3 * * *\""
    )]
    FieldCount(String),
    #[error("{line:?} is not a crontab time ({source})")]
    Malformed { line: String, source: croner::errors::CronError },
    #[error("{0:?} names a date that no year has")]
    ImpossibleDate(String),
}

impl TryFrom<String> for Crontab {
    type Error = CrontabError;

    fn try_from(text: String) -> Result<Self, CrontabError> {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let fields = match line.to_lowercase().as_str() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            _ => &line,
        };
        let wildcards: Vec<bool> = fields.split(' ').map(|field| field.starts_with('*')).collect();
        let [any_minute, any_hour, any_day, _, any_weekday] = wildcards[..] else {
            return Err(CrontabError::FieldCount(line));
        };
        // In cron(8) a date needs to match only one of the two day fields. But if either of them
        // begins with a star, as `*/2` does, it must match both.
        let parser = CronParser::builder().dom_and_dow(any_day || any_weekday).build();
        let pattern = match parser.parse(fields) {
            Ok(pattern) => pattern,
            Err(source) => return Err(CrontabError::Malformed { line, source }),
        };
        let crontab = Self { line, pattern, is_fixed_time: !any_minute && !any_hour };
        match crontab.next_after(Timestamp::UNIX_EPOCH, &TimeZone::UTC) {
            Some(_) => Ok(crontab),
            None => Err(CrontabError::ImpossibleDate(crontab.line)),
        }
    }
}

impl Crontab {
    pub fn line(&self) -> &str {
        &self.line
    }

    /// The first matching time after `last`.
    ///
    /// croner is given local times without a zone, and we convert its answers. Given a zone, it
    /// returns a time in the past during a repeated hour, and misses runs on a day with a skipped hour.
    pub fn next_after(&self, last: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        // If the clocks are about to go back, local times before `last` will occur again. Starting
        // from the smaller offset includes those in the search.
        let soon = last.checked_add(MAX_CLOCK_CHANGE).ok()?;
        let mut local = zone.to_offset(last).min(zone.to_offset(soon)).to_datetime(last);
        // The earliest match that is still to come only because its local time is repeated.
        let mut repeated = None;
        loop {
            local = self.next_match(local)?;
            let [first, second] = self.run_times_for(local, zone);
            if let Some(first) = first.filter(|&first| first > last) {
                return Some(repeated.map_or(first, |repeated| first.min(repeated)));
            }
            repeated = repeated.or(second.filter(|&second| second > last));
        }
    }

    fn next_match(&self, after: civil::DateTime) -> Option<civil::DateTime> {
        let seconds = Offset::UTC.to_timestamp(after).ok()?.as_second();
        let after = chrono::DateTime::from_timestamp(seconds, 0)?;
        let next = self.pattern.find_next_occurrence(&after, false).ok()?;
        Some(Offset::UTC.to_datetime(Timestamp::from_second(next.timestamp()).ok()?))
    }

    /// The times at which to run for one matching local time. There are none, one or two.
    fn run_times_for(&self, local: civil::DateTime, zone: &TimeZone) -> [Option<Timestamp>; 2] {
        let at = |offset: Offset| offset.to_timestamp(local).ok();
        match (zone.to_ambiguous_timestamp(local).offset(), self.is_fixed_time) {
            (AmbiguousOffset::Unambiguous { offset }, _) => [at(offset), None],
            (AmbiguousOffset::Fold { before, .. }, true) => [at(before), None],
            (AmbiguousOffset::Fold { before, after }, false) => [at(before), at(after)],
            // Daylight saving skips this time, so the run starts when the gap ends.
            (AmbiguousOffset::Gap { after, .. }, true) => {
                let change = at(after).and_then(|before_gap| zone.following(before_gap).next());
                [change.map(|change| change.timestamp()), None]
            }
            (AmbiguousOffset::Gap { .. }, false) => [None, None],
        }
    }
}
