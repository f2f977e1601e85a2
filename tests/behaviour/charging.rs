//! What a request is charged.

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit::{Day, Hour, Minute};
use tollbar::algorithm::Algorithm;

use super::world::{DOMAIN, Reply, Store};
use crate::support::descriptor;
use crate::support::grpc::{RateLimitDescriptor, costing, overriding, refunding, request_of};

super::on_every_store!(
    a_descriptors_own_cost_beats_the_requests,
    a_bucket_named_twice_pays_twice,
    every_limit_of_a_list_must_have_room,
    a_look_follows_the_rules_spelling,
    overdraft_records_a_refused_cost_up_to_one_extra_capacity,
    overdraft_can_be_turned_off,
    shadow_mode_counts_but_never_refuses,
    global_shadow_charges_nothing_for_a_would_be_refusal,
    quotas_refuse_only_when_all_are_over,
    an_override_replaces_a_rule_in_upstreams_spelling,
    an_override_changes_one_limit_of_a_rate_rule,
    an_override_of_zero_erases_no_usage,
    replaces_drops_the_named_limit,
    usage_survives_reloads,
    a_lowered_limit_caps_the_debt,
    a_smaller_limit_erases_no_usage,
    a_larger_limit_erases_no_usage,
);

fn codes(reply: &Reply) -> Vec<Code> {
    reply.response.statuses.iter().map(|status| status.code()).collect()
}

fn a_descriptors_own_cost_beats_the_requests(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 10/hour}}]");
    let request = RateLimitRequest {
        hits_addend: 4,
        ..request_of(DOMAIN, [descriptor("user=a"), costing("user=b", 2)])
    };
    assert_eq!(world.send_request(&request).unwrap().remaining(), [6, 8]);
    assert_eq!(world.ask("user=a user=b").remaining(), [5, 7]);
}

fn a_bucket_named_twice_pays_twice(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 5/min}}]");
    assert_eq!(world.tally(2, "user=a user=b user=a"), "++");
    assert_eq!(world.ask("user=a user=b user=a").retry(), Some((12, 12_000)));
    assert_eq!(world.tally(2, "user=a"), "+-");
}

fn every_limit_of_a_list_must_have_room(store: Store) {
    let world = store.world("[{key: user, rate_limit: [{name: spike, rate: 2/s}, {name: plan, rate: 3/hour, algorithm: fixed_window}]}]");
    assert_eq!(world.tally(2, "user=a"), "++");
    assert_eq!(world.ask("user=a").blame(), "spike: limit");
    assert_eq!(world.at(5.0).tally(2, "user=a"), "+-");
    assert_eq!(world.ask("user=a").blame(), "plan: limit");
}

fn a_look_follows_the_rules_spelling(store: Store) {
    let world = store.world(
        "[{key: ours, rate_limit: {rate: 1/hour}}, {key: theirs, rate_limit: {unit: hour, requests_per_unit: 1}},
          {key: closed, rate_limit: {unit: hour, requests_per_unit: 0}}]",
    );
    let looks = || {
        ["ours=a", "theirs=a", "closed=a"].map(|entries| world.send([costing(entries, 0)]).is_ok())
    };
    assert_eq!([looks(), looks()], [[true, true, false]; 2]);
    assert!(world.ask("ours=a theirs=a").is_ok());
    assert_eq!(looks(), [false, true, false]);
}

fn overdraft_records_a_refused_cost_up_to_one_extra_capacity(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 10/10s, overdraft: true}}, {key: closed, rate_limit: {rate: 0/s}}]");
    assert!(world.send([costing("user=a", 8)]).is_ok());
    assert_eq!(
        world.send([costing("user=a", 5)]).retry(),
        Some((8, 8_000)),
        "the wait includes this charge"
    );
    assert_eq!(
        world.ask("user=a").retry(),
        Some((4, 4_000)),
        "the request's cost is never overdrawn"
    );
    world.send([costing("user=a", 1_000)]);
    assert_eq!(world.ask("user=a").retry(), Some((11, 11_000)));
    assert!(!world.send([costing("user=b", 3), descriptor("closed=x")]).is_ok());
    assert_eq!(
        world.ask("user=b").remaining(),
        [6],
        "recorded although another descriptor refused"
    );

    let world = store.world("[{key: user, rate_limit: {unit: minute, requests_per_unit: 10}}]");
    world.send([costing("user=a", 1_000)]);
    assert_eq!(
        world.at(60.0).ask("user=a").remaining(),
        [9],
        "a window forgets debt with its slice"
    );
}

