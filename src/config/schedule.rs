//! The `[schedule]` section: an interval, or a crontab line in a named time zone.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, MappedLocalTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::{GapInfo, TZ_VARIANTS, Tz};
use croner::parser::CronParser;
use serde::{Deserialize, Deserializer, de};

use super::value;
use crate::report::Check;
use crate::time::{Timestamp, brief};

/// When the service sweeps.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Section")]
pub struct Schedule(Rule);

#[derive(Clone, Debug)]
enum Rule {
    Every(Duration),
    Cron(Box<Crontab>, Tz),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    #[serde(deserialize_with = "value::some_duration")]
    every: Option<Duration>,
    cron: Option<Crontab>,
    #[serde(deserialize_with = "zone")]
    timezone: Option<Tz>,
}

impl Default for Schedule {
    fn default() -> Self {
        Self(Rule::Every(24 * value::HOUR))
    }
}

impl TryFrom<Section> for Schedule {
    type Error = &'static str;

    fn try_from(section: Section) -> Result<Self, Self::Error> {
        match (section.every, section.cron, section.timezone) {
            (Some(_), Some(_), _) => Err("[schedule] has both `every` and `cron`; keep one"),
            (_, None, Some(_)) => Err("`timezone` goes with `cron`; add `cron`, or remove it"),
            (Some(Duration::ZERO), ..) => Err("`every` is zero; write an interval such as \"24h\""),
            (Some(every), ..) => Ok(Self(Rule::Every(every))),
            // Not the host's zone, on which replicas could disagree.
            (_, Some(cron), zone) => Ok(Self(Rule::Cron(cron.into(), zone.unwrap_or(Tz::UTC)))),
            (None, None, None) => Ok(Self::default()),
        }
    }
}

impl Schedule {
    /// The first turn after a run that began at `last`.
    pub fn next_after(&self, last: Timestamp) -> Timestamp {
        match &self.0 {
            Rule::Every(every) => last.plus(*every),
            Rule::Cron(cron, zone) => DateTime::from_timestamp_millis(last.millis())
                .and_then(|last| cron.next_after(last, *zone))
                .map_or(last.plus(Duration::MAX), |next| {
                    Timestamp::from_millis(next.timestamp_millis())
                }),
        }
    }

    /// A time as the schedule's own zone shows it.
    pub(crate) fn local(&self, time: Timestamp) -> String {
        let zone = if let Rule::Cron(_, zone) = self.0 { zone } else { Tz::UTC };
        match DateTime::from_timestamp_millis(time.millis()) {
            Some(time) => time.with_timezone(&zone).format("%a %Y-%m-%d %H:%M:%S %Z").to_string(),
            None => "never".into(),
        }
    }

    /// The line of `check` that lists three runs, from `first` on.
    pub(crate) fn check(&self, first: Timestamp) -> Check {
        let turns = std::iter::successors(Some(first), |&turn| Some(self.next_after(turn)));
        let turns: Vec<_> = turns.take(3).map(|turn| self.local(turn)).collect();
        Check::new("schedule", Ok::<_, &str>(format!("{self}; next runs: {}", turns.join(", "))))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Every(every) => write!(f, "every {}", brief(*every)),
            Rule::Cron(cron, zone) => write!(f, "cron \"{}\" in {zone}", cron.line),
        }
    }
}

fn zone<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Tz>, D::Error> {
    let typed = String::deserialize(input)?;
    let name = typed.trim().replace(' ', "_").to_lowercase();
    let lower = |zone: &Tz| zone.name().to_lowercase();
    if let Some(zone) = TZ_VARIANTS.iter().find(|zone| lower(zone) == name) {
        return Ok(Some(*zone));
    }
    let distance = |zone: &&Tz| {
        let zone = lower(zone);
        let city = zone.rsplit('/').next().unwrap_or_default();
        strsim::levenshtein(&name, &zone).min(strsim::levenshtein(&name, city))
    };
    let nearest = TZ_VARIANTS.iter().min_by_key(distance).unwrap_or(&Tz::UTC);
    Err(de::Error::custom(format!(
        "{typed:?} is not the name of a time zone; the nearest is \"{nearest}\""
    )))
}

/// Five fields, with the meaning that cron(8) gives them.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Crontab {
    line: String,
    pattern: croner::Cron,
    /// Neither the minute nor the hour is a wildcard. Such a time comes once on each of its days,
    /// even if daylight saving skips it or repeats it.
    is_fixed: bool,
}

impl TryFrom<String> for Crontab {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let line = typed.split_whitespace().collect::<Vec<_>>().join(" ");
        let expanded = match line.to_lowercase().as_str() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            _ => &line,
        };
        let wildcards: Vec<bool> = expanded.split(' ').map(|f| f.starts_with('*')).collect();
        let [minute, hour, day, _, weekday] = wildcards[..] else {
            return Err(format!(
                "{line:?} is not a crontab time: write five fields (minute, hour, day of the \
                 month, month, weekday), as in \"0 3 * * *\""
            ));
        };
        // Either day field is enough, unless one of them begins with a star, as `*/2` does.
        let parser = CronParser::builder().dom_and_dow(day || weekday).build();
        let pattern = parser
            .parse(expanded)
            .map_err(|cause| format!("{line:?} is not a crontab time ({cause})"))?;
        let crontab = Self { line, pattern, is_fixed: !minute && !hour };
        match crontab.next_after(DateTime::UNIX_EPOCH, Tz::UTC) {
            Some(_) => Ok(crontab),
            None => Err(format!("{:?} names a date that no year has", crontab.line)),
        }
    }
}

