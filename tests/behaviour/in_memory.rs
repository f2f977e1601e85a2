//! Behaviour that no store has a part in.

use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use tollbar::algorithm::{Algorithm, SECOND};
use tollbar::descriptor::Entry;
use tollbar::limiter::{Options, Request};
use tollbar::runtime::clock::Clock;
use tollbar::store;

use super::world::{DOMAIN, START, Store, World};
use crate::support::grpc::{costing, overriding};

const MEMORY: Store = Store(None);

fn world_of(sizes: store::Options, rules: &str) -> World {
    let store = store::Store::in_memory(sizes, Clock::manual(START).into());
    World::over(store, Options::DEFAULT, rules)
}

fn ask_quickly(world: &World, domain: &str, key: &str, value: impl ToString) {
    let descriptors = vec![vec![Entry::new(key, value.to_string())].into()];
    let request = Request { domain: domain.to_owned().into(), descriptors, ..Request::default() };
    world.limiter.decide_offline(&request).unwrap();
}

#[test]
fn replicas_divide_rates_exactly_and_round_counts_down() {
    let rules = "[{key: bucket, rate_limit: {rate: 10/s}}, {key: window, rate_limit: {unit: hour, requests_per_unit: 8}},
          {key: tiny, rate_limit: {rate: 1/s}}, {key: closed, rate_limit: {rate: 0/s}}]";
    let one_of_three = store::Options { replicas: Some(3), ..store::Options::DEFAULT };
    let world = world_of(one_of_three, rules);
    assert_eq!(
        ["bucket=a", "window=a", "tiny=a", "closed=a"].map(|entries| world.tally(4, entries)),
        ["+++-", "++--", "+---", "----"]
    );
    assert_eq!(
        ["bucket=a", "tiny=a"].map(|entries| world.ask(entries).retry()),
        [Some((1, 300)), Some((3, 3_000))]
    );
}

#[test]
fn series_stay_bounded_whatever_clients_send() {
    let world = MEMORY.world("[{key: user, detailed_metric: true, rate_limit: {rate: 5/s}}]");
    for value in 0..200_000 {
        ask_quickly(&world, DOMAIN, "user", value);
        ask_quickly(&world, &format!("domain-{value}"), "user", 0);
    }
    for value in 0..2_000 {
        world.send([overriding(&format!("other={value}"), 1 + value, RateLimitUnit::Hour)]);
    }
    let metrics = world.metrics();
    assert_eq!(metrics.series("tollbar_decisions_total", &[]).len(), 10_002);
    assert_eq!(metrics.sum("tollbar_decisions_total", &[("rule", "user_7")]), 1.0);
    assert_eq!(metrics.sum("tollbar_decisions_total", &[("rule", "user")]), 190_000.0);
    assert_eq!(metrics.sum("tollbar_decisions_total", &[("rule", "(override)")]), 2_000.0);
    assert_eq!(metrics.sum("tollbar_unknown_domain_total", &[]), 200_000.0);
}

#[test]
fn clients_text_stays_text_in_labels() {
    let world = MEMORY.world("[{key: user, detailed_metric: true, rate_limit: {rate: 5/s}}]");
    world.ask("user=a\"}\n1 user=b\\\" user=b\"");
    let text = world.metrics().text;
    for label in [r#"rule="user_a\"}\\x0a1""#, r#"rule="user_b\\\"""#, r#"rule="user_b\"""#] {
        assert!(text.contains(label), "{label} is not in\n{text}");
    }
}

#[test]
fn a_step_of_the_wall_clock_frees_nothing_and_locks_nobody_out() {
    for (algorithm, step) in
        Algorithm::ALL.into_iter().flat_map(|algorithm| [(algorithm, 86_420), (algorithm, -86_420)])
    {
        let world = MEMORY.world(&format!(
            "[{{key: user, rate_limit: {{rate: 2/min, algorithm: {algorithm}}}}}]"
        ));
        while world.ask("user=a").is_ok() {}
        let before = world.ask("user=a").retry();
        world.limiter.clock().follow_wall(START.saturating_add_signed(step * SECOND as i64));
        assert_eq!(world.ask("user=a").retry(), before, "{algorithm}");
        assert!(world.at(before.unwrap().0 as f64).ask("user=a").is_ok(), "{algorithm}");
    }
    let world = MEMORY.world("[{key: user, rate_limit: {unit: minute, requests_per_unit: 1}}]");
    world.limiter.clock().follow_wall(START + 45 * SECOND);
    assert_eq!(world.ask("user=a").reset(), 15, "new windows follow the corrected clock");
}

#[test]
fn the_most_refused_outlast_a_flood_of_others() {
    let world = MEMORY.world("[{key: user, rate_limit: {rate: 0/s}}]");
    for value in 0..50_000 {
        ask_quickly(&world, DOMAIN, "user", if value % 50 == 0 { 0 } else { value });
    }
    let clients = world.most_refused();
    assert_eq!(
        (&clients[0].item.descriptor.entries[..], clients[0].times),
        (&[Entry::new("user", "0")][..], 1_000)
    );
    assert!(clients.len() <= 1_024);
    assert!(world.at(601.0).most_refused().is_empty());
}

