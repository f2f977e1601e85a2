//! Seeded random timelines get equal answers in memory and from the Lua script.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use tollbar::algorithm::{Algorithm, MAX_COUNT, Period};
use tollbar::descriptor::{Entry, LeaseId};
use tollbar::limiter::{Decision, Descriptor, LeaseCall, Override, Request};
use tollbar::rules::parse_rate;
use tollbar::server::messages::response;

use super::world::{DOMAIN, START, Store, World};
use crate::store::groups::Cluster;
use crate::support::Valkey;
use crate::support::grpc::runtime;

const PERIODS: [&str; 7] = ["1ms", "7s", "hour", "week", "month", "3 months", "10 years"];
const COUNTS: [u64; 7] = [1, 3, 10, 1_000_003, 30_000_000_000, MAX_COUNT - 1, MAX_COUNT];
const RULES: usize = 3;

fn pick<Item: Copy>(random: &mut Rng, items: &[Item]) -> Item {
    items[random.usize(..items.len())]
}

fn random_limit(
    random: &mut Rng,
    algorithm: Algorithm,
    count: u64,
    period: &str,
    may_block: bool,
) -> String {
    if algorithm == Algorithm::Concurrent {
        let lease = if period == "hour" { "1h" } else { "7s" };
        return format!("{{concurrent: {}, lease: {lease}}}", count % 5);
    }
    let size = pick(random, &[1, count / 3 + 1, count, MAX_COUNT]);
    let own = match algorithm {
        Algorithm::TokenBucket => format!(", burst: {size}"),
        Algorithm::LeakyBucket => {
            format!(", queue: {}, pacing: {}", size - 1, pick(random, &["hold", "proxy"]))
        }
        _ => String::new(),
    };
    let overdraft = pick(random, &["", "", ", overdraft: true", ", overdraft: false"]);
    let blocks = if may_block && random.u8(..4) == 0 {
        ", block_for: [1s, 5m], forget_after: 1h"
    } else {
        ""
    };
    format!("{{rate: {count}/{period}, algorithm: {algorithm}{overdraft}{own}{blocks}}}")
}

/// The same seed gives the same algorithms and modes, and so the same buckets, under any count.
fn random_rules(seed: u64, count: u64, period: &str) -> String {
    let mut random = Rng::with_seed(seed);
    let rules = (0..RULES).map(|rule| {
        let mut algorithms = [&Algorithm::ALL[..], &[Algorithm::Concurrent]].concat();
        random.shuffle(&mut algorithms);
        let mode = pick(
            &mut random,
            &["", "", "shadow_mode: true, ", "quota_mode: true, ", "quota_mode: true, "],
        );
        let limits = algorithms[..random.usize(1..=2)].iter().map(|&algorithm| {
            random_limit(&mut random, algorithm, count, period, !mode.contains("quota"))
        });
        format!("{{key: k{rule}, {mode}rate_limit: [{}]}}", limits.collect::<Vec<_>>().join(", "))
    });
    format!("[{}]", rules.collect::<Vec<_>>().join(", "))
}

