//! The worked example, and faults that users of other rate limiters have reported.

use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;

use super::world::{Store, World};
use crate::support::at_once;
use crate::support::grpc::{costing, overriding, refunding};

super::on_every_store!(
    the_worked_example,
    a_refused_user_does_not_drain_the_org,
    a_refused_user_does_not_drain_the_org_concurrently,
    look_then_charge_limits_in_upstreams_spelling,
    look_then_charge_limits_with_a_plain_rate,
    refunds_stop_at_full,
    an_override_without_a_valid_unit_is_ignored,
    huge_counts_and_costs_do_not_wrap,
    only_a_fixed_window_doubles_at_its_boundary,
    waiting_as_told_succeeds,
    a_month_ends_with_the_calendar,
);

const ORG_AND_USER: &str =
    "[{key: org, rate_limit: {rate: 6/hour}}, {key: user, rate_limit: {rate: 2/hour}}]";

fn the_worked_example(store: Store) {
    let times = [0.0, 0.05, 0.10, 0.15, 0.20, 1.00];
    let world = store.world("[{key: user, rate_limit: {rate: 5/s, burst: 5}}]");
    let answers = times.map(|time| world.at(time).ask("user=a"));
    assert!(answers.iter().all(|answer| answer.is_ok() && answer.decision.delay == 0));
    assert_eq!(answers.map(|answer| answer.remaining()[0]), [4, 3, 2, 1, 1, 4]);

    let world = store.world("[{key: user, rate_limit: {rate: 5/s, queue: 5}}]");
    let leaves = |time: f64| {
        let answer = world.at(time).ask("user=a");
        assert!(answer.is_ok());
        (time * 1e3).round() as u64 + answer.hold_ms()
    };
    assert_eq!(times.map(leaves), [0, 200, 400, 600, 800, 1_000]);
}

fn a_refused_user_does_not_drain_the_org(store: Store) {
    for both in ["org=x user=a", "user=a org=x"] {
        let world = store.world(ORG_AND_USER);
        assert_eq!([world.tally(5, both), world.tally(5, "org=x")], ["++---", "++++-"]);
    }
}

fn a_refused_user_does_not_drain_the_org_concurrently(store: Store) {
    let world = store.world(ORG_AND_USER);
    let admitted = |descriptors| {
        at_once(5, || world.ask(descriptors).is_ok()).into_iter().filter(|&ok| ok).count()
    };
    assert_eq!([admitted("org=x user=a"), admitted("org=x")], [2, 4]);
}

/// How many looks pass before one is refused, when each is followed by a charge of `cost`.
fn looks_passed(world: &World, cost: u64) -> usize {
    let passes = |_: &usize| world.send([costing("user=a", 0)]).is_ok();
    (0..100).take_while(passes).inspect(|_| drop(world.send([costing("user=a", cost)]))).count()
}

fn look_then_charge_limits_in_upstreams_spelling(store: Store) {
    assert_eq!(
        looks_passed(
            &store.world("[{key: user, rate_limit: {unit: hour, requests_per_unit: 25}}]"),
            10
        ),
        3
    );
}

fn look_then_charge_limits_with_a_plain_rate(store: Store) {
    assert_eq!(looks_passed(&store.world("[{key: user, rate_limit: {rate: 5/15min}}]"), 1), 5);
    assert_eq!(looks_passed(&store.world("[{key: user, rate_limit: {rate: 25/hour}}]"), 10), 3);
}

fn refunds_stop_at_full(store: Store) {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let world = store.world(&format!(
            "[{{key: user, rate_limit: {{rate: 2/hour, algorithm: {algorithm}}}}}]"
        ));
        assert_eq!(world.tally(2, "user=a"), "++");
        assert!(world.send([refunding("user=a", 1)]).is_ok());
        assert_eq!(world.tally(2, "user=a"), "+-", "{algorithm}");
        assert!(world.send([refunding("user=a", 50)]).is_ok());
        assert_eq!(world.tally(3, "user=a"), "++-", "{algorithm}");
    }
}

fn an_override_without_a_valid_unit_is_ignored(store: Store) {
    let world = store.world("[{key: user, rate_limit: {unit: hour, requests_per_unit: 2}}]");
    let passes = |unit| {
        let mut descriptor = overriding("user=a", 100, RateLimitUnit::Unknown);
        descriptor.limit.as_mut().unwrap().unit = unit;
        world.send([descriptor]).is_ok()
    };
    assert_eq!([0, 99, 0, 99].map(passes), [true, true, false, false]);
}

fn huge_counts_and_costs_do_not_wrap(store: Store) {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let world = store.world(&format!(
            "[{{key: user, rate_limit: {{rate: 30000000000/day, algorithm: {algorithm}}}}}]"
        ));
        let first = world.send([costing("user=a", 1)]);
        assert_eq!(first.remaining(), [u32::MAX]);
        assert_eq!(
            first.response.statuses[0].current_limit.as_ref().unwrap().requests_per_unit,
            u32::MAX
        );
        assert_eq!(world.send([costing("user=a", 29_999_999_998)]).remaining(), [1]);
        assert_eq!(world.tally(2, "user=a"), "+-", "{algorithm}");
    }
    for (limit, after) in [
        ("rate: 10/hour", "+++++-"),
        ("rate: 10/hour, queue: 9, pacing: proxy", "+++++-"),
        ("rate: 10/hour, overdraft: true", "------"),
        ("unit: hour, requests_per_unit: 10", "------"),
    ] {
        let world = store.world(&format!("[{{key: user, rate_limit: {{{limit}}}}}]"));
        assert_eq!(world.tally(5, "user=a"), "+++++");
        for cost in [1 << 32, u64::MAX] {
            let answer = world.send([costing("user=a", cost)]);
            assert!(!answer.is_ok() && answer.retry().is_none(), "{limit}");
        }
        assert_eq!(world.tally(6, "user=a"), after, "{limit}");
    }
}

fn only_a_fixed_window_doubles_at_its_boundary(store: Store) {
    for (algorithm, admitted) in
        [("fixed_window", 20), ("sliding_window", 10), ("token_bucket", 10)]
    {
        let world = store.world(&format!(
            "[{{key: user, rate_limit: {{rate: 10/min, algorithm: {algorithm}}}}}]"
        ));
        let answers = world.at(59.0).tally(10, "user=a") + &world.at(61.0).tally(10, "user=a");
        assert_eq!(answers.matches('+').count(), admitted, "{algorithm}");
    }
}

fn waiting_as_told_succeeds(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 1/2s}}]");
    assert!(world.ask("user=a").is_ok());
    let refusal = world.at(0.5).ask("user=a");
    assert_eq!((refusal.retry(), refusal.reset()), (Some((2, 1_500)), 2));
    assert_eq!(world.at(1.999_999).ask("user=a").retry(), Some((1, 1)));
    assert!(world.at(2.0).ask("user=a").is_ok());
}

fn a_month_ends_with_the_calendar(store: Store) {
    let first_of_march = 59.0 * 86_400.0;
    let world = store.world("[{key: user, rate_limit: {unit: month, requests_per_unit: 1}}]");
    assert!(world.at(first_of_march - 2.0).ask("user=a").is_ok());
    assert_eq!(world.at(first_of_march - 1.0).ask("user=a").retry(), Some((1, 1_000)));
    let in_march = world.at(first_of_march + 1.0).ask("user=a");
    assert!(in_march.is_ok());
    assert_eq!(in_march.reset(), 31 * 86_400 - 1);
}
