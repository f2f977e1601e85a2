//! Limits on requests in flight.

use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use tollbar::descriptor::LeaseId;
use tollbar::limiter::LeaseCall;
use tollbar::limiter::clients::Wanted;

use super::clients::rate;
use super::world::Store;
use crate::support::descriptor;
use crate::support::grpc::{costing, overriding, refunding};

super::on_every_store!(
    no_more_than_the_limit_hold_a_place,
    repeats_count_once_and_unknown_releases_free_nothing,
    a_release_that_overtakes_its_acquire_cancels_it,
    a_refused_request_takes_no_place_and_a_release_charges_nothing,
    a_lost_release_costs_a_place_until_its_lease_ends,
    a_late_release_frees_nobody_elses_place,
    a_call_without_an_id_holds_its_place_for_the_lease,
    a_report_takes_no_second_place,
    descriptors_that_share_a_bucket_take_one_place,
    a_shadow_limit_counts_places_and_refuses_nobody,
    refunds_and_overrides_leave_places_alone,
    each_lapsed_lease_is_counted_once,
    a_release_counts_only_as_a_report_of_its_places,
    only_a_request_that_takes_a_place_is_near_its_limit,
    set_places_outlast_a_new_lease,
);

const TWO: &str = "[{key: user, rate_limit: {name: streams, concurrent: 2}}]";
const WITH_TOKENS: &str = "[{key: user, rate_limit: [{name: streams, concurrent: 2}, {name: tokens, rate: 10/year, algorithm: token_bucket}]},
    {key: closed, rate_limit: {rate: 0/s}}]";

pub fn acquiring(id: &str) -> LeaseCall {
    LeaseCall::Acquire(LeaseId::of(id.as_bytes()))
}

fn no_more_than_the_limit_hold_a_place(store: Store) {
    let world = store.world(TWO);
    assert!(
        world.acquire("1", "user=a")
            && world.acquire("2", "user=a")
            && world.acquire("3", "user=b")
    );
    let refused = world.send_leasing(acquiring("3"), [descriptor("user=a")]);
    assert_eq!(
        (refused.blame(), refused.retry()),
        ("streams: concurrent".into(), Some((1, 1_000)))
    );
    let limit = refused.response.statuses[0].current_limit.clone().unwrap();
    assert_eq!((limit.requests_per_unit, limit.unit), (2, 0), "places have no period");
    world.release("1", "user=a");
    assert!(world.acquire("4", "user=a") && !world.acquire("5", "user=a"));
    assert_eq!(world.metrics().sum("tollbar_refusals_total", &[("reason", "concurrent")]), 2.0);
}

fn repeats_count_once_and_unknown_releases_free_nothing(store: Store) {
    let world = store.world(TWO);
    assert!(["1", "1", "2", "1", "2"].iter().all(|id| world.acquire(id, "user=a")));
    world.release("unknown", "user=a");
    assert_eq!(world.in_use("user=a"), [2]);
    (0..3).for_each(|_| world.release("1", "user=a"));
    assert_eq!(world.in_use("user=a"), [1]);
    assert!(world.acquire("1", "user=a"), "as after Envoy's internal redirect");
    assert_eq!(world.in_use("user=a"), [2]);
}

fn a_release_that_overtakes_its_acquire_cancels_it(store: Store) {
    let world = store.world(TWO);
    world.release("1", "user=a");
    assert!(world.at(9.0).acquire("1", "user=a") && world.acquire("1", "user=a"));
    assert_eq!(world.in_use("user=a"), [0]);
    assert!(world.at(10.0).acquire("1", "user=a"));
    assert_eq!(world.in_use("user=a"), [1], "a release is remembered for ten seconds");
}

fn a_refused_request_takes_no_place_and_a_release_charges_nothing(store: Store) {
    let world = store.world(WITH_TOKENS);
    assert!(!world.acquire("1", "user=a closed=a"));
    assert_eq!(world.in_use("user=a"), [0, 0]);
    let admitted = world.send_leasing(acquiring("1"), [descriptor("user=a")]);
    assert_eq!(admitted.remaining(), [9], "the status shows the rate while places are free");
    assert!(world.acquire("2", "user=a") && !world.acquire("3", "user=a"));
    world.release("1", "user=a closed=a");
    assert_eq!(world.in_use("user=a"), [1, 2]);
    assert_eq!(world.metrics().sum("tollbar_requests_total", &[("result", "report")]), 1.0);
}

fn a_lost_release_costs_a_place_until_its_lease_ends(store: Store) {
    let world = store.world(TWO);
    assert!(
        world.at(7.0).acquire("lost", "user=a") && world.at(300.0).acquire("also lost", "user=a")
    );
    assert!(!world.at(607.0).acquire("1", "user=a") && world.at(607.001).acquire("1", "user=a"));
    // A lease that is not its bucket's first may last a tenth longer.
    assert_eq!([899.0, 960.0].map(|second| world.at(second).in_use("user=a")[0]), [2, 1]);
}

fn a_late_release_frees_nobody_elses_place(store: Store) {
    let world = store.world("[{key: user, rate_limit: {concurrent: 1, lease: 10s}}]");
    assert!(world.acquire("slow", "user=a") && world.at(10.5).acquire("next", "user=a"));
    world.release("slow", "user=a");
    assert!(!world.acquire("third", "user=a"));
}

fn a_call_without_an_id_holds_its_place_for_the_lease(store: Store) {
    let world = store.world(TWO);
    assert!((0..5).all(|_| world.send([costing("user=a", 0)]).is_ok()), "a look takes none");
    assert_eq!(world.tally(3, "user=a"), "++-");
    assert!(!world.send([costing("user=a", 0)]).is_ok());
    assert_eq!(world.at(601.0).tally(3, "user=a"), "++-");
}

