//! The shared store as one replica uses it, outages included.
//!
//! The local table is this replica's view: what the store last reported of each bucket, plus what
//! callers were told since. A call that the store does not answer in time is decided on that view.
//! The reply is still awaited, and where the store did something else than the caller was told,
//! the [`Backlog`] corrects it, or [`OwedPlaces`] for requests in flight.

mod alone;
mod backlog;
mod difference;
mod notice;
mod places;
mod refusals;
mod replicas;
#[cfg(test)]
mod round_trips;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::charges::{Charges, States};
use super::memory::Table;
use super::metrics::{Miss, StoreMetrics};
use super::redis::{Call, Effect, Faults, Redis, Reply, STORE_TIMEOUT, Settled, StoreError};
use super::{Health, Problem, Unavailable};
use crate::algorithm::{
    Action, Charge, Extra, Leasing, Limit, MILLISECOND, Micros, Now, Settlement, settle,
};
use crate::descriptor::BucketId;
use crate::runtime::clock::{Clock, micros};
use crate::telemetry::Exposition;
use alone::Told;
use backlog::{Backlog, hold_until};
use difference::Side;
use notice::Notice;
use places::OwedPlaces;
use refusals::Refusals;
use replicas::Replicas;

/// A quarter of the caller's timeout, within these bounds, is kept to decide locally and send the
/// answer. It must also cover the caller's own way here and back, and our timers' whole milliseconds.
const MARGIN: RangeInclusive<Micros> = 3 * MILLISECOND..=100 * MILLISECOND;

pub(super) struct Shared {
    redis: Redis,
    view: Arc<Table>,
    clock: Arc<Clock>,
    refusals: Refusals,
    backlog: Arc<Backlog>,
    places: Arc<OwedPlaces>,
    replicas: Replicas,
    notice: Mutex<Notice>,
}

/// A request whose charges are on their way to the store.
pub struct Pending {
    shared: Arc<Shared>,
    call: Call,
    sent: Instant,
    deadline: Instant,
}

impl Pending {
    /// Returns by the deadline. It fails only if a charge's terms say so.
    pub async fn finish(&mut self, charges: &mut Charges) -> Result<Settlement, Unavailable> {
        let shared = &self.shared;
        match timeout_at(self.deadline, shared.redis.reply(&mut self.call)).await {
            Ok(Reply { settled: Ok(settled), effects_of_parts: None }) => {
                shared.learn(charges, &settled);
                Ok(settled.settlement)
            }
            // Boxed, so that the usual call does not pay for the size of this future.
            other => Box::pin(self.finish_with_corrections(charges, other.ok())).await,
        }
    }

    async fn finish_with_corrections(
        &mut self,
        charges: &mut Charges,
        reply: Option<Reply>,
    ) -> Result<Settlement, Unavailable> {
        let (shared, sent) = (self.shared.clone(), charges.clone());
        let miss = match reply.as_ref().map(|reply| (reply, &reply.settled)) {
            // The request went in parts, and those that were charged in vain are taken back.
            Some((reply, Ok(settled))) => {
                let settlement = &settled.settlement;
                shared.learn(&sent, settled);
                let applied = settlement.outcomes.iter().map(|it| Some(it.applied)).collect();
                let (before, at) = (shared.view.read(&sent.keys), shared.clock.now());
                let told = Told { admitted: settlement.admitted, applied, before, at, replicas: 1 };
                shared.reconcile(&sent, &told, reply);
                for corrected in shared.correct(&sent.keys).into_iter().flatten() {
                    let _ = timeout_at(self.deadline, corrected).await;
                }
                return Ok(settlement.clone());
            }
            Some((_, Err(error))) => error.miss(),
            None => Miss::Timeout,
        };

        let metrics = shared.metrics();
        metrics.misses[miss as usize].add(1);
        sent.terms
            .iter()
            .for_each(|terms| metrics.degraded[terms.on_store_failure as usize].add(1));
        let (replicas, waited) = (shared.replicas.count(), micros(self.sent.elapsed()));
        let (settlement, told) =
            alone::settle(&shared.view, charges, replicas, waited, shared.clock.now());
        if let Some(reply) = reply {
            shared.reconcile_missed(&sent, &told, &reply);
            return settlement.ok_or(Unavailable);
        }
        let in_flight: Vec<_> = (charges.iter().zip(&told.applied))
            .filter(|((_, charge), applied)| {
                **applied == Some(true) && charge.action != Action::Refund
            })
            .map(|((bucket, charge), _)| {
                shared.backlog.in_flight(bucket, charge.limit, charge.cost.into())
            })
            .collect();
        let mut call = std::mem::take(&mut self.call);
        tokio::spawn(async move {
            let reply = hold_until(in_flight, shared.redis.reply(&mut call)).await;
            shared.reconcile_missed(&sent, &told, &reply);
        });
        settlement.ok_or(Unavailable)
    }
}