fn overdraft_can_be_turned_off(store: Store) {
    for limit in ["rate: 10/hour", "unit: hour, requests_per_unit: 10"] {
        let world =
            store.world(&format!("[{{key: user, rate_limit: {{{limit}, overdraft: false}}}}]"));
        let passes = |cost| world.send([costing("user=a", cost)]).is_ok();
        assert_eq!([0, 8, 8, 2].map(passes), [true, true, false, true]);
    }
}

fn shadow_mode_counts_but_never_refuses(store: Store) {
    let world = store.world("[{key: trial, shadow_mode: true, rate_limit: {rate: 2/hour}}, {key: user, rate_limit: {rate: 1/hour}}]");
    assert_eq!(world.tally(3, "trial=a user=a"), "+--");
    assert_eq!(
        world.ask("trial=a").blame(),
        "",
        "refused requests did not charge the shadow limit"
    );
    let over = world.ask("trial=a");
    assert_eq!((codes(&over), over.remaining(), over.retry()), (vec![Code::Ok], vec![0], None));
    assert!(over.is_ok() && over.blame() == "trial: limit");
    assert_eq!(
        world.metrics().sum("tollbar_decisions_total", &[("rule", "trial"), ("result", "shadow")]),
        1.0
    );
}

fn global_shadow_charges_nothing_for_a_would_be_refusal(store: Store) {
    let rules = "[{key: org, rate_limit: {rate: 5/hour}}, {key: user, rate_limit: {rate: 1/hour}}]";
    let world = store.world_with(rules, |options| options.shadow = true);
    assert_eq!(world.tally(3, "org=x user=a"), "+++");
    let over = world.ask("org=x user=a");
    assert_eq!(
        (over.remaining(), over.retry(), over.blame()),
        (vec![4, 0], None, "user: limit".into())
    );
    assert_eq!(world.metrics().sum("tollbar_requests_total", &[("result", "shadow")]), 3.0);
}

fn quotas_refuse_only_when_all_are_over(store: Store) {
    let world = store.world(
        "[{key: small, quota_mode: true, rate_limit: {rate: 1/hour}}, {key: large, quota_mode: true, rate_limit: {rate: 3/min}},
          {key: user, rate_limit: {rate: 1/hour}}, {key: vip, quota_mode: true, rate_limit: {unlimited: true}}]",
    );
    assert_eq!(world.tally(2, "small=a large=a user=a"), "+-", "an ordinary limit still refuses");
    let partly = world.ask("small=a large=a");
    assert_eq!(
        (partly.is_ok(), codes(&partly), partly.blame()),
        (true, vec![Code::OverLimit, Code::Ok], String::new())
    );
    assert!(world.ask("small=a large=a").is_ok());
    assert_eq!(
        world.ask("small=a large=a").retry(),
        Some((20, 20_000)),
        "the first quota to open decides"
    );

    assert!(world.ask("small=a large=a vip=a").is_ok());

    let world = store
        .world_with("[{key: user, rate_limit: {rate: 1/hour}}]", |options| options.quota = true);
    assert_eq!([world.tally(2, "user=a"), world.tally(2, "user=a user=b")], ["+-", "+-"]);
}

fn an_override_replaces_a_rule_in_upstreams_spelling(store: Store) {
    let rules = "[{key: user, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}, {key: vip, rate_limit: {unlimited: true}}]";
    let world = store.world(rules);
    for entries in ["user=a", "vip=a", "unlisted=a"] {
        assert_eq!(
            [(); 3].map(|()| world.send([overriding(entries, 2, Hour)]).is_ok()),
            [true, true, false],
            "{entries}"
        );
    }
    assert!(
        world
            .send_request(&request_of("unknown", [overriding("user=a", 0, Hour)]))
            .unwrap()
            .is_ok()
    );

    let world =
        store.world_with(rules, |options| options.default_algorithm = Algorithm::TokenBucket);
    world.send([overriding("user=a", 2, Hour), overriding("user=a", 2, Hour)]);
    assert_eq!(world.send([overriding("user=a", 2, Hour)]).reset(), 1_800);
}

fn an_override_changes_one_limit_of_a_rate_rule(store: Store) {
    let world = store
        .world("[{key: user, rate_limit: [{name: spike, rate: 4/s}, {name: plan, rate: 1/hour}]}]");
    let blames = |entries, count, unit| {
        [(); 5].map(|()| world.send([overriding(entries, count, unit)]).blame())
    };
    assert_eq!(blames("user=a", 2, Hour), ["", "", "plan: limit", "plan: limit", "plan: limit"]);
    assert_eq!(blames("user=b", 100, Hour), ["", "", "", "", "spike: limit"]);
    assert_eq!(blames("user=c", 100, Minute)[..2], ["", "plan: limit"]);
    let added = world.send([overriding("user=d", 0, Minute)]);
    assert_eq!((added.is_ok(), added.blame()), (false, "(override): limit".into()));
}