fn a_report_takes_no_second_place(store: Store) {
    let world = store.world(WITH_TOKENS);
    let cost = |id, cost| world.send_leasing(acquiring(id), [costing("user=a", cost)]);
    assert!(cost("1", 0).is_ok() && cost("2", 0).is_ok());
    assert!(cost("1", 3).decision.is_report);
    assert_eq!(world.in_use("user=a"), [2, 3]);
    world.release("2", "user=a");
    assert!(cost("3", 0).is_ok());
    assert!(cost("2", 4).is_ok(), "it needs no room after its release");
    assert_eq!(world.in_use("user=a"), [2, 7]);
}

fn descriptors_that_share_a_bucket_take_one_place(store: Store) {
    let world = store
        .world("[{key: org, descriptors: [{key: user, rate_limit: {concurrent: 1, per: [org]}}]}]");
    assert!(world.acquire("1", "org=x,user=a org=x,user=b") && !world.acquire("2", "org=x,user=c"));
    world.release("1", "org=x,user=a org=x,user=b");
    assert!(world.acquire("3", "org=x,user=c"));
}

fn a_shadow_limit_counts_places_and_refuses_nobody(store: Store) {
    let world = store.world("[{key: user, rate_limit: {concurrent: 1, shadow_mode: true}}]");
    assert!(world.acquire("1", "user=a") && world.acquire("2", "user=a"));
    world.release("2", "user=a");
    assert_eq!(world.in_use("user=a"), [1]);
    assert_eq!(world.metrics().sum("tollbar_decisions_total", &[("result", "shadow")]), 1.0);
}

fn refunds_and_overrides_leave_places_alone(store: Store) {
    let world = store.world("[{key: user, rate_limit: {concurrent: 1, lease: 1m}}]");
    let own_limit =
        |id| world.send_leasing(acquiring(id), [overriding("user=a", 9, RateLimitUnit::Minute)]);
    assert!(own_limit("1").is_ok() && !own_limit("2").is_ok());
    assert!(world.send_leasing(acquiring("1"), [refunding("user=a", 1)]).is_ok());
    assert_eq!(world.in_use("user=a"), [1]);
    world.reset("user=a");
    assert!(world.acquire("3", "user=a"));
}

fn each_lapsed_lease_is_counted_once(store: Store) {
    let world = store.world(WITH_TOKENS);
    let lapsed = || world.metrics().sum("tollbar_lapsed_leases_total", &[("rule", "streams")]);
    assert!(world.acquire("1", "user=a user=b user=c") && world.acquire("2", "user=a"));
    assert!(world.at(700.0).acquire("3", "user=a") && world.acquire("4", "user=a"));
    assert_eq!(lapsed(), 2.0);
    world.release("1", "user=b");
    assert_eq!(lapsed(), 3.0);
    world.set("user=c", Wanted::Block, Some(1));
    assert!(!world.acquire("5", "user=c"));
    assert_eq!(lapsed(), 4.0);
}

fn a_release_counts_only_as_a_report_of_its_places(store: Store) {
    let world =
        store.world(&WITH_TOKENS.replacen('[', "[{key: free, rate_limit: {unlimited: true}},", 1));
    world.release("1", "user=a closed=a free=a unruled=a");
    let metrics = world.metrics();
    let decisions = |labels| metrics.sum("tollbar_decisions_total", labels);
    assert_eq!([decisions(&[]), decisions(&[("rule", "streams"), ("result", "report")])], [1.0; 2]);
    assert_eq!(metrics.sum("tollbar_unmatched_total", &[]), 0.0);
    assert!(world.limiter.recent().unmatched.all(world.limiter.clock().now().steady).is_empty());
}

fn only_a_request_that_takes_a_place_is_near_its_limit(store: Store) {
    let world = store
        .world(&WITH_TOKENS.replace("concurrent: 2", "concurrent: 10").replace("10/", "1000/"));
    let of_places =
        |name, result: &[_]| world.metrics().sum(name, &[&[("rule", "streams")], result].concat());
    assert!((1..=9).all(|id| world.acquire(&id.to_string(), "user=a")));
    assert!(world.send([costing("user=a", 0)]).is_ok());
    // Without an id, a report takes a place.
    assert!(world.send([costing("user=a", 50)]).decision.is_report);
    world.release("1", "user=a");
    assert_eq!(of_places("tollbar_near_limit_total", &[]), 1.0);
    assert!(world.send_leasing(acquiring("10"), [costing("user=a", 50)]).is_ok());
    assert_eq!(of_places("tollbar_near_limit_total", &[]), 2.0);
    assert_eq!(of_places("tollbar_decisions_total", &[("result", "report")]), 2.0);
}

fn set_places_outlast_a_new_lease(store: Store) {
    let rules = "[{key: user, rate_limit: [{concurrent: 1, lease: 1m}, {rate: 9/minute}]}]";
    let world = store.world(rules);
    world.set("user=a", Wanted::Places { limit: None, count: 3 }, Some(1));
    world.set("user=a", rate(None, "20/minute"), Some(1));
    assert_eq!(world.tally(4, "user=a"), "+++-");
    world.load(&rules.replace("1m", "5m"));
    assert_eq!([world.tally(4, "user=a"), world.tally(2, "user=b")], ["+++-", "+-"]);
    assert_eq!(world.usage("user=a")[1].limit.count, 20);
}
