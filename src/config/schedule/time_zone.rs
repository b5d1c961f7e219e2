//! Reads the name of a time zone, and advises on text that is not one.

use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Deserializer, de};

/// Shorter names are not corrected, since they are abbreviations: `PST` is one letter from `EST`, but
/// the zones are three hours apart.
const MIN_LETTERS_TO_CORRECT: usize = 5;

/// The zone of this name, in any letter case. The rules are built in, so that all replicas agree.
pub(super) fn named(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown())
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<TimeZone>, D::Error> {
    let text = String::deserialize(input)?;
    let name = text.trim().replace(' ', "_").to_lowercase();
    match named(&name) {
        Some(zone) => Ok(Some(zone)),
        None => {
            let advice = advice(&name);
            Err(de::Error::custom(format!("{text:?} is not the name of a time zone; {advice}")))
        }
    }
}

/// What to write instead of `name`, which is in lower case.
fn advice(name: &str) -> String {
    const NAME_A_PLACE: &str = "write the name of a place, in the form \"Area/City\"";
    if let Some(zone) = fixed_offset_zone(name) {
        format!(
            "{NAME_A_PLACE}, or \"{zone}\" for that offset from UTC all year (such names have the \
             opposite sign)"
        )
    } else if let Some(zone) = misspelt_zone(name) {
        format!("the nearest is \"{zone}\"")
    } else {
        NAME_A_PLACE.into()
    }
}

/// The zone for an offset of whole hours, such as `+02:00`, `-0500` or `utc+2`.
fn fixed_offset_zone(name: &str) -> Option<String> {
    let offset = name.trim_start_matches("utc").trim_start_matches("gmt").replace(['_', ':'], "");
    let (sign, digits) =
        offset.split_at_checked(1).filter(|(sign, _)| ["+", "-"].contains(sign))?;
    let hours = if digits.len() > 2 { digits.strip_suffix("00")? } else { digits };
    let hours_east: i8 = format!("{sign}{hours}").parse().ok()?;
    Some(format!("Etc/GMT{:+}", hours_east.checked_neg()?)).filter(|zone| named(zone).is_some())
}

/// The zone whose full name, or whose city, differs from `name` by at most one typing mistake.
fn misspelt_zone(name: &str) -> Option<String> {
    // Correcting a digit would change the offset.
    if name.len() < MIN_LETTERS_TO_CORRECT || name.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let distance = |zone: &String| {
        let full_name = zone.to_lowercase();
        let city = full_name.rsplit('/').next().unwrap_or_default();
        strsim::osa_distance(name, &full_name).min(strsim::osa_distance(name, city))
    };
    let database = TimeZoneDatabase::bundled();
    let zones = database.available().map(|zone| zone.to_string());
    zones.min_by_key(distance).filter(|nearest| distance(nearest) <= 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suggested(name: &str) -> Option<String> {
        let advice = advice(name).replace("\"Area/City\"", "");
        advice.split('"').nth(1).map(String::from)
    }

    #[test]
    fn an_offset_is_answered_with_the_zone_that_has_that_offset() {
        for offset in ["+02:00", "+0200", "+2", "utc+2", "gmt_+02", "utc+2:00"] {
            assert_eq!(suggested(offset).as_deref(), Some("Etc/GMT-2"), "{offset}");
        }
        assert_eq!(suggested("-10:00").as_deref(), Some("Etc/GMT+10"));
    }

    #[test]
    fn a_misspelt_name_is_corrected() {
        for name in ["berlin", "berln", "europe/berlim", "eruope/berlin"] {
            assert_eq!(suggested(name).as_deref(), Some("Europe/Berlin"), "{name}");
        }
    }

    #[test]
    fn no_zone_is_suggested_that_may_have_another_offset() {
        for name in ["+05:30", "+25", "pst", "cest", "ist", "etc/gmt+15", "europe/munich", ""] {
            assert_eq!(suggested(name), None, "{name}");
        }
    }
}
