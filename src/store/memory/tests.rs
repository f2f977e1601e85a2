use std::sync::atomic::AtomicUsize;

use super::*;
use crate::algorithm::{
    Action, Algorithm, Charge, Limit, MAX_COUNT, Micros, Period, Reporting, SECOND, SLIDING_SLICES,
    Slices, Unit,
};
use crate::store::charges::Terms;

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

fn tagged(limit_tag: u16, client: u64, charge: Charge) -> Charges {
    let mut charges = Charges::default();
    let bucket = BucketId([client, u64::from(limit_tag) << 32]);
    charges.push(bucket, charge, Terms { limit_tag, ..Terms::default() });
    charges.link();
    charges
}

fn costing(algorithm: Algorithm, cost: u64) -> Charge {
    Charge::new(hourly(algorithm, 10), Action::Take, cost)
}

fn summary_of(table: &Table, key: BucketId) -> Option<Summary> {
    table.slots.read(&key, Slot::summary)
}

#[test]
fn a_view_of_a_store_keeps_small_limits_and_the_refused_through_a_flood() {
    for algorithm in Algorithm::ALL {
        let (store, view, now) = (Table::new(10_000), Table::new(100), Now::at(START));
        let ask = |limit_tag, client, cost| {
            let charges = tagged(limit_tag, client, costing(algorithm, cost));
            let settlement = store.settle(&charges, now);
            view.copy(&charges, &settlement, (&store.read(&charges.keys), now), now);
            charges.keys[0]
        };
        let few = ask(1, 0, 1);
        // The refusal is remembered past a later call that is admitted.
        let [refused, ..] = [1, 99, 1].map(|cost| ask(2, 0, cost));
        let never_refused = ask(2, 1, 3);
        (2..1_000).for_each(|client| _ = ask(2, client, 4));
        let kept = [few, refused, never_refused].map(|key| summary_of(&view, key).is_some());
        assert_eq!(kept, [true, true, false], "{algorithm}");
        let lost = 1_001 - view.keys() as u64;
        assert_eq!([1, 2].map(|tag| view.evictions.used_under(tag)), [0, lost], "{algorithm}");
    }
}

#[test]
fn a_refusal_is_forgotten_once_the_bucket_is_fresh_and_does_not_put_that_off() {
    for algorithm in Algorithm::ALL {
        let table = Table::new(10);
        let ask = |cost, time| {
            let charges = tagged(1, 0, costing(algorithm, cost));
            table.settle(&charges, Now::at(time));
            summary_of(&table, charges.keys[0]).unwrap()
        };
        let first = ask(7, START + 1);
        for _ in 0..3 {
            assert_eq!(ask(99, START + 1), Summary { has_refused: true, ..first }, "{algorithm}");
        }
        assert!(!ask(1, first.fresh_at).has_refused, "{algorithm}");
    }
}

#[test]
fn a_charge_that_names_no_limit_leaves_the_bucket_under_its_own() {
    let (table, charge) = (Table::new(10), costing(Algorithm::TokenBucket, 1));
    let charges = tagged(7, 0, charge);
    table.settle(&charges, Now::at(START));
    table.settle(&Charges::of(charges.keys[0], charge), Now::at(START));
    assert_eq!(summary_of(&table, charges.keys[0]).unwrap().limit_tag, 7);
}

#[test]
fn a_flood_of_looks_evicts_only_its_own_limits_open_reports() {
    let (table, cost) = (Table::new(100), costing(Algorithm::TokenBucket, 1));
    let look = Charge { reporting: Reporting::Opens, ..costing(Algorithm::TokenBucket, 0) };
    let ask = |limit_tag, client, charge| {
        let charges = tagged(limit_tag, client, charge);
        assert!(table.settle(&charges, Now::at(START + client)).admitted);
        *charges.keys.last().unwrap()
    };
    let [bucket, others_reports, reports] = [ask(1, 0, cost), ask(2, 0, look), ask(1, 1, look)];
    (2..1_000).for_each(|client| _ = ask(1, client, look));
    let is_inline = |key| table.slots.read(&key, |slot| !matches!(slot, Slot::Boxed { .. }));
    assert_eq!([bucket, others_reports, reports].map(is_inline), [Some(true), Some(true), None]);
}

#[test]
fn a_slot_gives_back_its_state_and_holds_any_one_slice_without_a_box() {
    let summary = |fresh_at| Summary {
        fresh_at,
        in_use: 31.0,
        exhausted: 255,
        has_refused: true,
        limit_tag: u16::MAX,
    };
    for age in 0..SLIDING_SLICES {
        for (end, count, other, is_inline) in [
            (START, 1, 0, true),
            (START, (1 << 28) - 1, 0, true),
            (START, 1 << 28, 0, false),
            (START, 1, 1, false),
            (1 << 53, 1, 0, false),
        ] {
            let mut slices = Slices::single(end, 0);
            (slices.counts[age], slices.counts[(age + 1) % SLIDING_SLICES]) = (count, other);
            let (state, summary) = (State::Slices(slices), summary(START + 900 * SECOND));
            let slot = Slot::new(&state, summary, 0);
            assert_eq!((slot.state(), slot.summary()), (state, summary));
            assert_eq!(!matches!(slot, Slot::Boxed { .. }), is_inline, "{slot:?}");
        }
    }
}
