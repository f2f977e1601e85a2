//! Escalating blocks across replicas.

use tollbar::runtime::clock::Clock;

use super::groups::Cluster;
use super::script_calls;
use crate::behaviour::world::{START, Store, World};
use crate::support::grpc::{costing, refunding};
use crate::support::{Valkey, eventually};

const RULES: &str = "[{key: login, rate_limit: {rate: 5/15min, block_for: [1h, 1d]}},
    {key: strict, rate_limit: {rate: 5/15min, block_for: 1h, on_store_failure: deny}},
    {key: site, rate_limit: {rate: 1000/s}}]";

fn replica(url: &str) -> World {
    let world = Store(Some(url)).replica(Clock::manual(START), RULES);
    world.usage("login=connected");
    world
}

#[test]
#[ignore = "needs valkey-server"]
fn parallel_calls_on_several_replicas_are_one_offence() {
    let (valkey, cluster) = (Valkey::start(), Cluster::start());
    for url in [valkey.url(), cluster.url()] {
        let replicas = [(); 3].map(|()| replica(&url));
        let admitted: usize = std::thread::scope(|threads| {
            let guess = |caller: usize| {
                let world = &replicas[caller % 3];
                threads.spawn(move || world.tally(4, "login=a site=x").matches('+').count())
            };
            (0..12).map(guess).collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).sum()
        });
        assert_eq!((admitted, replicas[0].usage("login=a")[0].offences), (5, 1));
        let restarted = replica(&url);
        assert_eq!(restarted.at(1_000.0).ask("login=a").retry().unwrap().0, 2_600);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn a_blocked_flood_reaches_the_store_ten_times_a_second() {
    let valkey = Valkey::start();
    let world = replica(&valkey.url());
    assert_eq!(world.tally(6, "login=a"), "+++++-");
    let before = script_calls(&valkey);
    for millisecond in 0..1_000 {
        world.at(1_000.0 + f64::from(millisecond) / 1e3);
        assert!(!world.ask("login=a site=x").is_ok());
        assert!([0, 2].iter().all(|&cost| !world.send([costing("login=a", cost)]).is_ok()));
        assert!(world.send([refunding("login=a", 0)]).is_ok());
    }
    assert_eq!(script_calls(&valkey) - before, 10);
}

#[test]
#[ignore = "needs valkey-server"]
fn an_outage_keeps_blocks_and_starts_none() {
    let mut valkey = Valkey::start();
    let world = replica(&valkey.url());
    assert_eq!(world.tally(6, "login=a"), "+++++-");
    valkey.stop();
    eventually("it counts as down", || world.metrics().sum("tollbar_store_up", &[]) == 0.0);
    assert_eq!(world.at(1_000.0).ask("login=a").blame(), "login: blocked");
    assert_eq!(world.tally(6, "login=b"), "+++++-");
    assert_eq!(
        [world.ask("login=b").blame(), world.ask("strict=b").blame()],
        ["login: limit", "strict: store"]
    );
    assert!(world.at(1_180.0).ask("login=b").is_ok());
}
