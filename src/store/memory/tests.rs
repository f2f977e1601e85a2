use std::sync::atomic::AtomicUsize;

use super::*;
use crate::algorithm::{Action, Algorithm, Charge, Limit, MAX_COUNT, Micros, Period, SECOND, Unit};

const START: Micros = 1_798_761_600 * SECOND;

fn hourly(algorithm: Algorithm, count: u64) -> Limit {
    Limit::new(algorithm, count, Period::new(1, Unit::Hour).unwrap())
}

fn take(table: &Table, limit: Limit, clients: &[u64], cost: u64, time: Micros) -> bool {
    let mut charges = Charges::default();
    for &client in clients {
        charges.push(
            BucketId([client, 0]),
            Charge::new(limit, Action::Take, cost),
            Default::default(),
        );
    }
    charges.link();
    table.settle(&charges, Now::at(time)).admitted
}

fn admitted_by_threads(call: impl Fn(u64, u64) -> bool + Sync) -> usize {
    let admitted = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (admitted, call) = (&admitted, &call);
            scope.spawn(move || {
                admitted.fetch_add((0..1_500).filter(|&turn| call(thread, turn)).count(), Relaxed)
            });
        }
    });
    admitted.into_inner()
}

#[test]
fn many_threads_on_one_key_admit_exactly_the_limit() {
    for limit in Algorithm::ALL.map(|algorithm| hourly(algorithm, 5_000)) {
        let table = Table::new(1_000_000);
        assert_eq!(
            admitted_by_threads(|_, _| take(&table, limit, &[1], 1, START)) as u64,
            limit.room()
        );
    }
}

#[test]
fn overlapping_pairs_in_either_order_admit_exactly_the_limit() {
    let (table, limit) = (Table::new(1_000_000), hourly(Algorithm::TokenBucket, 3_000));
    let admitted = admitted_by_threads(|thread, turn| {
        let other = 1 + turn % 5;
        take(&table, limit, &if thread % 2 == 0 { [0, other] } else { [other, 0] }, 1, START)
    });
    assert_eq!(admitted, 3_000);
    let left = |client| (0..3_000).filter(|_| take(&table, limit, &[client], 1, START)).count();
    assert_eq!(
        (1..=5).map(left).sum::<usize>(),
        5 * 3_000 - 3_000,
        "a refused pair is charged nothing"
    );
}

#[test]
fn a_flood_neither_frees_the_exhausted_nor_stops_new_clients_being_limited() {
    for (max_keys, algorithm) in [3, 100, 9_000]
        .into_iter()
        .flat_map(|keys| Algorithm::ALL.map(|algorithm| (keys, algorithm)))
    {
        let (table, limit) = (Table::new(max_keys), hourly(algorithm, 4));
        while take(&table, limit, &[0], 1, START) {}
        let mut newcomer_admitted = 0;
        for client in 2..3 * max_keys as u64 + 20 {
            let time = START + 2 * client;
            assert!(take(&table, limit, &[client], 1, time));
            assert!(table.keys() <= max_keys);
            if client > 2 * max_keys as u64 {
                newcomer_admitted += u64::from(take(&table, limit, &[1], 1, time + 1));
            }
        }
        assert!(!take(&table, limit, &[0], 1, START + SECOND), "{algorithm} in {max_keys}");
        assert_eq!(newcomer_admitted, limit.room(), "{algorithm} in {max_keys}");
        assert!(
            table.evictions.other.get() >= 2 * max_keys as u64
                && table.evictions.exhausted.get() == 0
        );
    }
}

#[test]
fn among_exhausted_buckets_the_oldest_goes_and_is_counted() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let (table, limit) = (Table::new(10), hourly(algorithm, 1));
        assert!((0..11).all(|client| take(&table, limit, &[client], 1, START + client * SECOND)));
        assert_eq!(
            (table.evictions.exhausted.get(), table.evictions.other.get()),
            (1, 0),
            "{algorithm}"
        );
        assert!(
            !(1..11).any(|client| take(&table, limit, &[client], 1, START + 20 * SECOND)),
            "{algorithm}"
        );
    }
}

#[test]
fn sweeping_drops_fresh_buckets_and_only_those() {
    for limit in Algorithm::ALL
        .into_iter()
        .flat_map(|algorithm| [7, MAX_COUNT].map(|count| hourly(algorithm, count)))
    {
        let table = Table::new(20_000);
        let charges =
            Charges::of(BucketId([1, 1]), Charge::new(limit, Action::Take, limit.count / 2));
        let fresh_at = START + table.settle(&charges, Now::at(START)).outcomes[0].fresh_in;
        let keys_after_sweep = |time| {
            (0..table.shards()).for_each(|shard| table.sweep(shard, time));
            table.keys()
        };
        assert_eq!(
            (keys_after_sweep(fresh_at - 1), keys_after_sweep(fresh_at + 1_000)),
            (1, 0),
            "{limit:?}"
        );
    }
}

#[test]
fn looks_and_refusals_make_no_keys() {
    let (table, limit) = (Table::new(10), hourly(Algorithm::TokenBucket, 5));
    assert!(take(&table, limit, &[1], 0, START) && !take(&table, limit, &[2], 6, START));
    assert_eq!(table.keys(), 0);
}
