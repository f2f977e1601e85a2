//! Each algorithm's promise, checked on seeded random timelines against a naive model.

use fastrand::Rng;

use super::*;

/// 1 January 2027, 00:00:00 UTC, a Friday.
const START: Micros = 1_798_761_600 * SECOND;
const DAY: Micros = 86_400 * SECOND;

fn period(multiple: u64, unit: Unit) -> Period {
    Period::new(multiple, unit).unwrap()
}

fn sized(algorithm: Algorithm, count: u64, period: Period, size: u64) -> Limit {
    Limit { size: Some(size), ..Limit::new(algorithm, count, period) }
}

#[derive(Clone, Copy)]
struct Subject {
    limit: Limit,
    state: Option<State>,
}

impl Subject {
    fn new(limit: Limit) -> Self {
        Self { limit, state: None }
    }

    fn settle(&mut self, charge: Charge, time: Micros) -> Settlement {
        settle(&[charge], std::slice::from_mut(&mut self.state), Now::at(time))
    }

    fn take(&mut self, cost: u64, time: Micros) -> Settlement {
        self.settle(Charge::new(self.limit, Action::Take, cost), time)
    }
}

struct Call {
    time: Micros,
    cost: u64,
    settlement: Settlement,
}

/// Runs `check` on many random limits and timelines.
fn for_timelines(algorithm: Algorithm, check: impl Fn(&Limit, &[Call])) {
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let mut limit = Limit::new(
            algorithm,
            random.u64(1..30),
            period(random.u64(1..3_000), Unit::Millisecond),
        );
        if !algorithm.is_window() {
            limit.size = Some(random.u64(u64::from(algorithm == Algorithm::TokenBucket)..20));
        }
        limit.replicas = *random.choice(&[1, 1, 2, 7]).unwrap();
        let (mut subject, mut time) = (Subject::new(limit), START + random.u64(..DAY));
        let calls: Vec<_> = (0..200)
            .map(|_| {
                let longest_gap =
                    limit.period.length() / *random.choice(&[1, 10, 100, 1_000]).unwrap();
                time += random.u64(..=longest_gap);
                let cost = *random.choice(&[1, 1, 1, 2, 5]).unwrap();
                Call { time, cost, settlement: subject.take(cost, time) }
            })
            .collect();
        check(&limit, &calls);
    }
}

fn admitted(calls: &[Call]) -> impl Iterator<Item = &Call> {
    calls.iter().filter(|call| call.settlement.admitted)
}

#[test]
fn a_token_bucket_admits_exactly_what_burst_plus_rate_allows() {
    for_timelines(Algorithm::TokenBucket, |limit, calls| {
        let span = u128::from(limit.period.length()) * u128::from(limit.replicas);
        for (at, call) in calls.iter().enumerate() {
            // It fits if no span that ends now would then hold more than burst + rate x span.
            let mut used = call.cost;
            let mut fits = used <= limit.own_size();
            for earlier in calls[..at].iter().rev().filter(|earlier| earlier.settlement.admitted) {
                used += earlier.cost;
                let refilled = u128::from(call.time - earlier.time) * u128::from(limit.count);
                fits &= u128::from(used) * span <= u128::from(limit.own_size()) * span + refilled;
            }
            assert_eq!(call.settlement.admitted, fits, "{limit:?}, call {at}");
        }
    });
}

#[test]
fn a_leaky_bucket_gives_each_call_the_next_even_slot() {
    for_timelines(Algorithm::LeakyBucket, |limit, calls| {
        // Times are multiplied by the count, which makes the spacing a whole number.
        let (count, spacing) = (
            u128::from(limit.count),
            u128::from(limit.period.length()) * u128::from(limit.replicas),
        );
        let mut next_slot = 0;
        for call in calls {
            let now = u128::from(call.time) * count;
            let wait = next_slot.max(now) - now;
            let fits =
                wait <= u128::from(limit.own_size()) * spacing && call.cost <= limit.capacity();
            assert_eq!(call.settlement.admitted, fits, "{limit:?}");
            if fits {
                assert_eq!(
                    u128::from(call.settlement.leaves_in),
                    wait.div_ceil(count),
                    "{limit:?}"
                );
                next_slot = now + wait + u128::from(call.cost) * spacing;
            }
        }
    });
}