#[test]
fn a_flood_of_long_refused_values_keeps_bounded_memory() {
    let world = MEMORY.world("[{key: user, rate_limit: {rate: 0/s}}]");
    for value in 0..1_500 {
        ask_quickly(&world, DOMAIN, "user", format!("{value}{}", "x".repeat(50_000)));
    }
    let clients = world.most_refused();
    assert!((200..=256).contains(&clients.len()), "{}", clients.len());
    assert!(clients.iter().all(|client| !client.item.descriptor.is_cut));
}

#[test]
fn a_frequent_unmatched_shape_outlasts_a_flood_of_others() {
    let world = MEMORY.world("[{key: user, rate_limit: {rate: 5/s}}, {key: health}]");
    let shapes =
        |world: &World| world.limiter.recent().unmatched.all(world.limiter.clock().now().steady);
    ["user", "health"].into_iter().for_each(|key| ask_quickly(&world, DOMAIN, key, 0));
    assert!(shapes(&world).is_empty());
    for value in 0..20_000 {
        ask_quickly(&world, DOMAIN, "USER", value);
        ask_quickly(&world, DOMAIN, &format!("key-{value}"), 0);
        ask_quickly(&world, &format!("domain-{value}"), "user", 0);
    }
    let all = shapes(&world);
    assert_eq!((&*all[0].item.descriptor.entries[0].key, all[0].times), (&b"USER"[..], 20_000));
    assert!(all.len() <= 1_024);
    assert!(shapes(world.at(601.0)).is_empty());
}

#[test]
fn only_a_limit_that_refused_or_would_have_lists_its_client() {
    let rules = "[{key: trial, shadow_mode: true, rate_limit: {rate: 0/s}},
        {key: both, rate_limit: [{rate: 9/s}, {name: next, rate: 0/min, shadow_mode: true}]},
        {key: spent, quota_mode: true, rate_limit: {rate: 0/s}},
        {key: spare, quota_mode: true, rate_limit: {rate: 9/s}}, {key: closed, rate_limit: {rate: 0/s}}]";
    for (all_shadow, expected) in
        [(false, ["closed", "next trial"]), (true, ["", "closed next trial"])]
    {
        let world = MEMORY.world_with(rules, |options| options.shadow = all_shadow);
        for request in ["trial=a", "both=a", "spent=a spare=a", "closed=a"] {
            world.ask(request);
        }
        let recent = world.limiter.recent();
        let listed = [&recent.refused, &recent.shadowed].map(|list| {
            let clients = list.all(START);
            let mut rules: Vec<_> =
                clients.iter().map(|it| &*it.item.refusal.series.name.rule).collect();
            rules.sort_unstable();
            rules.join(" ")
        });
        assert_eq!(listed, expected);
    }
}

#[test]
fn a_flood_of_keys_under_one_limit_wipes_no_quota_and_frees_nobody_who_was_refused() {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let rules = format!(
            "[{{key: account, rate_limit: {{rate: 1000000/month, algorithm: {algorithm}}}}},
              {{key: login, rate_limit: {{rate: 5/hour, algorithm: {algorithm}}}}}]"
        );
        // Enough for two shards.
        let small = store::Options { max_keys: 8_192, replicas: None };
        let world = world_of(small, &rules);
        let charge_accounts = |cost| -> Vec<_> {
            let charge = |account| world.send([costing(&format!("account={account}"), cost)]);
            (0..100).flat_map(|account| charge(account).remaining()).collect()
        };
        assert_eq!(charge_accounts(150_000), [850_000; 100]);
        assert_eq!(world.tally(6, "login=guesser"), "+++++-");
        (0..20_000).for_each(|client| ask_quickly(&world, DOMAIN, "login", client));

        assert_eq!(charge_accounts(1), [849_999; 100], "{algorithm}");
        assert_eq!(world.tally(1, "login=guesser"), "-", "{algorithm}");
        assert!(world.metrics().sum("tollbar_evictions_total", &[]) > 11_000.0);
        assert_eq!(world.metrics().sum("tollbar_used_evictions_total", &[]), 0.0, "{algorithm}");
    }
}

#[test]
fn a_metric_says_when_usage_is_lost() {
    let tiny = store::Options { max_keys: 10, replicas: None };
    let world = world_of(tiny, "[{key: account, rate_limit: {rate: 1000000/month}}]");
    for account in 0..13 {
        assert!(world.send([costing(&format!("account={account}"), 150_000)]).is_ok());
    }
    assert_eq!(world.metrics().sum("tollbar_used_evictions_total", &[]), 3.0);
    let by_rule = world.metrics().sum("tollbar_rule_used_evictions_total", &[("rule", "account")]);
    assert_eq!(by_rule, 3.0);
}
