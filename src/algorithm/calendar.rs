//! Where fixed windows end: on the clock, or at midnight on the days of a time zone's calendar.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::period::{DAY, WEEK};
use super::zone::Zone;
use super::{Algorithm, Limit, Micros, Period};

const EPOCH: Date = Date::constant(1970, 1, 1);
/// The Unix epoch fell on a Thursday.
const FIRST_MONDAY: u8 = 4;
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// In the year 9892. Windows around a later time could pass the last date that can be computed.
const MAX_WALL: Micros = 250_000_000_000_000_000;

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

/// The time zone and the day on which a fixed window starts. It is no part of a bucket's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
// Three bytes fit in the padding of a `Limit`, which every charge copies.
#[repr(Rust, packed)]
pub struct Calendar {
    zone: Option<Zone>,
    first_day: FirstDay,
}

/// 0 if unset, a day of the month, or [`FirstDay::MONDAY`] plus the days since Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct FirstDay(u8);

const _: () = assert!(size_of::<Limit>() == 48);

impl FirstDay {
    const UNSET: Self = Self(0);
    const MONDAY: u8 = 32;

    fn parse(written: &str, period: Period) -> Result<Self, String> {
        let written = written.to_ascii_lowercase();
        if period.months() > 0 {
            let digits = ["st", "nd", "rd", "th"].iter().find_map(|end| written.strip_suffix(end));
            let day = digits.unwrap_or(&written).parse().ok().filter(|day| (1..=31).contains(day));
            day.map(Self).ok_or_else(|| {
                "`starts_on` must be a day of the month, from 1 to 31, where 31 means the last"
                    .into()
            })
        } else if period.length().is_multiple_of(WEEK) {
            let is_meant =
                |name: &&str| written.len() >= 3 && name.to_ascii_lowercase().starts_with(&written);
            let weekday = WEEKDAYS.iter().position(is_meant);
            weekday.map(|weekday| Self(Self::MONDAY + weekday as u8)).ok_or_else(|| {
                "`starts_on` must be a weekday, such as Sunday, in a period of weeks".into()
            })
        } else {
            Err(format!(
                "`starts_on` is for weeks, months and years, and this limit is per {period}"
            ))
        }
    }

    fn of_month(self) -> Option<u8> {
        (1..Self::MONDAY).contains(&self.0).then_some(self.0)
    }

    fn days_since_monday(self) -> Option<u8> {
        self.0.checked_sub(Self::MONDAY)
    }
}

impl Calendar {
    /// UTC, with weeks from Monday and months from the 1st.
    pub const DEFAULT: Self = Self { zone: None, first_day: FirstDay::UNSET };

    /// Reads the two fields for `limit`. Blank text counts as absent.
    pub fn parse(
        timezone: Option<&str>,
        starts_on: Option<&str>,
        limit: &Limit,
    ) -> Result<Self, String> {
        let [timezone, starts_on] =
            [timezone, starts_on].map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
        let Limit { algorithm, period, .. } = *limit;
        let field = timezone.and(Some("timezone")).or(starts_on.and(Some("starts_on")));
        if let Some(field) = field.filter(|_| algorithm != Algorithm::FixedWindow) {
            return Err(format!("`{field}` is for a fixed_window, and this is a {algorithm}"));
        }
        if timezone.is_some() && !period.length().is_multiple_of(DAY) {
            return Err(format!(
                "`timezone` is for days, weeks, months and years, and this limit is per {period}"
            ));
        }
        Ok(Self {
            zone: timezone.map(Zone::parse).transpose()?,
            first_day: starts_on.map_or(Ok(FirstDay::UNSET), |day| FirstDay::parse(day, period))?,
        })
    }

