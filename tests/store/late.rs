//! A real store that answers after the caller's deadline ends with what callers were told.

use std::time::Duration;

use tollbar::algorithm::{Algorithm, MILLISECOND};
use tollbar::rules::OnStoreFailure::{Deny, Local};
use tollbar::runtime::clock::Clock;

use super::groups::Cluster;
use crate::behaviour::world::{START, Store, World};
use crate::support::grpc::{costing, runtime};
use crate::support::relay::Relay;
use crate::support::{Valkey, eventually};

/// Far beyond the callers' timeout, and well short of counting as down.
const DELAY: Duration = Duration::from_millis(150);

/// A limit of 8 under each algorithm and policy, with a key such as `token_bucket_deny`.
fn rules() -> (String, Vec<(String, usize)>) {
    let (mut rules, mut keys) = (Vec::new(), Vec::new());
    for algorithm in Algorithm::ALL {
        for (policy, admitted_of_3) in [(Local, 3), (Deny, 0)] {
            let policy = policy.name();
            let queue =
                if algorithm == Algorithm::LeakyBucket { "queue: 7, pacing: proxy," } else { "" };
            rules.push(format!(
                "{{key: {algorithm}_{policy}, rate_limit: {{rate: 8/day, {queue} algorithm: {algorithm}, on_store_failure: {policy}}}}}"
            ));
            keys.push((format!("{algorithm}_{policy}"), admitted_of_3));
        }
    }
    (format!("[{}]", rules.join(", ")), keys)
}

/// A connected replica whose callers wait for `timeout_ms`.
fn replica(url: &str, timeout_ms: Option<u64>) -> World {
    let mut world = Store(Some(url)).replica(Clock::manual(START), &rules().0);
    eventually("the store decides", || world.send([costing("token_bucket_deny=probe", 0)]).is_ok());
    world.timeout = timeout_ms.map(|timeout| timeout * MILLISECOND);
    world
}

/// `direct` sees the store as it is, once `late` has sent its corrections.
#[track_caller]
fn assert_store_ends_with(late: &World, direct: &World, entries: &str, admitted: usize) {
    eventually(&format!("the store has {admitted} for {entries}"), || {
        runtime().block_on(late.limiter.store().upkeep());
        direct.send([costing(entries, 0)]).remaining() == [8 - admitted as u32]
    });
}

#[test]
#[ignore = "needs valkey-server"]
fn on_a_distant_server() {
    let valkey = Valkey::start();
    let relay = Relay::to(valkey.address());
    let late = replica(&format!("redis://{}", relay.address), Some(10));
    let direct = replica(&valkey.url(), None);
    relay.set_delay(DELAY);
    for (key, admitted) in rules().1 {
        assert_eq!(late.tally(3, &format!("{key}=a")).matches('+').count(), admitted, "{key}");
    }
    for (key, admitted) in rules().1 {
        assert_store_ends_with(&late, &direct, &format!("{key}=a"), admitted);
    }
    assert!(late.limiter.store().missed_calls() >= 24);

    // A late reply still tells this replica that others have spent the limit.
    assert_eq!(direct.tally(9, "token_bucket_local=spent"), "++++++++-");
    eventually("the replica learns of it", || !late.ask("token_bucket_local=spent").is_ok());
}

#[test]
#[ignore = "needs valkey-server"]
fn on_a_server_that_thaws() {
    let valkey = Valkey::start();
    let (late, direct) = (replica(&valkey.url(), Some(10)), replica(&valkey.url(), None));
    valkey.freeze();
    for (key, admitted) in rules().1 {
        assert_eq!(late.tally(3, &format!("{key}=a")).matches('+').count(), admitted, "{key}");
    }
    eventually("it counts as down", || late.metrics().sum("tollbar_store_up", &[]) == 0.0);
    assert_eq!(late.tally(6, "token_bucket_local=a"), "+++++-");
    valkey.thaw();
    eventually("it is back", || direct.send([costing("token_bucket_deny=probe", 0)]).is_ok());
    for (key, admitted) in rules().1 {
        let admitted = if key == "token_bucket_local" { 8 } else { admitted };
        assert_store_ends_with(&late, &direct, &format!("{key}=a"), admitted);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn on_a_cluster_with_one_slow_node() {
    let cluster = Cluster::start();
    let relay = Relay::to(cluster.nodes[2].address());
    let port = relay.address.port().to_string();
    cluster.nodes[2].cli(&["config", "set", "cluster-announce-port", &port]);
    for node in &cluster.nodes {
        eventually("it is announced", || node.cli(&["cluster", "slots"]).contains(&port));
    }
    let (late, direct) = (replica(&cluster.url(), Some(20)), replica(&cluster.url(), None));
    let users = |key: &str| (0..12).map(|user| format!("{key}={user}")).collect::<Vec<_>>();
    let mut expected = Vec::new();
    relay.set_delay(DELAY);
    for (key, admitted) in rules().1 {
        // Each request has buckets on all three nodes.
        assert_eq!(late.tally(3, &users(&key).join(" ")).matches('+').count(), admitted, "{key}");
        expected.extend(users(&key).into_iter().map(|entries| (entries, admitted)));
    }
    relay.set_delay(Duration::ZERO);
    for (entries, admitted) in expected {
        assert_store_ends_with(&late, &direct, &entries, admitted);
    }
}
