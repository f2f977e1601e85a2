//! `COUNT/PERIOD`, as people type it.

use super::durations::{self, parse_unit};
use crate::algorithm::{MAX_COUNT, Period, Unit};

/// Words that may follow the count, longest first.
const NOUNS: [&str; 9] = ["requests", "request", "calls", "call", "reqs", "req", "hits", "r", "q"];
/// Enough for one call in a million periods.
const MAX_DECIMALS: usize = 6;
const BAD_PERIOD: &str = "the period must be from 1 ms to 10 years";

/// Reads `5/s`, `100/10s`, `10k per day`, `100r/s`, `100 rps` or `0.5/s`. A fraction lengthens the
/// period until the count is whole. The error says what is wrong.
pub fn parse_rate(text: &str) -> Result<(u64, Period), String> {
    let (count, period) = split(text.trim())
        .ok_or("a rate is COUNT/PERIOD, such as 5/s, 100/10min or 100 per minute")?;
    let (count, periods) = parse_count(count.trim())?;
    let (multiple, unit) = parse_period(period.trim())?;
    let period = multiple.checked_mul(periods).and_then(|multiple| Period::new(multiple, unit));
    Ok((count, period.ok_or(BAD_PERIOD)?))
}

fn split(text: &str) -> Option<(&str, &str)> {
    let lower = text.to_ascii_lowercase();
    let around = |word: &str| lower.find(word).map(|at| (&text[..at], &text[at + word.len()..]));
    let abbreviated = || {
        let periods = [("ps", "s"), ("pm", "min"), ("ph", "h"), ("pd", "d")];
        let (ending, period) = periods.into_iter().find(|(ending, _)| lower.ends_with(ending))?;
        let count = &text[..text.len() - ending.len()];
        count.ends_with(['r', 'R', 'q', 'Q']).then_some((count, period))
    };
    ["/", "per", "every", " an ", " a "].into_iter().find_map(around).or_else(abbreviated)
}

/// The count as a fraction in lowest terms.
fn parse_count(text: &str) -> Result<(u64, u64), String> {
    let lower = text.to_ascii_lowercase();
    let noun = NOUNS.into_iter().find(|noun| lower.ends_with(noun)).unwrap_or_default();
    let text = text[..text.len() - noun.len()].trim_end();
    let number = text.strip_suffix(['k', 'K', 'M']).unwrap_or(text);
    let scale: u128 = match &text[number.len()..] {
        "" => 1,
        "M" => 1_000_000,
        _ => 1_000,
    };
    let number = number.trim_end().replace('_', "");
    let (whole, decimals) = number.split_once('.').unwrap_or((&number, ""));
    let digits = [whole, decimals].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("the count must be a number such as 1000, 1_000, 10k, 2M or 0.5".into());
    }
    if scale == 1 && decimals.len() == 3 && !whole.trim_start_matches('0').is_empty() {
        return Err("the `.` could mark thousands or decimals: write 1500 or 1.5".into());
    }
    if decimals.len() > MAX_DECIMALS {
        return Err(format!("the count may have at most {MAX_DECIMALS} decimals"));
    }
    let too_large = || format!("the count must be at most {MAX_COUNT}");
    let mut count = u128::from(digits.parse::<u64>().map_err(|_| too_large())?) * scale;
    let mut periods = 10_u64.pow(decimals.len() as u32);
    for factor in [2, 5] {
        while periods.is_multiple_of(factor) && count.is_multiple_of(factor.into()) {
            (count, periods) = (count / u128::from(factor), periods / factor);
        }
    }
    let count = u64::try_from(count).ok().filter(|count| *count <= MAX_COUNT);
    Ok((count.ok_or_else(too_large)?, periods))
}

fn parse_period(text: &str) -> Result<(u64, Unit), String> {
    let word = text.trim_start_matches(|character: char| character.is_ascii_digit());
    if word.contains(|character: char| character.is_ascii_digit()) {
        return durations::whole_milliseconds(text).map(|length| (length, Unit::Millisecond));
    }
    let multiple = match &text[..text.len() - word.len()] {
        "" => 1,
        digits => digits.parse().map_err(|_| BAD_PERIOD)?,
    };
    Ok((multiple, parse_unit(word.trim_start())?))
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
            ("100 per minute", 100, "minute"),
            ("100 Requests Per 10 Seconds", 100, "10 seconds"),
            ("3 an hour", 3, "hour"),
            ("100r/s", 100, "second"),
            ("30r/m", 30, "minute"),
            ("100 rps", 100, "second"),
            ("2kRPM", 2000, "minute"),
            ("10k/day", 10_000, "day"),
            ("1.5M req/month", 1_500_000, "month"),
            ("0.5/s", 1, "2 seconds"),
            ("2.5/s", 5, "2 seconds"),
            ("0.125/min", 1, "8 minutes"),
            ("5.0/s", 5, "second"),
            ("0.0/s", 0, "second"),
            ("5/1.5h", 5, "90 minutes"),
            ("5/1h 30m", 5, "90 minutes"),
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
            ("1,000/s", "a number such as"),
            ("1.000/s", "thousands or decimals"),
            ("5m/s", "a number such as"),
            ("0.01/year", "1 ms to 10 years"),
            ("-1/s", "a number such as"),
            ("1125899906842625/s", "at most"),
            ("5/1.5months", "months or years"),
            ("5/1.5ms", "whole number of milliseconds"),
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