fn an_override_of_zero_erases_no_usage(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 5/hour, overdraft: true}}]");
    assert_eq!(world.tally(4, "user=a"), "++++");
    let mut closed = overriding("user=a", 0, Hour);
    closed.hits_addend = costing("user=a", 1).hits_addend;
    assert!(!world.send([closed]).is_ok() && !world.send([overriding("user=a", 1, Hour)]).is_ok());
    assert_eq!(world.tally(2, "user=a"), "+-");
}

fn replaces_drops_the_named_limit(store: Store) {
    let world = store.world(
        "[{key: user, rate_limit: {name: general, rate: 1/hour}}, {key: vip, rate_limit: {rate: 3/hour, replaces: [{name: general}]}},
          {key: staff, rate_limit: {unlimited: true, replaces: [{name: general}]}}]",
    );
    assert_eq!(world.tally(4, "user=a vip=a"), "+++-");
    assert_eq!(world.tally(4, "staff=a user=a"), "++++");
    assert_eq!(world.tally(2, "user=a"), "+-");
}

fn usage_survives_reloads(store: Store) {
    for algorithm in
        Algorithm::ALL.into_iter().filter(|&algorithm| algorithm != Algorithm::LeakyBucket)
    {
        let limit = |count| format!("rate_limit: {{rate: {count}/hour, algorithm: {algorithm}}}");
        let world = store.world(&format!("[{{key: user, {}}}]", limit(3)));
        assert_eq!(world.tally(4, "user=a"), "+++-");
        world.load(&format!(
            "[{{key: other, {0}}}, {{key: user, value: a, {0}}}, {{key: user, {1}}}]",
            limit(5),
            limit(3)
        ));
        assert_eq!(world.tally(3, "user=a"), "++-", "{algorithm}");
        assert_eq!(
            world.metrics().sum("tollbar_decisions_total", &[("rule", "user")]),
            4.0,
            "counters survive too"
        );
    }
}

fn a_lowered_limit_caps_the_debt(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 1000/min}}]");
    assert!(world.send([costing("user=a", 1_000)]).is_ok());
    world.load("[{key: user, rate_limit: {rate: 2/min}}]");
    assert_eq!(world.ask("user=a").retry(), Some((90, 90_000)));
    let table = world.at(89.0).limiter.store().table();
    (0..table.shards()).for_each(|shard| table.sweep(shard, world.limiter.clock().now().steady));
    assert_eq!([world.tally(1, "user=a"), world.at(90.0).tally(2, "user=a")], ["-", "+-"]);
}

fn a_smaller_limit_erases_no_usage(store: Store) {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let rules = |count| {
            format!(
                "[{{key: user, rate_limit: {{rate: {count}/day, algorithm: {algorithm}, overdraft: true}}}}]"
            )
        };
        let world = store.world(&rules(1_000));
        let smaller =
            |cost| RateLimitDescriptor { limit: overriding("user=a", 10, Day).limit, ..cost };
        assert!(world.send([costing("user=a", 1_000)]).is_ok());
        for round in 0..3 {
            world.at(round.into()).send([smaller(refunding("user=a", 1))]);
            for cost in [0, 1] {
                assert!(!world.send([smaller(costing("user=a", cost))]).is_ok());
            }
            world.load(&rules(10));
            assert!(!world.send([costing("user=a", 1)]).is_ok());
            world.load(&rules(1_000));
            assert_eq!(world.tally(3, "user=a"), "+--", "{algorithm} frees only the refund");
        }
    }
}

fn a_larger_limit_erases_no_usage(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 10/day}}]");
    assert!(world.send([costing("user=a", 10)]).is_ok());
    let larger =
        |cost| RateLimitDescriptor { limit: overriding("user=a", 1_000_000, Day).limit, ..cost };
    world.at(60.0).send([larger(refunding("user=a", 1))]);
    assert!(world.send([larger(costing("user=a", 0))]).is_ok());
    let table = world.at(120.0).limiter.store().table();
    (0..table.shards()).for_each(|shard| table.sweep(shard, world.limiter.clock().now().steady));
    assert_eq!(world.tally(3, "user=a"), "+--");
}
