//! Requests in flight across replicas, and through the store's outages.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tollbar::algorithm::MILLISECOND;
use tollbar::runtime::clock::Clock;

use super::groups::Cluster;
use crate::behaviour::world::{START, Store, World};
use crate::support::grpc::runtime;
use crate::support::relay::Relay;
use crate::support::{Valkey, eventually};

const RULES: &str =
    "[{key: user, rate_limit: {concurrent: 4}}, {key: org, rate_limit: {concurrent: 6}},
    {key: strict, rate_limit: {concurrent: 4, on_store_failure: deny}}]";

fn replica(url: &str) -> World {
    let world = Store(Some(url)).replica(Clock::manual(START), RULES);
    world.usage("user=connected");
    world
}

/// `direct` sees the store as it is, once `other` has sent what it owes.
#[track_caller]
fn assert_store_ends_with(other: &World, direct: &World, entries: &str, held: u64) {
    eventually(&format!("the store has {held} for {entries}"), || {
        runtime().block_on(other.limiter.store().upkeep());
        direct.in_use(entries) == [held]
    });
}

/// Sixteen callers take turns on two replicas, each releasing on the other one.
fn never_more_than_the_limit(url: &str) {
    let replicas = [replica(url), replica(url)];
    let (holding, peak, admitted) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|threads| {
        for caller in 0..16 {
            let (replicas, holding, peak, admitted) = (&replicas, &holding, &peak, &admitted);
            threads.spawn(move || {
                for turn in 0..40 {
                    let (id, descriptors) = (format!("{caller}-{turn}"), "user=a org=x");
                    if replicas[turn % 2].acquire(&id, descriptors) {
                        peak.fetch_max(holding.fetch_add(1, SeqCst) + 1, SeqCst);
                        admitted.fetch_add(1, SeqCst);
                        replicas[0].usage("user=a");
                        holding.fetch_sub(1, SeqCst);
                    }
                    replicas[(turn + 1) % 2].release(&id, descriptors);
                }
            });
        }
    });
    let (peak, admitted) = (peak.into_inner(), admitted.into_inner());
    assert!(
        (2..=4).contains(&peak) && (10..640).contains(&admitted),
        "{peak} at once, of {admitted}"
    );
    assert_eq!([replicas[0].in_use("user=a"), replicas[0].in_use("org=x")], [[0], [0]]);
}

#[test]
#[ignore = "needs valkey-server"]
fn replicas_share_places_on_one_server() {
    never_more_than_the_limit(&Valkey::start().url());
}

#[test]
#[ignore = "needs valkey-server"]
fn replicas_share_places_on_a_cluster() {
    never_more_than_the_limit(&Cluster::start().url());
}

#[test]
#[ignore = "needs valkey-server"]
fn releases_and_acquires_of_an_outage_reach_the_store_afterwards() {
    let mut valkey = Valkey::start();
    let world = replica(&valkey.url());
    assert!(["1", "2", "3"].iter().all(|id| world.acquire(id, "user=a strict=a")));
    valkey.cli(&["save"]);
    valkey.stop();
    eventually("it counts as down", || world.metrics().sum("tollbar_store_up", &[]) == 0.0);

    assert!(!world.acquire("4", "strict=a"));
    assert!(world.acquire("4", "user=a") && !world.acquire("5", "user=a"));
    for id in ["1", "2", "5"] {
        world.release(id, "user=a strict=a");
    }
    assert!(world.acquire("6", "user=a") && world.acquire("7", "user=a"));
    world.release("7", "user=a");

    valkey.restart();
    let direct = replica(&valkey.url());
    assert_store_ends_with(&world, &direct, "user=a", 3);
    assert_store_ends_with(&world, &direct, "strict=a", 1);
    ["3", "4", "6"].iter().for_each(|id| direct.release(id, "user=a"));
    assert_eq!(direct.in_use("user=a"), [0]);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_late_store_gives_back_the_places_of_callers_that_were_refused() {
    let valkey = Valkey::start();
    let relay = Relay::to(valkey.address());
    let (mut late, direct) =
        (replica(&format!("redis://{}", relay.address)), replica(&valkey.url()));
    late.timeout = Some(10 * MILLISECOND);
    relay.set_delay(Duration::from_millis(150));
    assert!(
        ["1", "2", "3"]
            .iter()
            .all(|id| !late.acquire(id, "strict=a") && late.acquire(id, "user=a"))
    );
    late.release("1", "user=a");
    assert_store_ends_with(&late, &direct, "user=a", 2);
    assert_store_ends_with(&late, &direct, "strict=a", 0);
}
