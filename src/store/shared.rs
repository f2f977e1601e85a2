//! The shared store as one replica uses it.
//!
//! The local table mirrors what the store last reported, so that an outage starts from real usage
//! and a repeated refusal can be answered without a call. What the replica admits during an outage
//! is reported to the store afterwards, so that recovery grants no second allowance either.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dashmap::DashMap;
use foldhash::quality::RandomState;
use futures_util::future::join_all;
use metrics::Counter;
use tokio::time::Instant;

use super::Order;
use super::memory::{Summary, Table};
use super::redis::{PATIENCE, Redis, Unavailable};
use crate::algorithm::{
    Action, Algorithm, Bucket, Charge, Limit, MILLISECOND, Micros, Role, Settlement, State, settle,
};
use crate::clock::Clock;
use crate::descriptor::BucketId;

/// Another replica's refund or reset is seen at most this late.
const REMEMBER_REFUSALS_FOR: Micros = 100 * MILLISECOND;
/// About 60 MB. Buckets past this are still enforced during the outage, but not reported after it.
const MOST_UNREPORTED: usize = 200_000;
const REPORTED_AT_ONCE: usize = 128;
/// Small shards, because the upkeep locks one at a time while calls go on.
const SHARDS: usize = 256;

struct Refusal {
    limit: Limit,
    need: u64,
    until: Micros,
}

pub struct Shared {
    redis: Redis,
    mirror: Arc<Table>,
    clock: Arc<Clock>,
    refusals: DashMap<BucketId, Refusal, RandomState>,
    remembered: Counter,
    /// Only what the store has not seen, under this replica's share of the limit.
    unreported: DashMap<BucketId, (Limit, State), RandomState>,
    any_unreported: AtomicBool,
    unreported_full: AtomicBool,
}