impl Shared {
    pub(super) fn new(
        redis: Redis,
        view: Arc<Table>,
        clock: Arc<Clock>,
        replicas: Option<u32>,
    ) -> Self {
        Self {
            backlog: Backlog::new(redis.clone(), clock.clone()),
            places: OwedPlaces::new(redis.clone()),
            redis,
            view,
            clock,
            refusals: Refusals::default(),
            replicas: Replicas::new(replicas),
            notice: Mutex::default(),
        }
    }

    /// The answer, if it can be given without asking the store.
    #[inline]
    pub(crate) fn recall(&self, charges: &Charges) -> Option<Settlement> {
        if charges.list.is_empty() {
            return Some(self.predict(charges));
        }
        let now = || self.clock.now().steady;
        let refusal = self.refusals.recall(charges, now, || self.predict(charges));
        refusal.inspect(|_| self.metrics().remembered_refusals.add(1))
    }

    #[inline]
    pub(super) fn send(self: &Arc<Self>, charges: &Charges, timeout: Option<Micros>) -> Pending {
        let wait = timeout.map_or(STORE_TIMEOUT, |timeout| {
            let margin = (timeout / 4).clamp(*MARGIN.start(), *MARGIN.end()).min(timeout / 2);
            Duration::from_micros(timeout - margin).min(STORE_TIMEOUT)
        });
        let sent = Instant::now();
        // Corrections go first on the same connection, so the store decides with them.
        self.correct(&charges.keys);
        let call = self.redis.charge(charges, sent + wait, || self.predict(charges));
        Pending { shared: self.clone(), call, sent, deadline: sent + wait }
    }

    /// Queues what the store is owed for these buckets. The tasks end with its replies.
    #[inline]
    fn correct(&self, buckets: &[BucketId]) -> [Option<JoinHandle<()>>; 2] {
        [self.backlog.send(buckets), self.places.send(buckets)]
    }

    fn predict(&self, charges: &Charges) -> Settlement {
        settle(&charges.list, &mut self.view.read(&charges.keys), self.clock.now())
    }

    /// Takes the store's states into the view.
    #[inline]
    fn learn(&self, charges: &Charges, Settled { settlement, states, now: then, .. }: &Settled) {
        let now = self.clock.now();
        self.view.copy(charges, settlement, (states, *then), now);
        self.refusals.learn(charges, settlement, now.steady);
        if self.backlog.len() == 0 {
            return;
        }
        for (at, (bucket, charge)) in charges.iter().enumerate() {
            if let Some(unconfirmed) =
                self.backlog.unconfirmed(bucket, now).filter(|_| charge.first == at)
            {
                let mut own = Charges::of(bucket, unconfirmed);
                own.terms[0] = charges.terms[at];
                self.view.settle(&own, now);
            }
        }
    }