#[test]
fn a_fixed_window_admits_its_count_between_boundaries() {
    for_timelines(Algorithm::FixedWindow, |limit, calls| {
        let window = |call: &Call| call.time / limit.period.length();
        for (at, call) in calls.iter().enumerate() {
            let used: u64 = admitted(&calls[..at])
                .filter(|earlier| window(earlier) == window(call))
                .map(|call| call.cost)
                .sum();
            assert_eq!(call.settlement.admitted, used + call.cost <= limit.own_size(), "{limit:?}");
        }
    });
}

#[test]
fn a_sliding_window_never_exceeds_its_count_and_is_at_most_a_tenth_late() {
    for_timelines(Algorithm::SlidingWindow, |limit, calls| {
        for (at, call) in calls.iter().enumerate() {
            let fits_within = |span: Micros| {
                let recent =
                    admitted(&calls[..at]).filter(|earlier| call.time - earlier.time <= span);
                recent.map(|call| call.cost).sum::<u64>() + call.cost <= limit.own_size()
            };
            if call.settlement.admitted {
                assert!(fits_within(limit.period.length()), "{limit:?}");
            } else {
                assert!(!fits_within(limit.period.length() * 11 / 10 - 1), "{limit:?}");
            }
        }
    });
}

#[test]
fn the_advertised_wait_is_exact_to_the_microsecond() {
    let mut waits_checked = 0;
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let periods = [
            period(1, Unit::Millisecond),
            period(7, Unit::Second),
            period(1, Unit::Week),
            period(1, Unit::Month),
            Period::MAX,
        ];
        let count = *random.choice(&[1, 3, 1_000, MAX_COUNT - 1]).unwrap();
        let mut subject = Subject::new(Limit::new(
            Algorithm::ALL[seed as usize % 4],
            count,
            *random.choice(&periods).unwrap(),
        ));
        subject.limit.replicas = *random.choice(&[1, 1, 3]).unwrap();
        let mut time = START;
        for _ in 0..40 {
            time += random.u64(..subject.limit.period.length() / 20);
            if random.u8(..10) == 0 {
                subject.limit.count = random.u64(1..=count);
            }
            let action = *random.choice(&[Action::Take, Action::Take, Action::Overdraw]).unwrap();
            let mut charge = Charge::new(subject.limit, action, random.u64(1..=count));
            charge.max_delay =
                *random.choice(&[MAX_WAIT, subject.limit.period.length() / 3]).unwrap();
            let settlement = subject.settle(charge, time);
            let passes_after = |wait| subject.clone().settle(charge, time + wait).admitted;
            match settlement.wait(&[charge]) {
                _ if settlement.admitted || settlement.outcomes[0].fresh_in == MAX_WAIT => {}
                Some(wait) => {
                    assert!(
                        passes_after(wait) && !passes_after(wait - 1),
                        "seed {seed}: {charge:?}"
                    );
                    waits_checked += 1;
                }
                None => assert!(!passes_after(MAX_WAIT), "seed {seed}"),
            }
        }
    }
    assert!(waits_checked > 2_000, "{waits_checked}");
}

