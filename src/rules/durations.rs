//! Durations as people type and read them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::problems::Problems;
use super::spec::Placed;
use crate::algorithm::{DAY, MILLISECOND, Micros, SECOND, Unit};

/// Far enough to mean never, and near enough to add to any instant.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Each unit's short forms. Its full name and any plural work too.
const UNITS: [(Unit, &[&str]); 8] = [
    (Unit::Millisecond, &["ms", "msec", "milli"]),
    (Unit::Second, &["s", "sec"]),
    (Unit::Minute, &["m", "min"]),
    (Unit::Hour, &["h", "hr"]),
    (Unit::Day, &["d"]),
    (Unit::Week, &["w", "wk"]),
    (Unit::Month, &["mo", "mon"]),
    (Unit::Year, &["y", "yr"]),
];

/// Too short for the period of a rate.
const FINE_UNITS: [(&str, &[&str]); 2] = [
    ("us", &["us", "µs", "usec", "micros", "microsecond", "microseconds"]),
    ("ns", &["ns", "nsec", "nanos", "nanosecond", "nanoseconds"]),
];
const EXPECTED: &str = "expected a duration such as 250ms, 5s or 1h 30m";

/// Reads numbers with the units that rates have, in any letter case. A month is 30.44 days and a
/// year 365.25, so that whatever [`humantime::format_duration`] writes reads back the same.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(&respelt(text)?).map_err(|_| EXPECTED)?;
    Ok(duration.min(MAX_DURATION))
}

/// A rule's field of this name, whose duration must be in `range`.
pub(super) fn field(
    name: &str,
    written: Placed<&str>,
    range: RangeInclusive<Micros>,
    problems: &mut Problems,
) -> Option<Micros> {
    let message = match parse(written.value).map(|duration| duration.as_micros() as Micros) {
        Ok(span) if range.contains(&span) => return Some(span),
        Ok(_) => format!(
            "`{name}` must be from {} to {}",
            exactly(*range.start()),
            exactly(*range.end())
        ),
        Err(_) if written.value.parse::<u32>().is_ok() => {
            format!("`{name}` needs a unit, as in {0}s or {0}m", written.value)
        }
        Err(cause) => format!("in `{name}`, {cause}"),
    };
    problems.error(written.place, message);
    None
}

/// A period such as `1.5h` or `1h 30m`.
pub(super) fn whole_milliseconds(text: &str) -> Result<u64, String> {
    let respelt = respelt(text)?;
    if [Unit::Month, Unit::Year].iter().any(|unit| respelt.contains(unit.name())) {
        return Err("a period in months or years must be a whole number of them".into());
    }
    let duration = parse(text)?;
    if !duration.subsec_nanos().is_multiple_of(1_000_000) {
        return Err("the period must be a whole number of milliseconds".into());
    }
    Ok(duration.as_millis() as u64)
}

/// `text` with each unit as humantime spells it.
fn respelt(text: &str) -> Result<String, String> {
    let (mut respelt, mut rest) = (String::new(), text.trim());
    while let Some(start) = rest.find(char::is_alphabetic) {
        let (number, tail) = rest.split_at(start);
        if !number.contains(|character: char| character.is_ascii_digit()) {
            return Err(EXPECTED.into());
        }
        rest = tail.trim_start_matches(char::is_alphabetic);
        let word = &tail[..tail.len() - rest.len()];
        let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
        let unit = match FINE_UNITS.iter().find(|(_, names)| is_named(names)) {
            Some((unit, _)) => unit,
            None => match parse_unit(word)? {
                Unit::Millisecond => "ms",
                unit => unit.name(),
            },
        };
        respelt.extend([number, unit]);
    }
    Ok(respelt + rest)
}

pub(super) fn parse_unit(word: &str) -> Result<Unit, String> {
    if word == "M" {
        return Err("`M` could be a minute or a month: write `min` or `month`".into());
    }
    let word = word.to_ascii_lowercase();
    let named = |word: &str| {
        UNITS.iter().find(|(unit, short)| unit.name() == word || short.contains(&word))
    };
    match named(&word).or_else(|| named(word.strip_suffix('s')?)) {
        Some((unit, _)) => Ok(*unit),
        None => Err(format!(
            "the unit of time is not known: {}",
            super::problems::suggestion(&word, &UNITS.map(|(unit, _)| unit.name()))
        )),
    }
}

/// `250ms`, `1.5s` or `1h 5m`: to the millisecond, and from a minute up the two largest units.
pub(crate) fn in_words(span: Micros) -> String {
    let grain = if span < 60 * SECOND { MILLISECOND } else { SECOND };
    let rounded = Duration::from_micros(span.saturating_add(grain / 2) / grain * grain);
    if (1..60).contains(&rounded.as_secs()) {
        return format!("{}s", rounded.as_millis() as f64 / 1e3);
    }
    humantime::format_duration(rounded).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// `1h 30m 10s` or `366d`: as a rule would have it, and never rounded.
pub(crate) fn exactly(span: Micros) -> String {
    // humantime's months and years are not whole days.
    let below_a_day = humantime::format_duration(Duration::from_micros(span % DAY));
    match (span / DAY, span % DAY) {
        (0, _) => below_a_day.to_string(),
        (days, 0) => format!("{days}d"),
        (days, _) => format!("{days}d {below_a_day}"),
    }
}

/// A wait as it is shown: whole seconds from one second up, and never too short.
pub(crate) fn rounded_up(wait: Micros) -> Micros {
    wait.next_multiple_of(if wait < SECOND { MILLISECOND } else { SECOND })
}

/// `3s ago`: in whole seconds, and at least one.
pub(crate) fn ago(span: Micros) -> String {
    format!("{} ago", in_words(span.max(1).next_multiple_of(SECOND)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_read_in_any_letter_case() {
        for (text, millis) in [
            ("0", 0),
            ("250MS", 250),
            (" 5 Secs ", 5_000),
            ("1.5s", 1_500),
            ("10m", 600_000),
            ("10MIN", 600_000),
            ("1H 30m", 5_400_000),
            ("1h30min", 5_400_000),
            ("2 Milliseconds 1000US", 3),
            ("7D", 604_800_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_names_its_cause() {
        for (text, cause) in [
            ("10M", "minute or a month"),
            ("1h 30M", "minute or a month"),
            ("5 minuets", "did you mean `minute`"),
            ("5", "such as"),
            ("soon", "such as"),
            ("-5s", "such as"),
            ("", "such as"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn whatever_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let duration = Duration::from_nanos(random.u64(..1 << 61) >> random.u32(..61));
            assert_eq!(parse(&humantime::format_duration(duration).to_string()), Ok(duration));
            let span = duration.as_micros() as Micros;
            assert_eq!(parse(&exactly(span)), Ok(Duration::from_micros(span)));
        }
    }
}
