//! Places, leases and offences, in the state file and in the store.

use tollbar::limiter::Options;
use tollbar::runtime::clock::Clock;
use tollbar::store::{self, memory::state_file};

use super::valkey_with;
use crate::behaviour::world::{START, Store, World};
use crate::support::repo_path;

const RULES: &str = "[{key: user, rate_limit: {concurrent: 3}},
    {key: login, rate_limit: {rate: 1/hour, block_for: [2h, 1d]}}]";

/// The history that the fixtures hold.
fn hold_and_offend(world: &World) {
    assert!(world.acquire("first", "user=a") && world.at(200.0).acquire("second", "user=a"));
    world.release("overtaken", "user=a");
    assert_eq!(world.tally(2, "login=a"), "+-");
}

#[track_caller]
fn assert_restored(world: &World) {
    assert!(world.at(205.0).acquire("overtaken", "user=a"));
    assert_eq!(world.in_use("user=a"), [2]);
    world.release("first", "user=a");
    assert_eq!([205.0, 790.0, 900.0].map(|second| world.at(second).in_use("user=a")[0]), [1, 1, 0]);
    assert_eq!(world.at(7_000.0).ask("login=a").retry().unwrap().0, 400);
    assert_eq!(world.at(7_400.0).tally(1, "login=a"), "+");
    assert_eq!(world.ask("login=a").retry().unwrap().0, 86_400);
}

#[test]
fn they_survive_a_restart_and_a_flood_of_new_clients() {
    let (world, mut saved) = (Store(None).world(RULES), Vec::new());
    hold_and_offend(&world);
    state_file::write(
        world.limiter.store().table(),
        world.limiter.clock().now(),
        &mut saved,
        || {},
    )
    .unwrap();
    for file in [std::fs::read(repo_path("tests/fixtures/state-v2-places.bin")).unwrap(), saved] {
        let small = store::Options { max_keys: 50, replicas: None };
        let store = store::Store::in_memory(small, Clock::manual(START).into());
        let world = World::over(store, Options::DEFAULT, RULES);
        let now = world.at(205.0).limiter.clock().now();
        state_file::read(world.limiter.store().table(), now, &file[..]).unwrap();
        assert!((0..500).all(|client| world.ask(&format!("login={client}")).is_ok()));
        assert_restored(&world);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn their_store_keys_open() {
    let valkey = valkey_with("store-v1-places.txt");
    assert_restored(&Store(Some(&valkey.url())).replica(Clock::manual(START), RULES));
}