impl Crontab {
    /// croner is asked about the face of the clock alone. Given a zone, it answers with a time in
    /// the past during a repeated hour, and drops a list of hours on the day that skips one.
    fn next_after(&self, last: DateTime<Utc>, zone: Tz) -> Option<DateTime<Utc>> {
        let offset = |at: DateTime<Utc>| zone.offset_from_utc_datetime(&at.naive_utc()).fix();
        // If the clock is about to go back, faces that it has already shown come again.
        let soon = last.checked_add_signed(TimeDelta::hours(3))?;
        let ahead = offset(last).local_minus_utc().min(offset(soon).local_minus_utc());
        let mut face = DateTime::from_timestamp(last.timestamp() + i64::from(ahead), 0)?;
        let mut repeat = None;
        loop {
            face = self.pattern.find_next_occurrence(&face, false).ok()?;
            let [first, second] = self.moments(face.naive_utc(), zone);
            if let Some(first) = first.filter(|&first| first > last) {
                return Some(repeat.map_or(first, |repeat| first.min(repeat)));
            }
            repeat = repeat.or(second.filter(|&second| second > last));
        }
    }

    /// When a run for this face of the clock begins: never, once or twice.
    fn moments(&self, face: NaiveDateTime, zone: Tz) -> [Option<DateTime<Utc>>; 2] {
        let moments = match zone.from_local_datetime(&face) {
            MappedLocalTime::Single(only) => [Some(only), None],
            MappedLocalTime::Ambiguous(first, second) => {
                [Some(first), (!self.is_fixed).then_some(second)]
            }
            MappedLocalTime::None => {
                [GapInfo::new(&face, &zone).and_then(|gap| gap.end).filter(|_| self.is_fixed), None]
            }
        };
        moments.map(|moment| moment.map(|moment| moment.to_utc()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin(cron: &str) -> Schedule {
        toml::from_str(&format!("cron = '{cron}'\ntimezone = 'europe/berlin'")).unwrap()
    }

    fn turns(schedule: &Schedule, after: &str, count: usize) -> Vec<String> {
        let after = DateTime::parse_from_rfc3339(after).unwrap().timestamp_millis();
        let next = |&last: &Timestamp| Some(schedule.next_after(last));
        let turns = std::iter::successors(Some(Timestamp::from_millis(after)), next);
        turns
            .skip(1)
            .take(count)
            .map(|turn| schedule.local(turn)[9..].replace(":00 ", " "))
            .collect()
    }

    #[test]
    fn a_local_time_does_not_drift_with_daylight_saving() {
        let found = turns(&berlin("0 3 * * *"), "2026-10-23T12:00:00.250Z", 3);
        assert_eq!(found, ["10-24 03:00 CEST", "10-25 03:00 CET", "10-26 03:00 CET"]);
    }

    #[test]
    fn a_fixed_time_that_is_skipped_runs_when_the_gap_ends() {
        let found = turns(&berlin("30 2,14 * * *"), "2026-03-28T20:00:00Z", 3);
        assert_eq!(found, ["03-29 03:00 CEST", "03-29 14:30 CEST", "03-30 02:30 CEST"]);
    }

    #[test]
    fn a_fixed_time_that_is_repeated_runs_once() {
        let schedule = berlin("30 2 * * *");
        let found = turns(&schedule, "2026-10-24T20:00:00Z", 2);
        assert_eq!(found, ["10-25 02:30 CEST", "10-26 02:30 CET"]);
        assert_eq!(turns(&schedule, "2026-10-25T01:10:00Z", 1), ["10-26 02:30 CET"]);
    }

    #[test]
    fn a_wildcard_keeps_its_pace_through_every_change_of_the_clock() {
        for zone in ["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"] {
            let text = format!("cron = '*/30 * * * *'\ntimezone = '{zone}'");
            let schedule: Schedule = toml::from_str(&text).unwrap();
            let new_year = Timestamp::from_millis(1_767_225_600_000);
            for step in 0..366 * 48 {
                let turn = new_year.plus(step * value::HOUR / 2);
                let late = turn.plus(Duration::from_millis(1500));
                assert_eq!(schedule.next_after(late), turn.plus(value::HOUR / 2), "{zone}");
            }
        }
    }

    #[test]
    fn either_day_field_is_enough_unless_one_begins_with_a_star() {
        let either = turns(&berlin("0 0 13 * fri"), "2026-01-03T00:00:00Z", 3);
        assert_eq!(either, ["01-09 00:00 CET", "01-13 00:00 CET", "01-16 00:00 CET"]);
        let both = turns(&berlin("0 0 */2 * fri"), "2026-01-03T00:00:00Z", 2);
        assert_eq!(both, ["01-09 00:00 CET", "01-23 00:00 CET"]);
    }

    #[test]
    fn sunday_has_every_spelling_of_a_crontab() {
        for line in ["0 0 * * 0", "0 0 * * 7", " 0\t0  * * Sun ", "@Weekly"] {
            assert_eq!(turns(&berlin(line), "2026-01-01T00:00:00Z", 1), ["01-04 00:00 CET"]);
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