    /// The IANA name, if one was given.
    pub fn timezone(self) -> Option<&'static str> {
        self.zone.map(Zone::name)
    }

    /// `17` or `Sunday`, if a day was given.
    pub fn starts_on(self) -> Option<String> {
        let weekday = self.first_day.days_since_monday().map(|day| WEEKDAYS[usize::from(day)]);
        weekday.map(str::to_owned).or(self.first_day.of_month().map(|day| day.to_string()))
    }

    /// When a window ends: `at each boundary`, or `at 00:00 Asia/Tokyo on day 17`.
    pub(crate) fn in_words(self) -> String {
        if self == Self::DEFAULT {
            return "at each boundary".to_owned();
        }
        let day = match (self.first_day.of_month(), self.starts_on()) {
            (Some(31), _) => " on the last day".to_owned(),
            (Some(day), _) => format!(" on day {day}"),
            (None, Some(weekday)) => format!(" on {weekday}"),
            (None, None) => String::new(),
        };
        format!("at 00:00 {}{day}", self.timezone().unwrap_or("UTC"))
    }

    /// The boundaries of fixed windows. Months, and a zone's days, vary in length, so their grid
    /// holds only near `wall`: within ten hours at least, for a store whose clock differs.
    #[inline]
    pub(super) fn grid(self, period: Period, wall: Micros) -> Grid {
        let length = period.length();
        if period.months() > 0 {
            return self.grid_of_months(period.months().into(), wall.min(MAX_WALL));
        }
        let first_day = match length.is_multiple_of(WEEK) {
            true => FIRST_MONDAY + self.first_day.days_since_monday().unwrap_or(0),
            false => 0,
        };
        let in_utc = Grid { origin: u64::from(first_day) * DAY, step: length };
        match self.zone.filter(|_| length.is_multiple_of(DAY)) {
            Some(zone) => in_zone(in_utc, zone, wall.min(MAX_WALL)),
            None => in_utc,
        }
    }

    fn grid_of_months(self, months: i64, wall: Micros) -> Grid {
        let instant = Timestamp::from_microsecond(wall as i64).unwrap_or(Timestamp::MAX);
        let today = Offset::UTC.to_datetime(instant);
        let month = (i64::from(today.year()) - 1970) * 12 + i64::from(today.month()) - 1;
        let day = self.first_day.of_month().unwrap_or(1) as i8;
        grid_around(wall, month / months, |window| {
            let month = window * months;
            let (year, month) = (1970 + month.div_euclid(12), 1 + month.rem_euclid(12));
            let on = |day| Date::new(year as i16, month as i8, day);
            let date = on(day).or_else(|_| on(1).map(Date::last_of_month)).unwrap_or(Date::MAX);
            match self.zone {
                Some(zone) => zone.start_of(date),
                None => date.duration_since(EPOCH).as_micros() as i64,
            }
        })
    }
}

/// Moves the boundaries of a grid of whole days to the zone's midnights.
fn in_zone(in_utc: Grid, zone: Zone, wall: Micros) -> Grid {
    let (origin, step) = (in_utc.origin as i64, in_utc.step as i64);
    grid_around(wall, (wall as i64 - origin) / step, |window| {
        zone.start_of(EPOCH.saturating_add(SignedDuration::from_micros(origin + window * step)))
    })
}

/// `start_of` gives the start of each numbered window, and `wall` is in or near the one `guessed`.
#[inline]
fn grid_around(wall: Micros, guessed: i64, start_of: impl Fn(i64) -> i64) -> Grid {
    let (wall, mut window) = (wall as i64, guessed);
    let (mut start, mut end) = (start_of(window), start_of(window + 1));
    while wall < start {
        window -= 1;
        (start, end) = (start_of(window), start);
    }
    while end <= wall {
        window += 1;
        (start, end) = (end, start_of(window + 1));
    }
    // A zone that crosses the date line skips a day, whose window is then empty.
    let next_length = || (window + 2..).map(&start_of).find(|next| *next > end).map(|it| it - end);
    let step = (end - wall <= wall - start).then(next_length).flatten().unwrap_or(end - start);
    Grid { origin: end as Micros, step: step as Micros }
}
