//! What reaches the store.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use tollbar::tools::bench::frames::{self, HeaderBlocks};

use super::{replica, script_calls};
use crate::behaviour::world::Store;
use crate::support::grpc::{costing, refunding};
use crate::support::{Valkey, eventually, request};

#[test]
#[ignore = "needs valkey-server"]
fn a_refusal_is_remembered_briefly_and_only_where_it_must_hold() {
    let valkey = Valkey::start();
    let rules = "[{key: user, rate_limit: {rate: 5/hour, overdraft: false}}, {key: debtor, rate_limit: {rate: 1/hour, overdraft: true}},
        {key: quick, rate_limit: {rate: 20/s, burst: 1}}]";
    let world = Store(Some(&valkey.url())).world(rules);
    let reaches_store = |descriptor, passes| {
        let before = script_calls(&valkey);
        assert_eq!(world.send([descriptor]).is_ok(), passes);
        script_calls(&valkey) > before
    };
    assert!(
        reaches_store(costing("user=a", 3), true) && reaches_store(costing("user=a", 4), false)
    );
    assert!(
        !reaches_store(costing("user=a", 4), false) && !reaches_store(costing("user=a", 5), false)
    );
    assert!(reaches_store(costing("user=a", 3), false), "a lower cost");
    assert!(reaches_store(costing("user=a", 0), true), "a look");
    world.at(0.099);
    assert!(!reaches_store(costing("user=a", 3), false));
    world.at(0.1);
    assert!(reaches_store(costing("user=a", 3), false), "after 100 ms");
    world.load(rules);
    assert!(reaches_store(costing("user=a", 3), false), "after a reload");
    assert!(
        reaches_store(refunding("user=a", 1), true) && reaches_store(costing("user=a", 3), true)
    );

    assert!(
        reaches_store(costing("debtor=a", 2), false)
            && reaches_store(costing("debtor=a", 2), false),
        "an overdraft"
    );
    assert_eq!(
        [world.tally(3, "quick=a"), world.at(0.15).tally(1, "quick=a")],
        ["+--", "+"],
        "never past its wait"
    );
    assert_eq!(world.metrics().sum("tollbar_remembered_refusals_total", &[]), 4.0);
}

#[test]
#[ignore = "needs valkey-server"]
fn every_key_expires_and_none_holds_a_value() {
    let valkey = Valkey::start();
    let rules = "
domain: edge
descriptors:
  - key: api_key
    rate_limit: [{rate: 2/hour}, {rate: 2/hour, queue: 2}, {rate: 1/10 years, algorithm: fixed_window}, {rate: 1/hour, algorithm: sliding_window}]";
    let tollbar = crate::support::Tollbar::builder()
        .rules(rules)
        .flag("--store", valkey.url())
        .flag("--store-prefix", "blue:")
        .start();
    assert_eq!(tollbar.client().admitted(2, "edge", &["api_key=hunter2"]), 1);
    let keys = valkey.cli(&["keys", "*}?*"]);
    assert!(
        keys.lines().all(|key| key.starts_with("blue:tollbar:v1:{") && !key.contains("hunter2")),
        "{keys}"
    );
    let mut lives: Vec<u64> =
        keys.lines().map(|key| valkey.cli(&["ttl", key]).parse().unwrap()).collect();
    lives.sort_unstable();
    let [token, leaky, sliding, _decade] = lives[..] else { panic!("{keys}") };
    // A level's life may be rounded up by a quarter.
    assert!(
        [token, leaky].iter().all(|life| (1_700..=2_250).contains(life))
            && (3_500..=3_960).contains(&sliding),
        "{lives:?}"
    );
}

/// After a pause, Envoy's calls arrive like this. It has let them through.
#[test]
#[ignore = "needs valkey-server"]
fn calls_that_arrive_with_their_resets_are_charged_and_counted() {
    let valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).start();
    let body = frames::grpc_body(&request("edge", &["roomy=a"]));
    let (mut out, headers) = (Vec::new(), HeaderBlocks::new(Duration::ZERO).tableless);
    frames::preface(&mut out);
    for stream in (1..).step_by(2).take(20) {
        frames::headers(&mut out, stream, &headers);
        frames::data(&mut out, stream, &body, true);
        frames::reset(&mut out, stream, frames::INTERNAL_ERROR);
    }
    let mut socket = TcpStream::connect(tollbar.grpc_address()).unwrap();
    socket.write_all(&out).unwrap();
    eventually("all are counted", || tollbar.metric("tollbar_requests_total", &[]) == 20.0);
    let elsewhere = replica(&valkey.url()).start().client().ask("edge", &["roomy=a"]);
    assert_eq!(elsewhere.statuses[0].limit_remaining, 1_000_000 - 21);
}
