//! The shared store as one replica uses it.
//!
//! The local table mirrors what the store last reported, so that an outage starts from real usage
//! and a repeated refusal can be answered without a call.

mod backlog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dashmap::DashMap;
use foldhash::quality::RandomState;
use metrics::Counter;
use tokio::time::Instant;

use super::Order;
use super::memory::{Summary, Table};
use super::redis::{Redis, STORE_TIMEOUT, Unavailable};
use crate::algorithm::{Action, Charge, Limit, MILLISECOND, Micros, Role, Settlement, settle};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
use backlog::Backlog;

/// Another replica's refund or reset is seen at most this late.
const REMEMBER_REFUSALS_FOR: Micros = 100 * MILLISECOND;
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
    /// Spares most calls a lookup in `refusals`.
    has_refusals: AtomicBool,
    remembered: Counter,
    backlog: Arc<Backlog>,
}

impl Shared {
    pub fn new(redis: Redis, mirror: Arc<Table>, clock: Arc<Clock>, remembered: Counter) -> Self {
        Self {
            backlog: Backlog::new(redis.clone(), clock.clone()),
            redis,
            mirror,
            clock,
            refusals: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS),
            has_refusals: false.into(),
            remembered,
        }
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// The remembered refusal for `order`, if there is one.
    pub fn recall(&self, order: &Order) -> Option<Settlement> {
        let must_reach_the_store =
            |charge: &Charge| charge.action != Action::Take || charge.cost == 0;
        if !self.has_refusals.load(Relaxed) || order.charges.iter().any(must_reach_the_store) {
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

    /// Whether every bucket was last seen at most half used.
    fn expects_room(&self, order: &Order) -> bool {
        order.charges.iter().zip(&self.predict(order).outcomes).all(|(charge, outcome)| {
            outcome.shortfall.is_none() && 2 * outcome.remaining >= charge.limit.room()
        })
    }

    pub async fn settle(
        &self,
        order: &Order,
        deadline: Instant,
    ) -> Result<Settlement, Unavailable> {
        if self.backlog.waiting() > 0
            && !Box::pin(self.backlog.report(&order.buckets, deadline)).await
        {
            return Err(Unavailable { maybe_done: false });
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
                self.has_refusals.store(true, Relaxed);
            }
        }
        Ok(settlement)
    }

    /// Settles on the mirror, for an order that the store did not answer.
    pub fn settle_locally(&self, order: &Order, failure: Unavailable) -> Settlement {
        let (now, before) = (self.clock.now(), self.mirror.read(&order.buckets));
        let settlement = self.mirror.settle(order, now);
        for ((bucket, charge), outcome) in order.iter().zip(&settlement.outcomes) {
            if outcome.applied {
                self.backlog.record(bucket, charge, before[charge.first], failure, now);
            }
        }
        settlement
    }

    pub async fn reset(&self, bucket: BucketId) -> Result<(), Unavailable> {
        self.redis.delete(bucket, Instant::now() + STORE_TIMEOUT).await?;
        self.refusals.remove(&bucket);
        self.backlog.forget(bucket);
        Ok(())
    }

    pub fn forget_refusals(&self) {
        self.refusals.clear();
    }

    /// Drops what has lapsed, and reports an outage's usage once the store is back.
    pub async fn upkeep(&self) {
        let now = self.clock.now();
        self.refusals.retain(|_, refusal| now.steady < refusal.until);
        self.has_refusals.store(!self.refusals.is_empty(), Relaxed);
        self.backlog.upkeep().await;
    }

    /// How many buckets have usage from an outage that the store has yet to learn.
    pub fn unreported(&self) -> usize {
        self.backlog.waiting()
    }
}
