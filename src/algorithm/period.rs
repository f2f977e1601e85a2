//! How long a limit's period is.

use std::fmt;

use super::{MILLISECOND, Micros, SECOND};

pub(crate) const DAY: Micros = 86_400 * SECOND;
pub(super) const WEEK: Micros = 7 * DAY;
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
    pub(crate) fn in_units(self) -> (u64, Unit) {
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

    /// Calendar months, or 0 for a span of constant length.
    pub(super) const fn months(self) -> u8 {
        self.months
    }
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
