//! Times as logs and spreadsheets write them. A time without an offset is UTC.

use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, anyhow, bail};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::algorithm::{Micros, SECOND};
use crate::descriptor::text::escaped;
use crate::tools::offline::MAX_TIME;

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// From the day that spreadsheets count from to the Unix epoch.
const SPREADSHEET_EPOCH: Micros = 25_569 * 86_400 * SECOND;

const DAY_FIRST: &str = "%d/%m/%Y";
const MONTH_FIRST: &str = "%m/%d/%Y";
const DATES: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    DAY_FIRST,
    MONTH_FIRST,
    "%d.%m.%Y",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%a, %d %b %Y",
];

/// Every spelling that is tried when a time is not ISO 8601.
static SPELLINGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut spellings = Vec::new();
    for date in DATES {
        for joint in [" ", ", ", "T", ":", " @ "] {
            for time in ["%H:%M:%S%.f", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p"] {
                spellings
                    .extend(["", " %z", " %:z"].map(|zone| [date, joint, time, zone].concat()));
            }
        }
    }
    spellings
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    /// A number of units of this many nanoseconds.
    Count(u64),
    /// Days since 1899-12-30.
    Spreadsheet,
    Strftime(String),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "s" => Self::Count(NANOS_PER_SECOND),
            "ms" => Self::Count(1_000_000),
            "us" => Self::Count(1_000),
            "ns" => Self::Count(1),
            "spreadsheet" => Self::Spreadsheet,
            _ if text.contains('%') => Self::Strftime(text.into()),
            _ => return Err("use s, ms, us, ns, spreadsheet or a pattern such as '%d/%m/%Y %T'"),
        })
    }
}

pub(super) struct TimeParser {
    format: Option<TimeFormat>,
    /// The spelling that last worked, which the next row most likely shares.
    spelling: Option<&'static str>,
    /// The order of day and month that an earlier row ruled out.
    ruled_out: Option<&'static str>,
    /// The last text and its time. A log in whole seconds repeats each many times.
    last: (Vec<u8>, Option<Micros>),
}

impl TimeParser {
    pub(super) fn new(format: Option<TimeFormat>) -> Self {
        Self { format, spelling: None, ruled_out: None, last: Default::default() }
    }

    pub(super) fn parse(&mut self, text: &[u8]) -> anyhow::Result<Micros> {
        if let Some(time) = self.last.1.filter(|_| self.last.0 == text) {
            return Ok(time);
        }
        let time = self.parse_anew(text)?;
        text.clone_into(&mut self.last.0);
        self.last.1 = Some(time);
        Ok(time)
    }

    fn parse_anew(&mut self, text: &[u8]) -> anyhow::Result<Micros> {
        let number = || Decimal::parse(text).context("is not a plain number");
        let time = match &self.format {
            Some(TimeFormat::Count(unit)) => number().map(|number| number.micros(*unit)),
            Some(TimeFormat::Spreadsheet) => number().map(|days| {
                // Spreadsheets keep milliseconds; further digits are rounding noise.
                let micros = days.micros(86_400 * NANOS_PER_SECOND);
                (micros + 500) / 1000 * 1000 - i128::from(SPREADSHEET_EPOCH)
            }),
            Some(TimeFormat::Strftime(pattern)) => {
                spelt(pattern, text).map_err(|error| anyhow!("does not fit --time-format: {error}"))
            }
            None => self.recognise(text),
        };
        let in_range = |time| Micros::try_from(time).ok().filter(|&time| time < MAX_TIME);
        time.and_then(|time| in_range(time).context("is not from 1970 to 2199: see --time-format"))
            .map_err(|problem| anyhow!("the time `{}` {problem}", escaped(text)))
    }

    fn recognise(&mut self, text: &[u8]) -> anyhow::Result<i128> {
        if let Some(number) = Decimal::parse(text) {
            // From 1973 on, each unit's epoch times have lengths of their own.
            let unit = match number.whole.checked_ilog10().unwrap_or(0) {
                0..8 => bail!("has no clear unit: give --time-format s, ms, us or spreadsheet"),
                8..11 => NANOS_PER_SECOND,
                11..14 => 1_000_000,
                14..17 => 1_000,
                _ => 1,
            };
            return Ok(number.micros(unit));
        }
        let text =
            [b" UTC", b" GMT"].iter().find_map(|zone| text.strip_suffix(*zone)).unwrap_or(text);
        if let Some(time) = self.spelling.and_then(|spelling| spelt(spelling, text).ok()) {
            return Ok(time);
        }
        if let Ok(pieces) = Pieces::parse(text) {
            let time =
                pieces.time().context("has no time of day: name another column with --time")?;
            return Ok(instant(pieces.date().to_datetime(time), pieces.to_numeric_offset())?);
        }
        self.search_spellings(text)
    }

