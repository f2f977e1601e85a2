//! Several replicas together admit exactly the limit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tollbar::algorithm::{Algorithm, SECOND};
use tollbar::runtime::clock::{Clock, wall_time};

use super::groups::{Cluster, Watched};
use super::{degraded, wait_until_counting};
use crate::behaviour::world::{START, Store};
use crate::support::grpc::costing;
use crate::support::{Answer, Tollbar, Valkey, at_once};

const RULES: &str = "
domain: edge
descriptors:
  - {key: token_bucket, rate_limit: {rate: 300/10 years}}
  - {key: leaky_bucket, rate_limit: {rate: 300/10 years, queue: 299, pacing: proxy}}
  - {key: fixed_window, rate_limit: {rate: 300/10 years, algorithm: fixed_window}}
  - {key: sliding_window, rate_limit: {rate: 300/10 years, algorithm: sliding_window}}
  - {key: org, rate_limit: {rate: 200/10 years}}
  - {key: user, rate_limit: {rate: 30/10 years, algorithm: sliding_window}}
  - {key: roomy, rate_limit: {rate: 1000000/s}}
";

fn three_replicas_admit_exactly_the_limit(url: &str) {
    let builder = Tollbar::builder().rules(RULES).flag("--store", url).flag("--replicas", "3");
    let replicas = [(); 3].map(|()| builder.clone().flag("--sentinel-password", "watch").start());
    replicas.iter().for_each(wait_until_counting);
    let degraded_at_start = replicas.each_ref().map(degraded);
    let clients = replicas.each_ref().map(Tollbar::client);
    let admitted = |descriptors: &(dyn Fn(usize) -> Vec<String> + Sync)| {
        let turn = AtomicUsize::new(0);
        let call = |_: &usize| {
            let turn = turn.fetch_add(1, Relaxed);
            clients[turn % 3]
                .ask("edge", &descriptors(turn).iter().map(String::as_str).collect::<Vec<_>>())
                .is_ok()
        };
        at_once(24, || (0..25).filter(call).count()).into_iter().sum::<usize>()
    };

    for algorithm in Algorithm::ALL {
        assert_eq!(admitted(&|_| vec![format!("{algorithm}=a")]), 300, "{algorithm}");
    }
    // Four users run out first and leave the org 80. Then the org runs out first.
    assert_eq!(admitted(&|turn| vec!["org=x".into(), format!("user={}", turn % 4)]), 120);
    assert_eq!(admitted(&|turn| vec![format!("user={}", 4 + turn % 5), "org=x".into()]), 80);
    let left: usize =
        (4..9).map(|user| clients[0].admitted(31, "edge", &[&format!("user={user}")])).sum();
    assert_eq!(left, 5 * 30 - 80, "refused requests kept nothing");
    assert_eq!(replicas.each_ref().map(degraded), degraded_at_start);
}

#[test]
#[ignore = "needs valkey-server"]
fn on_one_server() {
    three_replicas_admit_exactly_the_limit(&Valkey::start().url());
}

#[test]
#[ignore = "needs valkey-server"]
fn behind_sentinel() {
    let watched = Watched::start();
    three_replicas_admit_exactly_the_limit(&format!(
        "redis+sentinel://{}/main",
        watched.sentinel.address()
    ));
}

