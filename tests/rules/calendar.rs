//! `timezone`, `starts_on` and `message`.

use jiff::Timestamp;
use jiff::tz::TimeZoneDatabase;
use tollbar::algorithm::{Algorithm, Calendar, Limit, Micros, Period, SECOND, Unit};

use super::{errors, load};

const HOUR: Micros = 3_600 * SECOND;

fn window(unit: Unit, timezone: &str, starts_on: &str) -> Limit {
    let limit = Limit::new(Algorithm::FixedWindow, 1, Period::new(1, unit).unwrap());
    Limit { calendar: Calendar::parse(Some(timezone), Some(starts_on), &limit).unwrap(), ..limit }
}

fn end_of_window(limit: &Limit, time: Micros) -> Micros {
    time + limit.grid(time).until_boundary(time)
}

fn micros(instant: &str) -> Micros {
    instant.parse::<Timestamp>().unwrap().as_microsecond() as Micros
}

#[test]
fn a_calendar_is_read_as_people_type_it_and_reads_back() {
    for (unit, typed, texts) in [
        (Unit::Month, [" asia/TOKYO ", "03"], (Some("Asia/Tokyo"), Some("3"))),
        (Unit::Year, ["America/New York", "21st"], (Some("America/New_York"), Some("21"))),
        (Unit::Week, ["utc", "THURS"], (Some("UTC"), Some("Thursday"))),
        (Unit::Second, ["", " "], (None, None)),
    ] {
        let limit = window(unit, typed[0], typed[1]);
        assert_eq!((limit.calendar.timezone(), limit.calendar.starts_on().as_deref()), texts);
        assert_eq!(Calendar::parse(texts.0, texts.1, &limit), Ok(limit.calendar));
    }
}

#[test]
fn a_calendar_makes_a_fixed_window_and_is_described() {
    for (limit, words) in [
        ("5/day, timezone: Asia/Tokyo", "5 per day, reset at 00:00 Asia/Tokyo"),
        ("5/week, starts_on: sun", "5 per week, reset at 00:00 UTC on Sunday"),
        ("5/month, starts_on: 17", "5 per month, reset at 00:00 UTC on day 17"),
        ("5/month, starts_on: 31", "5 per month, reset at 00:00 UTC on the last day"),
    ] {
        let rules = load(&format!("- {{key: k, rate_limit: {{rate: {limit}, message: Spent.}}}}"));
        let read = &rules.rules()[0].limits()[0];
        assert_eq!(read.description(), format!("{words} (fixed window)"));
        assert_eq!(read.message.as_deref(), Some("Spent."));
        assert!(rules.warnings().is_empty(), "{}", rules.warnings());
    }
}

#[test]
fn each_fault_gets_one_error_that_names_its_cause() {
    let long_message = format!("rate: 1/s, message: {}", "x".repeat(4_097));
    for (limit, cause) in [
        ("rate: 1/day, timezone: Asia/Tokio", "`Asia/Tokio`: did you mean `Asia/Tokyo`?"),
        ("rate: 1/day, timezone: berlin", "did you mean `Europe/Berlin`?"),
        ("rate: 1/day, timezone: GMT+9", "expected an IANA name"),
        ("rate: 1/day, timezone: \"é\\n/\"", "`é\\n/`: expected an IANA name"),
        ("rate: 1/36h, timezone: UTC", "this limit is per 36 hours"),
        ("rate: 1/day, burst: 1, timezone: UTC", "`timezone` is for a fixed_window"),
        ("rate: 1/week, algorithm: sliding_window, starts_on: mon", "`starts_on` is for a fixed"),
        ("rate: 1/30d, starts_on: 1", "this limit is per 30 days"),
        ("rate: 1/month, starts_on: 0", "from 1 to 31"),
        ("rate: 1/month, starts_on: 32", "from 1 to 31"),
        ("rate: 1/month, starts_on: monday", "from 1 to 31"),
        ("rate: 1/week, starts_on: 1", "must be a weekday"),
        ("rate: 1/week, starts_on: s", "must be a weekday"),
        ("unlimited: true, timezone: UTC", "cannot be used with `unlimited`"),
        ("unlimited: true, message: no", "cannot be used with `unlimited`"),
        (&long_message, "at most 4096 bytes"),
    ] {
        let found = errors(&format!("- {{key: k, rate_limit: {{{limit}}}}}"));
        assert!(found.errors == 1 && found.shown[0].message.contains(cause), "{found}");
    }
    let both =
        errors("- key: k\n  rate_limit:\n    rate: 1/week\n    timezone: x\n    starts_on: x");
    let lines: Vec<_> = both.shown.iter().map(|error| error.location.line).collect();
    assert_eq!(lines, [Some(6), Some(7)]);
}

#[test]
fn in_every_zone_a_day_ends_when_the_date_changes() {
    let database = TimeZoneDatabase::bundled();
    for name in database.available() {
        let (zone, day) =
            (database.get(name.as_str()).unwrap(), window(Unit::Day, name.as_str(), ""));
        let date =
            |time| zone.to_datetime(Timestamp::from_microsecond(time as i64).unwrap()).date();
        let changes = zone.following("2027-01-01T00:00Z".parse().unwrap()).take(2);
        let changes = changes.map(|change| change.timestamp().as_microsecond() as Micros);
        for change in changes.chain([micros("2027-06-01T00:00Z")]) {
            for time in [change - 20 * HOUR, change - 1, change, change + 20 * HOUR] {
                let end = end_of_window(&day, time);
                assert!(date(end - 1) == date(time) && date(end) > date(time), "{name} at {time}");
            }
        }
    }
}

#[test]
fn a_grid_holds_on_a_clock_that_differs_by_hours() {
    for (limit, from) in [
        (window(Unit::Day, "Atlantic/Azores", ""), "2027-03-22T00:00Z"),
        (window(Unit::Day, "America/Santiago", ""), "2027-03-30T00:00Z"),
        (window(Unit::Week, "Europe/Berlin", "sunday"), "2027-10-23T00:00Z"),
        (window(Unit::Month, "Pacific/Kiritimati", "31"), "2027-02-22T00:00Z"),
        // Samoa skipped 30 December 2011.
        (window(Unit::Day, "Pacific/Apia", ""), "2011-12-25T00:00Z"),
    ] {
        for time in (0..24 * 12).map(|hour| micros(from) + hour * HOUR) {
            for other in [time - 10 * HOUR, time - 1, time + HOUR - 1, time + 10 * HOUR] {
                let end = other + limit.grid(time).until_boundary(other);
                assert_eq!(end, end_of_window(&limit, other), "{limit:?} at {time}");
            }
        }
    }
}

#[test]
fn a_window_ends_at_any_time_that_a_log_can_hold() {
    for time in [0, 1, micros("9999-12-30T00:00Z")] {
        for (unit, day) in [(Unit::Day, ""), (Unit::Week, "sun"), (Unit::Year, "17")] {
            let left = end_of_window(&window(unit, "America/Adak", day), time) - time;
            assert!((1..=366 * 24 * HOUR).contains(&left), "{unit:?} at {time}");
        }
    }
    assert_eq!(end_of_window(&window(Unit::Month, "", "17"), 0), 16 * 24 * HOUR);
}
