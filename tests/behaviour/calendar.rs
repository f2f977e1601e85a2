//! Fixed windows that follow a time zone, or start on a chosen day.

use jiff::Timestamp;
use tollbar::algorithm::SECOND;

use crate::behaviour::on_every_store;
use crate::behaviour::world::{Store, World};

on_every_store!(
    a_window_ends_at_the_zones_midnight_on_its_day,
    a_change_of_calendar_lets_the_current_window_run_out,
);

const HOUR: i64 = 3_600;
const DAY: i64 = 24 * HOUR;

fn one_per(period_and_calendar: &str) -> String {
    format!("[{{key: k, rate_limit: {{algorithm: fixed_window, rate: 1/{period_and_calendar}}}}}]")
}

/// Sets the clock to `micros` after `instant`.
fn at<'a>(world: &'a World, instant: &str, micros: i64) -> &'a World {
    let instant: Timestamp = instant.parse().unwrap();
    world.limiter.clock().set((instant.as_microsecond() + micros) as u64);
    world
}

fn a_window_ends_at_the_zones_midnight_on_its_day(store: Store) {
    for (limit, start, length) in [
        ("day, timezone: Asia/Kathmandu", "2027-01-05T00:00+05:45", DAY),
        ("day, timezone: America/New_York", "2027-03-14T00:00-05", 23 * HOUR),
        ("day, timezone: America/New_York", "2027-11-07T00:00-04", 25 * HOUR),
        ("day, timezone: Australia/Lord_Howe", "2027-04-04T00:00+11", DAY + HOUR / 2),
        // The Azores have no midnight on the first of these days, and two on the second.
        ("day, timezone: Atlantic/Azores", "2027-03-28T01:00+00", 23 * HOUR),
        ("day, timezone: Atlantic/Azores", "2027-10-31T00:00+00", 25 * HOUR),
        ("2d, timezone: Pacific/Kiritimati", "2027-01-04T00:00+14", 2 * DAY),
        ("week, timezone: Europe/Berlin", "2027-03-22T00:00+01", 7 * DAY - HOUR),
        ("week, starts_on: sun", "2027-01-10T00:00Z", 7 * DAY),
        ("week, starts_on: Friday, timezone: Pacific/Pago_Pago", "2027-01-08T00:00-11", 7 * DAY),
        ("month, starts_on: 17, timezone: Asia/Tokyo", "2027-02-17T00:00+09", 28 * DAY),
        ("month, starts_on: 31", "2027-01-31T00:00Z", 28 * DAY),
        ("month, starts_on: 31", "2027-02-28T00:00Z", 31 * DAY),
        ("month, starts_on: 30", "2028-02-29T00:00Z", 30 * DAY),
        ("3mo, starts_on: 5, timezone: Europe/London", "2027-10-05T00:00+01", 92 * DAY + HOUR),
        ("year, timezone: Pacific/Auckland", "2028-01-01T00:00+13", 366 * DAY),
    ] {
        let (world, end) = (store.world(&one_per(limit)), length * SECOND as i64);
        assert_eq!(at(&world, start, -1).tally(2, "k=a"), "+-", "{limit}");
        let first = at(&world, start, 0).ask("k=a");
        assert_eq!((first.is_ok(), first.reset()), (true, length), "{limit}");
        assert_eq!(at(&world, start, end - 1).ask("k=a").retry(), Some((1, 1)), "{limit}");
        assert_eq!(world.tally(2, "k=late"), "+-", "{limit}");
        assert_eq!(at(&world, start, end).tally(2, "k=a") + &world.tally(2, "k=late"), "+-+-");
    }
}

fn a_change_of_calendar_lets_the_current_window_run_out(store: Store) {
    let world = store.world(&one_per("month"));
    assert!(at(&world, "2027-01-10T00:00Z", 0).ask("k=a").is_ok());
    world.load(&one_per("month, timezone: Asia/Tokyo, starts_on: 17"));
    let refusal = at(&world, "2027-01-20T00:00Z", 0).ask("k=a");
    assert_eq!((refusal.is_ok(), refusal.reset()), (false, 12 * DAY));
    let next = at(&world, "2027-02-01T00:00Z", 0).ask("k=a");
    assert_eq!((next.is_ok(), next.reset()), (true, 16 * DAY - 9 * HOUR));
}