#[test]
#[ignore = "needs valkey-server"]
fn in_a_cluster_whose_nodes_all_hold_keys() {
    let cluster = Cluster::start();
    three_replicas_admit_exactly_the_limit(&cluster.url());
    let client = super::replica(&cluster.url()).start();
    (0..60).for_each(|user| drop(client.client().ask("edge", &[&format!("user={user}")])));
    assert!(cluster.nodes.iter().all(|node| node.cli(&["dbsize"]).parse::<u32>().unwrap() >= 10));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_request_across_slots_gives_back_what_it_took() {
    let cluster = Cluster::start();
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let rules =
            format!("[{{key: user, rate_limit: {{rate: 4/hour, algorithm: {algorithm}}}}}]");
        let replica = || Store(Some(&cluster.url())).replica(Clock::manual(START), &rules);
        assert_eq!(replica().tally(4, "user=spent"), "++++");
        // This replica has not seen the spent bucket, so it charges both slots at once.
        assert_eq!(replica().tally(1, "user=other user=spent"), "-");
        assert_eq!(replica().tally(5, "user=other"), "++++-", "{algorithm}");
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn concurrent_calls_that_their_own_leaky_bucket_refuses_take_no_shared_slot() {
    let cluster = Cluster::start();
    let world = Store(Some(&cluster.url())).world(
        "[{key: fast, rate_limit: {rate: 10/s, queue: 100, pacing: proxy}}, {key: slow, rate_limit: {rate: 1/s, queue: 4, pacing: proxy}},
          {key: once, rate_limit: {rate: 1/day}}]",
    );
    let admitted = at_once(20, || world.ask("fast=a slow=greedy").is_ok());
    assert_eq!(admitted.into_iter().filter(|&ok| ok).count(), 5);
    assert_eq!(world.ask("fast=a").decision.delay, 5 * SECOND / 10);

    assert_eq!(
        at_once(30, || world.ask("once=a slow=shared").is_ok())
            .into_iter()
            .filter(|&ok| ok)
            .count(),
        1
    );
    assert_eq!(world.ask("slow=shared").decision.delay, SECOND, "refused calls took no slot");
}

#[test]
#[ignore = "needs valkey-server"]
fn a_look_on_one_replica_opens_a_report_for_another() {
    let (valkey, rules) = (Valkey::start(), "[{key: user, rate_limit: {rate: 25/hour}}]");
    let [looker, charger] =
        [(); 2].map(|()| Store(Some(&valkey.url())).replica(Clock::manual(START), rules));
    let look_then_charge = |()| {
        let passed = looker.send([costing("user=a", 0)]).is_ok();
        charger.send([costing("user=a", 10)]);
        passed
    };
    assert_eq!([(); 4].map(look_then_charge), [true, true, true, false]);
    assert!(valkey.cli(&["keys", "*"]).lines().all(|key| valkey.cli(&["ttl", key]) != "-1"));
}

#[test]
#[ignore = "needs valkey-server"]
fn replicas_whose_clocks_differ_share_the_stores_clock() {
    let valkey = Valkey::start();
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let rules =
            format!("[{{key: user, rate_limit: {{rate: 6/10 years, algorithm: {algorithm}}}}}]");
        let worlds = [-400 * 86_400, 0, 400 * 86_400].map(|skew: i64| {
            let clock = Clock::system_from(wall_time().saturating_add_signed(skew * SECOND as i64));
            Store(Some(&valkey.url())).replica(clock, &rules)
        });
        let answers: String =
            worlds.iter().cycle().take(9).map(|world| world.tally(1, "user=a")).collect();
        assert_eq!(answers, "++++++---", "{algorithm}");
        let waits = worlds.each_ref().map(|world| world.ask("user=a").reset());
        assert!(waits.iter().all(|wait| wait.abs_diff(waits[1]) < 60), "{algorithm}: {waits:?}");
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn a_store_clock_that_goes_back_locks_nobody_out() {
    let valkey = Valkey::start();
    for algorithm in Algorithm::ALL {
        let world = Store(Some(&valkey.url())).world(&format!(
            "[{{key: user, rate_limit: {{rate: 2/min, algorithm: {algorithm}}}}}]"
        ));
        while world.at(86_400.0).ask("user=a").is_ok() {}
        let wait = world.ask("user=a").retry().unwrap();
        // The replica's own clock never goes back, so it would have forgotten the refusal by now.
        world
            .load(&format!("[{{key: user, rate_limit: {{rate: 2/min, algorithm: {algorithm}}}}}]"));
        assert_eq!(world.at(0.0).ask("user=a").retry(), Some(wait), "{algorithm}");
        assert!(world.at(wait.0 as f64).ask("user=a").is_ok(), "{algorithm}");
    }
}
