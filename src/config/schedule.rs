//! The `[schedule]` section: an interval, or a crontab line in a named time zone.

mod crontab;
mod time_zone;

use std::fmt;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Deserialize;

use self::crontab::Crontab;
use super::value;
use crate::report::Check;
use crate::time::{Timestamp, brief};

/// When the service sweeps.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "ScheduleSection")]
pub struct Schedule(Recurrence);

#[derive(Clone, Debug)]
enum Recurrence {
    Every(Duration),
    Cron(Box<Crontab>, TimeZone),
}

/// The section as it is written, before its keys are checked against each other.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ScheduleSection {
    #[serde(deserialize_with = "value::optional_duration")]
    every: Option<Duration>,
    cron: Option<Crontab>,
    #[serde(deserialize_with = "time_zone::deserialize")]
    timezone: Option<TimeZone>,
}

impl Default for Schedule {
    fn default() -> Self {
        Self(Recurrence::Every(24 * value::HOUR))
    }
}

impl TryFrom<ScheduleSection> for Schedule {
    type Error = &'static str;

    fn try_from(section: ScheduleSection) -> Result<Self, Self::Error> {
        match (section.every, section.cron, section.timezone) {
            (Some(_), Some(_), _) => Err("[schedule] has both `every` and `cron`; keep one"),
            (_, None, Some(_)) => Err("`timezone` goes with `cron`; add `cron`, or remove it"),
            (Some(Duration::ZERO), ..) => Err("`every` is zero; write an interval such as \"24h\""),
            (Some(every), ..) => Ok(Self(Recurrence::Every(every))),
            // The default is UTC and not the host's zone, which could differ between replicas.
            (_, Some(cron), zone) => {
                Ok(Self(Recurrence::Cron(cron.into(), zone.unwrap_or(TimeZone::UTC))))
            }
            (None, None, None) => Ok(Self::default()),
        }
    }
}

impl Schedule {
    /// When the next run is due, if the last one began at `last`.
    pub fn next_after(&self, last: Timestamp) -> Timestamp {
        match &self.0 {
            Recurrence::Every(interval) => last.plus(*interval),
            Recurrence::Cron(crontab, zone) => {
                let never = last.plus(Duration::MAX);
                let last = jiff::Timestamp::from_millisecond(last.millis()).ok();
                let next = last.and_then(|last| crontab.next_after(last, zone));
                next.map_or(never, |next| Timestamp::from_millis(next.as_millisecond()))
            }
        }
    }

    /// The name of the time zone in which the schedule's times are shown.
    pub(crate) fn time_zone(&self) -> &str {
        match &self.0 {
            Recurrence::Every(_) => "UTC",
            Recurrence::Cron(_, zone) => zone.iana_name().unwrap_or("UTC"),
        }
    }

    /// Formats a time in the schedule's time zone.
    pub(crate) fn local(&self, time: Timestamp) -> String {
        format_local(time, self.time_zone())
    }

    /// The line of `check` that lists the next three runs, of which `first` is the first.
    pub(crate) fn check(&self, first: Timestamp) -> Check {
        let times = std::iter::successors(Some(first), |&time| Some(self.next_after(time)));
        let times: Vec<_> = times.take(3).map(|time| self.local(time)).collect();
        Check::passed("schedule", format!("{self}; next runs: {}", times.join(", ")))
    }
}

