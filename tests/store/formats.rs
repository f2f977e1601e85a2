//! What earlier releases stored still opens. The fixtures are never rewritten: add one for a new version.

mod damage;
mod places_and_blocks;
mod settings;

use std::collections::BTreeSet;
use std::fs;

use tollbar::algorithm::{Now, SECOND, State};
use tollbar::descriptor::BucketId;
use tollbar::limiter::Options;
use tollbar::runtime::clock::Clock;
use tollbar::store;
use tollbar::store::memory::{Table, state_file};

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
    // Version 2's fixture also holds a refusal and an open report.
    assert!(!world.send([costing("token=a", 10)]).is_ok());
    assert!(world.send([costing("sliding=a", 0)]).is_ok());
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

fn fixture(version: u32) -> Vec<u8> {
    fs::read(repo_path(&format!("tests/fixtures/state-v{version}.bin"))).unwrap()
}

#[test]
fn every_version_of_the_state_file_opens_and_downtime_counts() {
    for file in [fixture(1), fixture(2), saved()] {
        assert_eq!(restored(&file, LATER), REMAINING_LATER);
    }
}

#[test]
fn restored_buckets_outlast_a_flood() {
    // Each of the flood's buckets has more in use than `token=a`, but that one has refused a call.
    for file in [fixture(1), fixture(2), saved()] {
        let small = store::Options { max_keys: 50, replicas: None };
        let store = store::Store::in_memory(small, Clock::manual(START).into());
        let world = World::over(store, Options::DEFAULT, RULES);
        let now = world.at(LATER).limiter.clock().now();
        state_file::read(world.limiter.store().table(), now, &file[..]).unwrap();
        for client in 0..200 {
            assert!(world.send([costing(&format!("token={client}"), 9)]).is_ok());
        }
        assert_eq!(remaining(&world), REMAINING_LATER);
    }
}

#[test]
fn version_2_keeps_each_buckets_limit_and_refusal() {
    for file in [fixture(2), saved()] {
        let (table, now, mut kept) = (Table::new(100), Now::at(START + 360 * SECOND), Vec::new());
        state_file::read(&table, now, &file[..]).unwrap();
        table.export(0, now.steady, |_, _, summary| kept.push(summary));
        let limits: BTreeSet<_> = kept.iter().map(|summary| summary.limit_tag).collect();
        assert_eq!(limits.len(), DESCRIPTORS.len() + 1);
        assert_eq!(kept.iter().filter(|summary| summary.has_refused).count(), 1);
    }
}

#[test]
fn buckets_of_unknown_limits_go_only_to_leave_others_a_little_room() {
    let (old, mut file) = (Store(None).world(RULES), Vec::new());
    (0..500).for_each(|client| assert!(old.ask(&format!("fixed={client}")).is_ok()));
    file.extend(header(1, Now::at(START)));
    for (bucket, _) in buckets(old.limiter.store().table()) {
        let [fresh_at, end, count] = [START + SECOND, START + SECOND, 1].map(u64::to_le_bytes);
        let (id, used_exhausted_kind) = (bucket.0.map(u64::to_le_bytes).concat(), [1, 0, 0, 1]);
        file.extend(block(1, &[&id[..], &fresh_at, &used_exhausted_kind, &end, &count].concat()));
    }
    file.extend(block(1, &[]));
    for (max_keys, kept) in [(600, 500..=500), (500, 450..=480)] {
        let sizes = store::Options { max_keys, replicas: None };
        let store = store::Store::in_memory(sizes, Clock::manual(START).into());
        let world = World::over(store, Options::DEFAULT, RULES);
        state_file::read(world.limiter.store().table(), Now::at(START), &file[..]).unwrap();
        (0..1_000).for_each(|client| assert!(world.ask(&format!("token={client}")).is_ok()));
        let left = buckets(world.limiter.store().table());
        let windows = left.iter().filter(|(_, state)| matches!(state, State::Slices(_))).count();
        assert!(kept.contains(&windows), "{windows} in {max_keys}");
    }
}

#[test]
fn a_clock_that_went_back_counts_as_no_downtime() {
    assert_eq!(restored(&saved(), 0.0), restored(&saved(), 360.0));
}

fn block(version: u32, content: &[u8]) -> Vec<u8> {
    let checked = [&(content.len() as u32).to_le_bytes(), content].concat();
    let checksum = crc32fast::hash(&checked);
    [&checked[..], &if version == 1 { checksum } else { !checksum }.to_le_bytes()].concat()
}

fn header(version: u32, saved: Now) -> Vec<u8> {
    let clocks = block(version, &[saved.steady, saved.wall].map(u64::to_le_bytes).concat());
    [&b"tollbar\n"[..], &version.to_le_bytes(), &clocks].concat()
}

type Buckets = Vec<(BucketId, State)>;

fn buckets(table: &Table) -> Buckets {
    let mut buckets = Vec::new();
    for shard in 0..table.shards() {
        table.export(shard, 0, |bucket, state, _| buckets.push((bucket, *state)));
    }
    buckets.sort_by_key(|&(bucket, _)| bucket);
    buckets
}

#[test]
#[ignore = "needs valkey-server"]
fn store_keys_version_1_open() {
    let valkey = valkey_with("store-v1.txt");
    let world = Store(Some(&valkey.url())).replica(Clock::manual(START), RULES);
    assert_eq!(remaining(world.at(LATER)), REMAINING_LATER);
}

/// Each line of the fixture is a key, and its value in hex.
fn valkey_with(fixture: &str) -> Valkey {
    let valkey = Valkey::start();
    for line in repo_file(&format!("tests/fixtures/{fixture}")).lines() {
        let (key, hex) = line.split_once(' ').unwrap();
        let unhex = "redis.call('SET', KEYS[1], (ARGV[1]:gsub('..', function(pair) return string.char(tonumber(pair, 16)) end)))";
        valkey.cli(&["eval", unhex, "1", key, hex]);
    }
    valkey
}
