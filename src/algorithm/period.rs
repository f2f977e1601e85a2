//! How long a limit's period is, and where its fixed windows end.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::{MILLISECOND, Micros, SECOND};

const DAY: Micros = 86_400 * SECOND;
const WEEK: Micros = 7 * DAY;
/// The Unix epoch fell on a Thursday.
const FIRST_MONDAY: Micros = 4 * DAY;
const MAX_MONTHS: u64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Millisecond => "millisecond",
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// Months and years have the lengths that Envoy gives them in `x-ratelimit-limit`.
    const fn length(self) -> Micros {
        match self {
            Self::Millisecond => MILLISECOND,
            Self::Second => SECOND,
            Self::Minute => 60 * SECOND,
            Self::Hour => 3_600 * SECOND,
            Self::Day => DAY,
            Self::Week => WEEK,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }
    }
}

/// From a millisecond to ten years. Equal spans are equal however they were spelt: `60s` is `minute`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Period {
    length: Micros,
    /// Calendar months, or 0 for a span of constant length.
    months: u8,
}

/// Window boundaries at `origin` plus any whole number of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub origin: Micros,
    pub step: Micros,
}

impl Grid {
    /// The time from `now` to the next boundary, above 0.
    pub fn until_boundary(self, now: Micros) -> Micros {
        self.step - (now as i64 - self.origin as i64).rem_euclid(self.step as i64) as u64
    }
}

impl Period {
    pub const MAX: Self = Self { length: 10 * Unit::Year.length(), months: MAX_MONTHS as u8 };

    /// `multiple` units, or `None` if that is zero or longer than [`Period::MAX`].
    pub fn new(multiple: u64, unit: Unit) -> Option<Self> {
        let months = match unit {
            Unit::Month => multiple,
            Unit::Year => multiple.checked_mul(12)?,
            _ => 0,
        };
        let length = if months > 0 && months % 12 == 0 {
            (months / 12).checked_mul(Unit::Year.length())?
        } else {
            multiple.checked_mul(unit.length())?
        };
        (length > 0 && length <= Self::MAX.length && months <= MAX_MONTHS)
            .then_some(Self { length, months: months as u8 })
    }

    /// The length that rates and sliding windows use: a month is 30 days and a year 365.
    pub const fn length(self) -> Micros {
        self.length
    }

    /// The period as a multiple of the largest unit that divides it.
    pub fn in_units(self) -> (u64, Unit) {
        let units: &[Unit] = match self.months {
            0 => &[Unit::Week, Unit::Day, Unit::Hour, Unit::Minute, Unit::Second],
            months if months % 12 == 0 => &[Unit::Year],
            _ => &[Unit::Month],
        };
        // Trying the single unit first spares most answers a run of divisions.
        let unit = (units.iter().find(|unit| unit.length() == self.length))
            .or_else(|| units.iter().find(|unit| self.length.is_multiple_of(unit.length())))
            .map_or(Unit::Millisecond, |unit| *unit);
        (self.length / unit.length(), unit)
    }

    /// A number that differs between periods and never changes: it is part of stored keys.
    pub const fn code(self) -> u64 {
        (self.length / MILLISECOND) << 8 | self.months as u64
    }

    /// The fixed windows' boundaries. Calendar months vary in length, so their grid holds only
    /// within twelve days of `wall`, which leaves room for a store whose clock differs.
    pub fn grid(self, wall: Micros) -> Grid {
        if self.months == 0 {
            let origin = if self.length.is_multiple_of(WEEK) { FIRST_MONDAY } else { 0 };
            return Grid { origin, step: self.length };
        }
        let months = i32::from(self.months);
        let window = months_since_epoch(wall) / months;
        let [start, end, next_end] = [0, 1, 2].map(|ahead| month_start((window + ahead) * months));
        if wall - start < end - wall {
            Grid { origin: start, step: end - start }
        } else {
            Grid { origin: end, step: next_end - end }
        }
    }
}

fn months_since_epoch(wall: Micros) -> i32 {
    let instant = Timestamp::from_microsecond(wall as i64).unwrap_or(Timestamp::MAX);
    let date = Offset::UTC.to_datetime(instant);
    (i32::from(date.year()) - 1970) * 12 + i32::from(date.month()) - 1
}

fn month_start(months_since_epoch: i32) -> Micros {
    let (year, month) = (1970 + months_since_epoch / 12, 1 + months_since_epoch % 12);
    let first = Date::new(year as i16, month as i8, 1).unwrap_or(Date::MAX);
    first.duration_since(Date::constant(1970, 1, 1)).as_micros() as Micros
}

/// `second`, `10 seconds`, `month`.
impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_units() {
            (1, unit) => formatter.write_str(unit.name()),
            (multiple, unit) => write!(formatter, "{multiple} {}s", unit.name()),
        }
    }
}