    fn search_spellings(&mut self, text: &[u8]) -> anyhow::Result<i128> {
        let (spelling, time) = (SPELLINGS.iter())
            .filter(|spelling| self.ruled_out.is_none_or(|order| !spelling.starts_with(order)))
            .find_map(|spelling| Some((spelling, spelt(spelling, text).ok()?)))
            .context("is not in a known form: describe it with --time-format")?;
        for (order, other) in [(DAY_FIRST, MONTH_FIRST), (MONTH_FIRST, DAY_FIRST)] {
            if self.ruled_out.is_none() && spelling.starts_with(order) {
                let swapped = spelling.replace(order, other);
                if spelt(&swapped, text).is_ok() {
                    bail!(
                        "may have the day or the month first: \
                         give --time-format '{spelling}' or '{swapped}'"
                    );
                }
                self.ruled_out = Some(other);
            }
        }
        self.spelling = Some(spelling);
        Ok(time)
    }
}

fn spelt(pattern: &str, text: &[u8]) -> Result<i128, jiff::Error> {
    let parts = BrokenDownTime::parse(pattern, text)?;
    match parts.timestamp() {
        Some(timestamp) => Ok(timestamp.as_microsecond().into()),
        None => instant(parts.to_datetime()?, parts.offset()),
    }
}

fn instant(time: jiff::civil::DateTime, offset: Option<Offset>) -> Result<i128, jiff::Error> {
    Ok(offset.unwrap_or(Offset::UTC).to_timestamp(time)?.as_microsecond().into())
}

/// Exact, because a double cannot hold an epoch time in nanoseconds.
struct Decimal {
    whole: u64,
    /// In units of 10^-12.
    fraction: u64,
}

impl Decimal {
    const PLACES: usize = 12;

    fn parse(text: &[u8]) -> Option<Self> {
        let (whole, rest) = text.split_at(text.iter().take_while(|it| it.is_ascii_digit()).count());
        let fraction = match rest {
            [] => rest,
            // `1,500` may be one and a half, or fifteen hundred.
            [b',', _, _, _] if whole.len() <= 3 => return None,
            [b'.' | b',', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => digits,
            _ => return None,
        };
        let places = fraction.iter().chain(std::iter::repeat(&b'0')).take(Self::PLACES);
        Some(Self {
            whole: str::from_utf8(whole).ok()?.parse().ok()?,
            fraction: places.fold(0, |number, digit| number * 10 + u64::from(digit - b'0')),
        })
    }

    fn micros(&self, unit_nanos: u64) -> i128 {
        let unit = i128::from(unit_nanos);
        let fraction = i128::from(self.fraction) * unit / 10i128.pow(Self::PLACES as u32);
        (i128::from(self.whole) * unit + fraction) / 1000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(format: &str, text: &str) -> Result<Micros, String> {
        TimeParser::new(format.parse().ok()).parse(text.as_bytes()).map_err(|it| it.to_string())
    }

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for (format, text) in [
            ("", "2026-03-14T13:00:01.25Z"),
            ("", "2026-03-14 18:30:01,250+0530"),
            ("", "2026-03-14 13:00:01.250 UTC"),
            ("", "2026-03-14 14:00:01.25 +01:00"),
            ("", "2026/03/14 13:00:01.25"),
            ("", "14/03/2026 13:00:01.25"),
            ("", "3/14/2026 1:00:01.25 PM"),
            ("", "14.03.2026 13:00:01.25"),
            ("", "14/Mar/2026:08:00:01.25 -0500"),
            ("", "Mar 14, 2026 @ 13:00:01.250"),
            ("", "Sat, 14 Mar 2026 13:00:01.25 GMT"),
            ("", "1773493201.25"),
            ("", "1773493201,250"),
            ("", "1773493201250"),
            ("", "1773493201250000"),
            ("", "1773493201250000999"),
            ("spreadsheet", "46095.5416811343"),
            ("%y%m%d %T%.f", "260314 13:00:01.25"),
        ] {
            assert_eq!(parse(format, text), Ok(1_773_493_201_250_000), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for (format, text, advice) in [
            ("", "03/04/2026 10:00", "--time-format '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"),
            ("", "46095.54", "no clear unit"),
            ("", "2026-03-14", "no time of day"),
            ("", "14.03.26 10:00", "not from 1970"),
            ("", "20260314130001", "not from 1970"),
            ("", "1.77349E+09", "not in a known form"),
            ("ms", "1,500", "not a plain number"),
            ("s", "18446744073709551615", "not from 1970"),
        ] {
            let error = parse(format, text).unwrap_err();
            assert!(error.contains(advice), "{error}");
        }
    }

    #[test]
    fn one_clear_date_settles_the_order_for_the_rest() {
        let mut parser = TimeParser::new(None);
        let before = parser.parse(b"3/31/2026 23:59:59").unwrap();
        assert_eq!(parser.parse(b"4/1/2026 00:00").unwrap(), before + SECOND);
        assert!(parser.parse(b"13/4/2026 00:00").is_err());
    }
}