impl Shared {
    pub fn new(redis: Redis, mirror: Arc<Table>, clock: Arc<Clock>, remembered: Counter) -> Self {
        Self {
            redis,
            mirror,
            clock,
            refusals: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            remembered,
            unreported: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            any_unreported: false.into(),
            unreported_full: false.into(),
        }
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// The remembered refusal for `order`, if there is one.
    pub fn recall(&self, order: &Order) -> Option<Settlement> {
        if order.charges.iter().any(|charge| charge.action != Action::Take || charge.cost == 0) {
            return None;
        }
        let refused = order.iter().position(|(bucket, charge)| {
            charge.role == Role::Required
                && self.refusals.get(&bucket).is_some_and(|refusal| {
                    refusal.limit == charge.limit
                        && refusal.need <= charge.need
                        && self.clock.now().steady < refusal.until
                })
        })?;
        let settlement = self.predict(order);
        settlement.outcomes[refused].shortfall?;
        self.remembered.increment(1);
        Some(settlement)
    }

    fn predict(&self, order: &Order) -> Settlement {
        settle(&order.charges, &mut self.mirror.read(&order.buckets), self.clock.now())
    }

    /// Whether every bucket was last seen at most half used. A leaky bucket never counts as safe,
    /// because its slot cannot be given back, and other buckets must book from it.
    fn expects_room(&self, order: &Order) -> bool {
        order.charges.iter().zip(&self.predict(order).outcomes).all(|(charge, outcome)| {
            charge.limit.algorithm != Algorithm::LeakyBucket
                && outcome.shortfall.is_none()
                && 2 * outcome.remaining >= charge.limit.room()
        })
    }

    pub async fn settle(
        &self,
        order: &Order,
        deadline: Instant,
    ) -> Result<Settlement, Unavailable> {
        if self.any_unreported.load(Relaxed) {
            Box::pin(self.report(&order.buckets, deadline)).await?;
        }
        let mut found = self.redis.charge(order, || !self.expects_room(order), deadline).await?;
        let settlement = settle(&order.charges, &mut found.states, found.now);

        let now = self.clock.now();
        for (at, ((bucket, charge), outcome)) in order.iter().zip(&settlement.outcomes).enumerate()
        {
            if charge.first == at {
                let state = found.states[at].map(|state| state.moved(found.now.steady, now.steady));
                let summary = |state| {
                    (state, Summary::new(&state, &charge.limit, now.steady + outcome.fresh_in))
                };
                // Under a limit of 0 every state looks fresh, which says nothing about its usage.
                if charge.limit.count > 0 {
                    self.mirror.write(bucket, state.map(summary), now);
                }
            }
            if charge.action == Action::Refund {
                self.refusals.remove(&bucket);
            } else if outcome.shortfall.is_some() && charge.role == Role::Required {
                let until =
                    now.steady + outcome.wait.unwrap_or(Micros::MAX).min(REMEMBER_REFUSALS_FOR);
                self.refusals
                    .insert(bucket, Refusal { limit: charge.limit, need: charge.need, until });
            }
        }
        Ok(settlement)
    }

    /// Settles on the mirror, for an order that the store did not answer.
    pub fn settle_locally(&self, order: &Order, failure: Unavailable) -> Settlement {
        let now = self.clock.now();
        let settlement = self.mirror.settle(order, now);
        if failure.maybe_done {
            return settlement;
        }
        for ((bucket, charge), _) in
            order.iter().zip(&settlement.outcomes).filter(|(_, outcome)| outcome.applied)
        {
            if self.unreported_full.load(Relaxed) && !self.unreported.contains_key(&bucket) {
                continue;
            }
            let fresh = || (charge.limit, Bucket::new(&charge.limit, None, now).state());
            let mut entry = self.unreported.entry(bucket).or_insert_with(fresh);
            let mut usage = Bucket::new(&charge.limit, Some(&entry.1), now);
            match charge.action {
                Action::Refund => usage.refund(charge.cost),
                _ => usage.take(charge.cost, 0),
            }
            *entry = (charge.limit, usage.state());
            self.any_unreported.store(true, Relaxed);
        }
        settlement
    }

    /// Charges the store with what these buckets admitted locally and still count.
    async fn report(&self, buckets: &[BucketId], deadline: Instant) -> Result<(), Unavailable> {
        let report_one = async |bucket: BucketId| {
            let reachable = |_: &_, _: &_| self.redis.is_up_for(bucket);
            let Some((_, (limit, state))) = self.unreported.remove_if(&bucket, reachable) else {
                return Ok(());
            };
            let cost = Bucket::new(&limit, Some(&state), self.clock.now()).in_use();
            let charge = Charge::new(Limit { replicas: 1, ..limit }, Action::Overdraw, cost);
            let result = self.redis.charge(&Order::of(bucket, charge), || false, deadline).await;
            if let Err(Unavailable { maybe_done: false }) = result {
                self.unreported.insert(bucket, (limit, state));
            }
            result.map(drop)
        };
        let mut reports = Vec::new();
        for &bucket in buckets {
            reports.push(report_one(bucket));
        }
        let failed = join_all(reports).await.iter().any(Result::is_err);
        // The order that was waiting for these reports has not been sent.
        if failed { Err(Unavailable { maybe_done: false }) } else { Ok(()) }
    }

    pub async fn reset(&self, bucket: BucketId) -> Result<(), Unavailable> {
        self.redis.delete(bucket, Instant::now() + PATIENCE).await?;
        self.refusals.remove(&bucket);
        self.unreported.remove(&bucket);
        Ok(())
    }

    pub fn forget_refusals(&self) {
        self.refusals.clear();
    }

    /// Drops what has lapsed, and reports an outage's usage once the store is back.
    pub async fn upkeep(&self) {
        let now = self.clock.now();
        self.refusals.retain(|_, refusal| now.steady < refusal.until);
        if !self.any_unreported.load(Relaxed) {
            return;
        }
        self.unreported
            .retain(|_, (limit, state)| Bucket::new(limit, Some(state), now).in_use() > 0);
        self.unreported_full.store(self.unreported.len() >= MOST_UNREPORTED, Relaxed);
        if self.redis.is_up() {
            let buckets: Vec<_> = self.unreported.iter().map(|entry| *entry.key()).collect();
            for buckets in buckets.chunks(REPORTED_AT_ONCE) {
                if self.report(buckets, Instant::now() + PATIENCE).await.is_err() {
                    return;
                }
            }
            // In this order, an entry that arrives meanwhile is not missed.
            self.any_unreported.store(false, Relaxed);
            self.any_unreported.fetch_or(!self.unreported.is_empty(), Relaxed);
        }
    }
}