fn random_request(random: &mut Rng, count: u64, period: Period, shape: Shape) -> Request {
    let descriptors = (0..random.usize(1..=shape.descriptors)).map(|_| Descriptor {
        entries: vec![Entry::new(
            format!("k{}", random.usize(..RULES)),
            pick(random, &["a", "a", "b"]),
        )],
        cost: pick(
            random,
            &[
                None,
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
        limit: (shape.changes_limits && random.u8(..8) == 0).then(|| Override {
            count: pick(random, &[0, 1, 7, u32::MAX]),
            period: pick(random, &[period, period, Period::MAX]),
        }),
    });
    let descriptors = descriptors.collect();
    // At least two seconds, so that the store has its full time to answer.
    let timeout = pick(random, &[None, Some(2_000_000 + period.length() / 2)]);
    let id = LeaseId::of(&[random.u8(..5)]);
    let lease = match random.u8(..8) {
        0 => None,
        1 | 2 => Some(LeaseCall::Release(id)),
        _ => Some(LeaseCall::Acquire(id)),
    };
    Request { domain: DOMAIN.into(), descriptors, cost: pick(random, &[0, 2]), timeout, lease }
}

#[derive(Clone, Copy)]
struct Shape {
    /// The rules are reloaded with other counts, and requests bring their own.
    changes_limits: bool,
    /// The most in one request.
    descriptors: usize,
    /// The most requests that are sent at once, and so share a script call.
    together: usize,
}

const ANY: Shape = Shape { changes_limits: true, descriptors: 3, together: 6 };

/// All that a caller or an operator learns from each of the requests.
async fn outcomes(world: Arc<World>, requests: Vec<Request>) -> Vec<impl PartialEq + Debug + Send> {
    if requests.len() > 1 {
        // A remembered refusal would not see an earlier request that is still on its way.
        world.limiter.store().forget_refusals();
    }
    let decisions = join_all(requests.iter().map(|request| world.limiter.decide(request))).await;
    let outcome = |(decision, request): (Result<Decision, _>, _)| {
        let decision = decision.unwrap();
        let response = response::write(&decision, request, &Default::default());
        (response, decision.delay, decision.hold, decision.retry_after)
    };
    decisions.into_iter().zip(&requests).map(outcome).collect()
}

fn compare(url: &str, seeds: u64, shape: Shape) {
    let mut refusals = BTreeMap::new();
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let (mut count, period) = (pick(&mut random, &COUNTS), pick(&mut random, &PERIODS));
        let mut rules = random_rules(seed, count, period);
        let worlds = [Store(None), Store(Some(url))].map(|store| Arc::new(store.world(&rules)));

        // Until it has connected, a replica sends every request in parts.
        worlds[1].usage("k0=a");
        let rules_period = parse_rate(&format!("1/{period}")).unwrap().1;
        let (length, mut time) = (rules_period.length(), START);
        for step in 0..80 {
            if shape.changes_limits && random.u8(..25) == 0 {
                count = pick(&mut random, &COUNTS);
                rules = random_rules(seed, count, period);
                worlds.iter().for_each(|world| world.load(&rules));
            }
            time +=
                pick(&mut random, &[0, 0, 1, length / 997, length / 31, length / 10, length / 3]);
            let together = if random.bool() { 1 } else { random.usize(1..=shape.together) };
            let requests: Vec<_> = (0..together)
                .map(|_| random_request(&mut random, count, rules_period, shape))
                .collect();
            let [memory, shared] = worlds.each_ref().map(|world| {
                world.limiter.clock().set(time);
                // On the store's own runtime, as on a worker, all are queued before the first is sent.
                runtime()
                    .block_on(runtime().spawn(outcomes(world.clone(), requests.clone())))
                    .unwrap()
            });
            assert!(
                memory == shared,
                "seed {seed}, step {step}\n{rules}\n{requests:?}\n{memory:#?}\n{shared:#?}"
            );
        }
        let metrics = worlds[1].metrics();
        assert_eq!(metrics.sum("tollbar_store_disagreements_total", &[]), 0.0, "seed {seed}");
        assert!(metrics.sum("tollbar_requests_total", &[]) >= 80.0);
        for reason in ["limit", "queue_full", "concurrent", "blocked"] {
            *refusals.entry(reason).or_insert(0.0) +=
                metrics.sum("tollbar_refusals_total", &[("reason", reason)]);
        }
    }
    assert!(refusals.values().all(|&count| count > 10.0), "{refusals:?}");
}

#[test]
#[ignore = "needs valkey-server"]
fn on_valkey() {
    compare(&Valkey::start().url(), 200, ANY);
}

#[test]
#[ignore = "needs valkey-server"]
fn on_a_cluster() {
    let cluster = Cluster::start();
    compare(&cluster.url(), 60, Shape { changes_limits: false, together: 1, ..ANY });
    // Requests that go in parts may pass each other.
    compare(&cluster.url(), 40, Shape { descriptors: 1, ..ANY });
}

#[test]
#[ignore = "needs redis-server-6"]
fn on_redis_6() {
    compare(&Valkey::start_program("redis-server-6", "").url(), 30, ANY);
}