#[test]
fn each_leaky_bucket_books_its_own_slot_and_the_call_leaves_at_the_latest() {
    let limits = [2, 5, 1_000]
        .map(|count| sized(Algorithm::LeakyBucket, count, period(1, Unit::Second), 2_000));
    let (mut random, mut time) = (Rng::with_seed(1), START);
    let (mut states, mut alone) = ([None; 3], limits.map(Subject::new));
    for _ in 0..300 {
        time += random.u64(..200 * MILLISECOND);
        let pair = [random.usize(..2), 2];
        let charges = [0, 1]
            .map(|first| Charge { first, ..Charge::new(limits[pair[first]], Action::Take, 1) });
        let mut own = pair.map(|bucket| states[bucket]);
        let leaves_in = settle(&charges, &mut own, Now::at(time)).leaves_in;
        let slots = pair.map(|bucket| alone[bucket].take(1, time).leaves_in);
        assert_eq!(leaves_in, slots[0].max(slots[1]));
        assert_eq!(own, pair.map(|bucket| alone[bucket].state));
        (states[pair[0]], states[2]) = own.into();
    }
}

#[test]
fn no_refusal_look_or_refund_under_another_limit_frees_more_than_its_cost() {
    for seed in 0..2_000 {
        let mut random = Rng::with_seed(seed);
        let limit = Limit::new(Algorithm::ALL[seed as usize % 4], 1_000, period(1, Unit::Day));
        let mut subject = Subject::new(limit);
        assert!(subject.take(random.u64(500..=1_000), START).admitted);
        let (undisturbed, time) = (subject, START + random.u64(..DAY / 4));
        let action = *random.choice(&[Action::Take, Action::Overdraw, Action::Refund]).unwrap();
        // An overdraft is a charge, which drains the bucket at its own limit's rate as any does.
        let largest = if action == Action::Overdraw { 1_000 } else { 1_000_000 };
        let other = Limit { count: *random.choice(&[0, 1, 10, 400, largest]).unwrap(), ..limit };
        let cost = random.u64(..3);
        let is_charged = subject.settle(Charge::new(other, action, cost), time).admitted
            && cost > 0
            && action != Action::Refund;
        let [before, after] = [undisturbed, subject]
            .map(|subject| Bucket::new(&limit, subject.state.as_ref(), Now::at(time)).in_use());
        assert!(is_charged || after + cost >= before, "seed {seed}: from {before} to {after}");
    }
}

#[test]
fn fixed_windows_follow_the_utc_calendar() {
    let days_left = |multiple, unit, day| {
        let time = START + day * DAY;
        Limit::new(Algorithm::FixedWindow, 1, period(multiple, unit))
            .grid(time)
            .until_boundary(time)
            / DAY
    };
    assert_eq!(days_left(1, Unit::Week, 0), 3);
    assert_eq!([0, 20, 31, 58, 59].map(|day| days_left(1, Unit::Month, day)), [31, 11, 28, 1, 31]);
    assert_eq!(days_left(3, Unit::Month, 10), 80);
    assert_eq!([0, 364, 365].map(|day| days_left(1, Unit::Year, day)), [365, 1, 366]);
}

#[test]
fn a_calendar_grid_holds_on_a_clock_that_differs_by_days() {
    let month = Limit::new(Algorithm::FixedWindow, 1, period(1, Unit::Month));
    for time in (0..800).map(|day| START + day * DAY + 5) {
        for other in [time - 11 * DAY, time + 11 * DAY] {
            assert_eq!(
                month.grid(time).until_boundary(other),
                month.grid(other).until_boundary(other)
            );
        }
    }
}

#[test]
fn periods_are_equal_however_spelt_and_bounded() {
    assert_eq!(period(60, Unit::Second), period(1, Unit::Minute));
    assert_eq!(period(12, Unit::Month), period(1, Unit::Year));
    assert_ne!(period(30, Unit::Day).code(), period(1, Unit::Month).code());
    assert_eq!(
        [(0, Unit::Day), (11, Unit::Year), (u64::MAX, Unit::Year)]
            .map(|(multiple, unit)| Period::new(multiple, unit)),
        [None; 3]
    );
    assert_eq!(period(90_000, Unit::Millisecond).to_string(), "90 seconds");
}
