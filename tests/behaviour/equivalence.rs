//! Seeded random timelines get equal answers in memory and from the Lua script.

use fastrand::Rng;
use tollbar::algorithm::{Algorithm, MAX_COUNT, Period};
use tollbar::descriptor::Entry;
use tollbar::limiter::{Descriptor, Override, Request};
use tollbar::rules::parse_rate;

use super::world::{DOMAIN, START, Store};
use crate::store::groups::Cluster;
use crate::support::Valkey;

const PERIODS: [&str; 7] = ["1ms", "7s", "hour", "week", "month", "3 months", "10 years"];
const COUNTS: [u64; 7] = [1, 3, 10, 1_000_003, 30_000_000_000, MAX_COUNT - 1, MAX_COUNT];
const RULES: usize = 3;

fn pick<Item: Copy>(random: &mut Rng, items: &[Item]) -> Item {
    items[random.usize(..items.len())]
}

fn random_limit(random: &mut Rng, algorithm: Algorithm, count: u64, period: &str) -> String {
    let size = pick(random, &[1, count / 3 + 1, count, MAX_COUNT]);
    let own = match algorithm {
        Algorithm::TokenBucket => format!(", burst: {size}"),
        Algorithm::LeakyBucket => {
            format!(", queue: {}, pacing: {}", size - 1, pick(random, &["hold", "proxy"]))
        }
        _ => String::new(),
    };
    let overdraft = pick(random, &["", "", ", overdraft: true", ", overdraft: false"]);
    format!("{{rate: {count}/{period}, algorithm: {algorithm}{overdraft}{own}}}")
}

/// The same seed gives the same algorithms and modes, and so the same buckets, under any count.
fn random_rules(seed: u64, count: u64, period: &str) -> String {
    let mut random = Rng::with_seed(seed);
    let rules = (0..RULES).map(|rule| {
        let mut algorithms = Algorithm::ALL;
        random.shuffle(&mut algorithms);
        let mode = pick(
            &mut random,
            &["", "", "shadow_mode: true, ", "quota_mode: true, ", "quota_mode: true, "],
        );
        let limits = algorithms[..random.usize(1..=2)]
            .iter()
            .map(|&algorithm| random_limit(&mut random, algorithm, count, period));
        format!("{{key: k{rule}, {mode}rate_limit: [{}]}}", limits.collect::<Vec<_>>().join(", "))
    });
    format!("[{}]", rules.collect::<Vec<_>>().join(", "))
}

/// With `changes_limits`, the rules are reloaded with other counts, and requests bring their own.
fn compare(url: &str, seeds: u64, changes_limits: bool) {
    let (mut admitted, mut refused) = (0, 0);
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let (mut count, period) = (pick(&mut random, &COUNTS), pick(&mut random, &PERIODS));
        let mut rules = random_rules(seed, count, period);
        let worlds = [Store(None).world(&rules), Store(Some(url)).world(&rules)];

        let rules_period = parse_rate(&format!("1/{period}")).unwrap().1;
        let length = rules_period.length();
        let mut time = START;
        for step in 0..120 {
            if changes_limits && random.u8(..25) == 0 {
                count = pick(&mut random, &COUNTS);
                rules = random_rules(seed, count, period);
                worlds.iter().for_each(|world| world.load(&rules));
            }
            time +=
                pick(&mut random, &[0, 0, 1, length / 997, length / 31, length / 10, length / 3]);
            let descriptors = (0..random.usize(1..=3)).map(|_| Descriptor {
                entries: vec![Entry::new(
                    format!("k{}", random.usize(..RULES)),
                    pick(&mut random, &["a", "a", "b"]),
                )],
                cost: pick(
                    &mut random,
                    &[
                        None,
                        None,
                        Some(0),
                        Some(count / 7 + 1),
                        Some(count / 2),
                        Some(count),
                        Some(u64::MAX),
                    ],
                ),
                refund: random.u8(..10) == 0,
                limit: (changes_limits && random.u8(..8) == 0).then(|| Override {
                    count: pick(&mut random, &[0, 1, 7, u32::MAX]),
                    period: pick(&mut random, &[rules_period, rules_period, Period::MAX]),
                }),
            });
            let descriptors = descriptors.collect();
            // At least two seconds, so that the store has its full time to answer.
            let timeout = pick(&mut random, &[None, Some(2_000_000 + length / 2)]);
            let request = Request {
                domain: DOMAIN.into(),
                descriptors,
                cost: pick(&mut random, &[0, 2]),
                timeout,
            };
            let [memory, shared] = worlds.each_ref().map(|world| {
                world.limiter.clock().set(time);
                let reply = world.decide(&request);
                let reply = reply.unwrap_or_else(|error| {
                    panic!("seed {seed}, step {step}: {error}\n{rules}\n{request:?}")
                });
                (
                    reply.response,
                    reply.decision.delay,
                    reply.decision.hold,
                    reply.decision.retry_after,
                )
            });
            assert!(
                memory == shared,
                "seed {seed}, step {step}\n{rules}\n{request:?}\n{memory:#?}\n{shared:#?}"
            );
            *if memory.0.overall_code == 1 { &mut admitted } else { &mut refused } += 1;
        }
        assert_eq!(worlds[1].metrics().sum("tollbar_store_disagreements_total", &[]), 0.0);
    }
    assert!(
        admitted > seeds * 20 && refused > seeds * 20,
        "{admitted} admitted, {refused} refused"
    );
}

#[test]
#[ignore = "needs valkey-server"]
fn on_valkey() {
    compare(&Valkey::start().url(), 200, true);
}

#[test]
#[ignore = "needs valkey-server"]
fn on_a_cluster() {
    compare(&Cluster::start().url(), 60, false);
}

#[test]
#[ignore = "needs redis-server-6"]
fn on_redis_6() {
    compare(&Valkey::start_program("redis-server-6", "").url(), 30, true);
}
