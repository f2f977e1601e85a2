//! What earlier releases stored still opens. The fixtures are never rewritten: add one for a new version.

use std::fs;

use tollbar::algorithm::Now;
use tollbar::runtime::clock::Clock;
use tollbar::store::memory::Table;
use tollbar::store::memory::state_file::{self, LoadError};

use crate::behaviour::world::{START, Store, World};
use crate::support::grpc::costing;
use crate::support::{Valkey, repo_file, repo_path};

const RULES: &str = "[
    {key: token, rate_limit: {rate: 10/hour}},
    {key: leaky, rate_limit: {rate: 10/hour, queue: 9, pacing: proxy}},
    {key: fixed, rate_limit: {unit: month, requests_per_unit: 10}},
    {key: sliding, rate_limit: {rate: 10/hour, algorithm: sliding_window}},
    {key: wide, rate_limit: {rate: 4000000000/year}},
    {key: subnet, ip_prefix: {v4: 24, v6: 64}, rate_limit: {rate: 10/day}},
    {key: path, value: /files/*, share_threshold: true, rate_limit: {rate: 10/day}}]";
const DESCRIPTORS: [&str; 7] =
    ["token=a", "leaky=a", "fixed=a", "sliding=a", "wide=a", "subnet=192.0.2.7", "path=/files/a"];
/// Twelve minutes after the last of [`use_buckets`].
const LATER: f64 = 1_080.0;
const REMAINING_LATER: [u32; 7] = [7, 7, 4, 4, 2_000_136_986, 4, 4];

/// The history that the fixtures hold.
fn use_buckets(world: &World) {
    for (time, cost) in [(0.0, 4), (360.0, 2)] {
        let cost = |entries| if entries == "wide=a" { 1_000_000_000 } else { cost };
        assert!(
            world.at(time).send(DESCRIPTORS.map(|entries| costing(entries, cost(entries)))).is_ok()
        );
    }
}

fn remaining(world: &World) -> Vec<u32> {
    world.send(DESCRIPTORS.map(|entries| costing(entries, 0))).remaining()
}

fn saved() -> Vec<u8> {
    let (world, mut file) = (Store(None).world(RULES), Vec::new());
    use_buckets(&world);
    state_file::write(world.limiter.store().table(), world.limiter.clock().now(), &mut file, || {})
        .unwrap();
    file
}

fn restored(file: &[u8], seconds: f64) -> Vec<u32> {
    let world = Store(None).world(RULES);
    state_file::read(world.limiter.store().table(), world.at(seconds).limiter.clock().now(), file)
        .unwrap();
    remaining(&world)
}

#[test]
fn state_file_version_1_opens_and_downtime_counts() {
    assert_eq!(
        restored(&fs::read(repo_path("tests/fixtures/state-v1.bin")).unwrap(), LATER),
        REMAINING_LATER
    );
    assert_eq!(restored(&saved(), LATER), REMAINING_LATER);
}

#[test]
fn a_clock_that_went_back_counts_as_no_downtime() {
    assert_eq!(restored(&saved(), 0.0), restored(&saved(), 360.0));
}

#[test]
fn any_cut_or_changed_byte_of_a_state_file_is_noticed() {
    let file = saved();
    let read = |file: &[u8]| state_file::read(&Table::new(100), Now::at(START), file);
    for at in 0..file.len() {
        assert!(matches!(read(&file[..at]), Err(LoadError::Damaged(_))), "cut at {at}");
        let mut changed = file.clone();
        changed[at] ^= 0x40;
        assert!(read(&changed).is_err(), "changed at {at}");
        changed[at..].fill(0);
        assert!(changed == file || read(&changed).is_err(), "zeros from {at}");
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn store_keys_version_1_open() {
    let valkey = Valkey::start();
    for line in repo_file("tests/fixtures/store-v1.txt").lines() {
        let (key, hex) = line.split_once(' ').unwrap();
        let unhex = "redis.call('SET', KEYS[1], (ARGV[1]:gsub('..', function(pair) return string.char(tonumber(pair, 16)) end)))";
        valkey.cli(&["eval", unhex, "1", key, hex]);
    }
    let world = Store(Some(&valkey.url())).replica(Clock::manual(START), RULES);
    assert_eq!(remaining(world.at(LATER)), REMAINING_LATER);
}
