//! Several replicas against a store that delays, drops connections, stalls and restarts. It runs on
//! paused time, and a seed decides all that happens.
//!
//! [`faults`], [`traffic`] and an [`operator`] act on one [`World`] at once. Then the store is left
//! in peace, and what callers were told is held against the [`promises`] of `docs/store.md`.
//!
//! `SEEDS=0..5000 cargo test --lib any_seed` tries more seeds. A failure prints its seed's history.

mod account;
mod costs;
mod faults;
mod operator;
mod promises;
mod traffic;
mod world;

use std::ops::Range;

use fastrand::Rng;

use world::{World, pass};

/// Times are in milliseconds since the world began. Before these, the replicas count themselves.
const TROUBLED: Range<u64> = 1_200..7_200;
/// Long enough to reconnect, and for two rounds of every upkeep.
const RECOVERY: u64 = 3_000;

/// Returns the history, and each promise that was broken.
fn simulate(seed: u64) -> (String, Vec<String>) {
    // The replicas draw names and marks from this thread's generator.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut random = Rng::with_seed(seed);
        let world = World::start(&mut random);
        pass(TROUBLED.start).await;
        let (faults, calls, changes) = tokio::join!(
            faults::inflict(&world, random.fork()),
            traffic::send(&world, random.fork()),
            operator::work(&world, random.fork()),
        );
        pass(RECOVERY).await;
        let mut broken = promises::check(&world, &faults, &calls).await;
        broken.extend(operator::check(&world, &changes).await);
        let history = [lines(&world.clients), lines(&faults), lines(&changes), lines(&calls)];
        let sizes = format!("{} replicas, {} shards\n", world.replicas.len(), world.shards);
        (sizes + &history.concat(), broken)
    })
}

fn lines(items: &[impl std::fmt::Debug]) -> String {
    items.iter().map(|item| format!("{item:?}\n")).collect()
}

fn assert_promises_hold(seeds: impl IntoIterator<Item = u64>) {
    let mut failures = Vec::new();
    for seed in seeds {
        let (history, broken) = simulate(seed);
        if failures.is_empty() && !broken.is_empty() {
            println!("The history of seed {seed}:\n{history}");
        }
        failures.extend(broken.iter().map(|promise| format!("seed {seed}: {promise}")));
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn the_promises_hold_for_any_seed() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..50".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..5000");
    assert_promises_hold(first.parse().unwrap()..end.parse().unwrap());
}

// Any change to how the simulation draws its numbers needs new seeds for these three.

#[test]
fn a_refused_request_whose_reply_was_lost_holds_no_place() {
    assert_promises_hold([4]);
}

#[test]
fn settings_outlast_a_store_that_is_emptied_again_just_after_a_refill() {
    assert_promises_hold([153]);
}

#[test]
fn a_request_in_parts_is_told_of_no_block_that_the_store_did_not_start() {
    assert_promises_hold([1_606]);
}

#[test]
fn a_seed_repeats_its_history() {
    for seed in 0..3 {
        assert!(simulate(seed) == simulate(seed), "seed {seed}");
    }
}