/// Formats a time for people in the zone of this name, as in `Sat 2026-10-24 03:00:00 CEST`.
pub(crate) fn format_local(time: Timestamp, zone: &str) -> String {
    let Ok(time) = jiff::Timestamp::from_millisecond(time.millis()) else { return "never".into() };
    let zone = time_zone::named(zone).unwrap_or(TimeZone::UTC);
    time.to_zoned_datetime(zone).strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Recurrence::Every(interval) => write!(f, "every {}", brief(*interval)),
            Recurrence::Cron(crontab, _) => {
                write!(f, "cron \"{}\" in {}", crontab.line(), self.time_zone())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin(cron: &str) -> Schedule {
        toml::from_str(&format!("cron = '{cron}'\ntimezone = 'europe/berlin'")).unwrap()
    }

    fn run_times(schedule: &Schedule, after: &str, count: usize) -> Vec<String> {
        let after = chrono::DateTime::parse_from_rfc3339(after).unwrap().timestamp_millis();
        let next = |&last: &Timestamp| Some(schedule.next_after(last));
        let times = std::iter::successors(Some(Timestamp::from_millis(after)), next);
        times
            .skip(1)
            .take(count)
            .map(|time| schedule.local(time)[9..].replace(":00 ", " "))
            .collect()
    }

    #[test]
    fn a_local_time_does_not_drift_with_daylight_saving() {
        let found = run_times(&berlin("0 3 * * *"), "2026-10-23T12:00:00.250Z", 3);
        assert_eq!(found, ["10-24 03:00 CEST", "10-25 03:00 CET", "10-26 03:00 CET"]);
    }

    #[test]
    fn a_fixed_time_that_is_skipped_runs_when_the_gap_ends() {
        let found = run_times(&berlin("30 2,14 * * *"), "2026-03-28T20:00:00Z", 3);
        assert_eq!(found, ["03-29 03:00 CEST", "03-29 14:30 CEST", "03-30 02:30 CEST"]);
    }

    #[test]
    fn a_fixed_time_that_is_repeated_runs_once() {
        let schedule = berlin("30 2 * * *");
        let found = run_times(&schedule, "2026-10-24T20:00:00Z", 2);
        assert_eq!(found, ["10-25 02:30 CEST", "10-26 02:30 CET"]);
        assert_eq!(run_times(&schedule, "2026-10-25T01:10:00Z", 1), ["10-26 02:30 CET"]);
    }

    #[test]
    fn a_wildcard_keeps_its_interval_through_daylight_saving() {
        for zone in ["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"] {
            let text = format!("cron = '*/30 * * * *'\ntimezone = '{zone}'");
            let schedule: Schedule = toml::from_str(&text).unwrap();
            let new_year = Timestamp::from_millis(1_767_225_600_000);
            for step in 0..366 * 48 {
                let time = new_year.plus(step * value::HOUR / 2);
                let late = time.plus(Duration::from_millis(1500));
                assert_eq!(schedule.next_after(late), time.plus(value::HOUR / 2), "{zone}");
            }
        }
    }

    #[test]
    fn either_day_field_is_enough_unless_one_begins_with_a_star() {
        let either = run_times(&berlin("0 0 13 * fri"), "2026-01-03T00:00:00Z", 3);
        assert_eq!(either, ["01-09 00:00 CET", "01-13 00:00 CET", "01-16 00:00 CET"]);
        let both = run_times(&berlin("0 0 */2 * fri"), "2026-01-03T00:00:00Z", 2);
        assert_eq!(both, ["01-09 00:00 CET", "01-23 00:00 CET"]);
    }

    #[test]
    fn sunday_has_every_spelling_of_a_crontab() {
        for line in ["0 0 * * 0", "0 0 * * 7", " 0\t0  * * Sun ", "@Weekly"] {
            assert_eq!(run_times(&berlin(line), "2026-01-01T00:00:00Z", 1), ["01-04 00:00 CET"]);
        }
    }

    #[test]
    fn a_schedule_that_cannot_work_is_refused_with_its_cause() {
        for (text, cause) in [
            ("cron = '0 0 30 2 *'", "no year has"),
            ("cron = '0 0 3 * * *'", "five fields"),
            ("cron = '@reboot'", "five fields"),
            ("cron = '61 * * * *'", "not a crontab time"),
            ("cron = '*/0 * * * *'", "not a crontab time"),
            ("cron = '@daily'\ntimezone = 'Berlin'", "\"Europe/Berlin\""),
            ("cron = '@daily'\nevery = '1h'", "keep one"),
            ("timezone = 'UTC'", "goes with `cron`"),
            ("every = '0s'", "zero"),
        ] {
            let said = toml::from_str::<Schedule>(text).unwrap_err().to_string();
            assert!(said.contains(cause), "{text}: {said}");
        }
    }
}
