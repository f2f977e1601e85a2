//! `COUNT/PERIOD`, as people type it.

use crate::algorithm::{MAX_COUNT, Period, Unit};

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

/// Reads `5/s`, `100/10s` or `1_000 / 5 Minutes`. The error says what is wrong.
pub fn parse_rate(text: &str) -> Result<(u64, Period), String> {
    let (count, period) =
        text.split_once('/').ok_or("a rate is COUNT/PERIOD, such as 5/s or 100/10min")?;
    Ok((parse_count(count.trim())?, parse_period(period.trim())?))
}

fn parse_count(text: &str) -> Result<u64, String> {
    let digits = text.replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("the count must be a whole number, such as 1000 or 1_000".into());
    }
    let count = digits.parse().ok().filter(|count| *count <= MAX_COUNT);
    count.ok_or_else(|| format!("the count must be at most {MAX_COUNT}"))
}

fn parse_period(text: &str) -> Result<Period, String> {
    let word = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let multiple = match &text[..text.len() - word.len()] {
        "" => Some(1),
        digits => digits.parse().ok(),
    };
    if word.contains(|character: char| character.is_ascii_digit()) {
        return Err("the period must be a whole number of one unit, such as 90s".into());
    }
    let unit = parse_unit(word.trim_start())?;
    let period = multiple.and_then(|multiple| Period::new(multiple, unit));
    period.ok_or_else(|| "the period must be from 1 ms to 10 years".into())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_people_type_them() {
        for (text, count, period) in [
            ("5/s", 5, "second"),
            ("5 / Secs", 5, "second"),
            ("1_000/500ms", 1000, "500 milliseconds"),
            ("0/5 min", 0, "5 minutes"),
            ("007/60s", 7, "minute"),
            ("2/2H", 2, "2 hours"),
            ("2/15m", 2, "15 minutes"),
            ("1/WEEKS", 1, "week"),
            ("1/12 months", 1, "year"),
            ("1125899906842624/10years", MAX_COUNT, "10 years"),
        ] {
            let (read_count, read_period) = parse_rate(text).unwrap();
            assert_eq!((read_count, read_period.to_string().as_str()), (count, period), "{text}");
        }
    }

    #[test]
    fn a_bad_rate_names_its_cause() {
        for (text, cause) in [
            ("5", "COUNT/PERIOD"),
            ("1,000/s", "whole number"),
            ("0.5/s", "whole number"),
            ("-1/s", "whole number"),
            ("1125899906842625/s", "at most"),
            ("5/1.5h", "one unit"),
            ("5/1h30m", "one unit"),
            ("5/0s", "1 ms to 10 years"),
            ("5/11y", "1 ms to 10 years"),
            ("5/99999999999999999999s", "1 ms to 10 years"),
            ("5/M", "minute or a month"),
            ("5/minuet", "did you mean `minute`"),
            ("5/60", "unit of time"),
        ] {
            let error = parse_rate(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