    /// Books a correction wherever the store did something else than the caller was told.
    fn reconcile(&self, charges: &Charges, told: &Told, reply: &Reply) {
        for (((bucket, charge), applied), effect) in
            charges.iter().zip(&told.applied).zip(reply.effects(charges))
        {
            if let Extra::Lease(leasing) = charge.extra {
                let owed = match (leasing, effect) {
                    (Leasing::Releases, Effect::None | Effect::Unknown) => Leasing::Releases,
                    (_, Effect::None | Effect::Unknown) if *applied == Some(true) => {
                        Leasing::AcquiresUnlessReleased
                    }
                    (_, Effect::Charged { .. } | Effect::Unknown) if !told.admitted => {
                        Leasing::Undoes
                    }
                    _ => continue,
                };
                self.places.book(bucket, charges.lease, charge.limit, owed);
                continue;
            }
            let (side, at) = match (applied, effect) {
                (Some(true), Effect::None) => (Side::Told, told.at),
                (Some(false), Effect::Charged { .. }) => (Side::Stored, self.clock.now()),
                _ => continue,
            };
            let limit = Limit { replicas: told.replicas, ..charge.limit };
            self.backlog.edit(bucket, limit, |difference| {
                difference.book(side, &Charge { limit, ..*charge }, told.before[charge.first], at);
                if let Effect::Charged { undo_until } = effect {
                    difference.undo_until = undo_until;
                }
            });
        }
    }

    /// The same for a call that was decided without the store, whose reply may have come late.
    fn reconcile_missed(&self, charges: &Charges, told: &Told, reply: &Reply) {
        self.reconcile(charges, told, reply);
        reply.settled.iter().for_each(|settled| self.learn(charges, settled));
        self.correct(&charges.keys);
    }

    pub(super) async fn read(&self, charges: &Charges) -> Result<(States, Now), Unavailable> {
        self.redis.read(charges).await.map_err(|_: StoreError| Unavailable)
    }

    /// This replica's view, with the share of each limit that it enforces without the store.
    pub(crate) fn read_alone(&self, charges: &mut Charges) -> States {
        charges.divide_among(self.replicas.count());
        self.view.read(&charges.keys)
    }

    pub(super) async fn reset(&self, charges: &Charges) -> Result<(), Unavailable> {
        self.redis.delete(charges).await.map_err(|_| Unavailable)?;
        for &bucket in &charges.keys {
            self.refusals.forget(bucket);
            self.backlog.forget(bucket);
            self.places.forget(bucket);
        }
        Ok(())
    }

    pub(super) fn forget_refusals(&self) {
        self.refusals.expire(Micros::MAX);
    }

    pub(super) async fn upkeep(&self) {
        self.refusals.expire(self.clock.now().steady);
        tokio::join!(self.replicas.beat(&self.redis), self.backlog.upkeep(), self.places.upkeep());
        let replicas = (!self.replicas.is_unknown()).then(|| self.replicas.count());
        self.notice.lock().update(self.metrics(), self.faults(), replicas);
    }

    /// Tries once more to correct the store, and waits for replies that are still due.
    pub(crate) async fn close(&self) {
        let settle_up = async {
            tokio::join!(
                self.replicas.leave(&self.redis),
                self.backlog.upkeep(),
                self.places.upkeep()
            );
            while self.owed() > 0 && self.redis.is_up() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(STORE_TIMEOUT, settle_up).await;
        if let buckets @ 1.. = self.owed() {
            tracing::warn!(buckets, "the store never learnt of usage from its outage");
        }
    }

    fn owed(&self) -> usize {
        self.backlog.len() + self.places.len()
    }

    pub(super) fn health(&self) -> Health {
        match (self.redis.is_up(), self.notice.lock().recent_problem().is_some()) {
            (false, _) => Health::Down,
            (true, true) => Health::Slow,
            (true, false) => Health::Up,
        }
    }

    /// The gravest one.
    pub(super) fn problem(&self) -> Option<Problem> {
        let of_misses = || self.notice.lock().recent_problem().cloned();
        self.faults().latest().or_else(of_misses).or_else(|| self.redis.eviction_risk())
    }

    pub(crate) fn faults(&self) -> &Faults {
        self.redis.faults()
    }

    pub(super) fn metrics(&self) -> &StoreMetrics {
        self.redis.metrics()
    }

    pub(crate) fn write_metrics(&self, page: &mut Exposition) {
        page.gauge("tollbar_store_up", "1 while every store server answers.")
            .value(u8::from(self.redis.is_up()));
        page.gauge("tollbar_store_can_evict", "1 while a full store would drop our keys.")
            .value(u8::from(self.redis.eviction_risk().is_some()));
        page.gauge("tollbar_replicas", "The replicas among which limits divide without the store.")
            .value(self.replicas.count());
        self.metrics().write(page);
    }
}
