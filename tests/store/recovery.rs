//! After an outage, the store learns what was admitted without it: no more and no less.

use futures_util::FutureExt;
use tollbar::algorithm::Algorithm;
use tollbar::descriptor::Entry;
use tollbar::limiter::Request;
use tollbar::rules::OnStoreFailure;
use tollbar::store::Health;

use super::groups::Cluster;
use crate::behaviour::world::{DOMAIN, Store, World};
use crate::support::grpc::runtime;
use crate::support::{Valkey, eventually};

fn enforcing_locally(url: &str, limit: &str) -> World {
    let rules = format!("[{{key: user, rate_limit: {{{limit}}}}}]");
    let world = Store(Some(url))
        .world_with(&rules, |options| options.on_store_failure = OnStoreFailure::Local);
    eventually("the store is found", || is_up(&world));
    world
}

fn is_up(world: &World) -> bool {
    world.limiter.store().health() != Health::Down
}

/// Makes the server refuse writes, or take them again.
fn set_up(valkey: &Valkey, world: &World, up: bool) {
    valkey.cli(&["config", "set", "min-replicas-to-write", if up { "0" } else { "1" }]);
    eventually("the change is seen", || is_up(world) == up);
}

#[test]
#[ignore = "needs valkey-server"]
fn every_algorithm_carries_on_as_if_nothing_had_happened() {
    let valkey = Valkey::start();
    for algorithm in Algorithm::ALL {
        let limit = format!("rate: 10/10s, algorithm: {algorithm}");
        let (world, undisturbed) = (
            enforcing_locally(&valkey.url(), &limit),
            Store(None).world(&format!("[{{key: user, rate_limit: {{{limit}}}}}]")),
        );
        for (second, calls, up) in [
            (0, 8, true),
            (3, 4, false),
            (6, 9, false),
            (8, 9, false),
            (9, 12, true),
            (11, 12, true),
        ] {
            set_up(&valkey, &world, up);
            let [disturbed, expected] =
                [&world, &undisturbed].map(|world| world.at(second.into()).tally(calls, "user=a"));
            assert_eq!(disturbed, expected, "{algorithm} at {second} s");
        }
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn a_sliding_windows_usage_keeps_its_age() {
    let valkey = Valkey::start();
    let world = enforcing_locally(&valkey.url(), "rate: 10/10s, algorithm: sliding_window");
    set_up(&valkey, &world, false);
    assert_eq!(world.tally(11, "user=a"), "++++++++++-");
    set_up(&valkey, &world, true);
    assert_eq!(
        [8.0, 10.9, 12.0].map(|second| world.at(second).ask("user=a").is_ok()),
        [false, false, true]
    );
}

#[test]
#[ignore = "needs valkey-server"]
fn a_call_that_is_cancelled_loses_no_usage() {
    let valkey = Valkey::start();
    let world = enforcing_locally(&valkey.url(), "rate: 3/day");
    set_up(&valkey, &world, false);
    assert_eq!(world.tally(4, "user=a"), "+++-");
    set_up(&valkey, &world, true);
    let request = Request {
        domain: DOMAIN.into(),
        descriptors: vec![vec![Entry::new("user", "a")].into()],
        ..Request::default()
    };
    let world = runtime().spawn(async move {
        assert!(world.limiter.decide(&request).now_or_never().is_none());
        world
    });
    assert_eq!(runtime().block_on(world).unwrap().tally(1, "user=a"), "-");
}

#[test]
#[ignore = "needs valkey-server"]
fn requests_across_slots_are_reported_once_their_node_is_back() {
    let cluster = Cluster::start();
    let world = enforcing_locally(&cluster.url(), "rate: 10/day");
    let on_every_node: Vec<_> = (0..12).map(|user| format!("user={user}")).collect();
    let on_every_node = on_every_node.join(" ");
    assert_eq!(world.tally(1, &on_every_node), "+");
    set_up(&cluster.nodes[1], &world, false);
    assert_eq!(world.tally(5, &on_every_node), "+++++");
    set_up(&cluster.nodes[1], &world, true);
    assert_eq!(world.ask(&on_every_node).remaining(), [3; 12]);
}
