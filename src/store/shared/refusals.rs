//! Refusals that the store gave a moment ago, so that a client's flood does not reach it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dashmap::DashMap;
use foldhash::quality::RandomState;

use crate::algorithm::{
    Action, Charge, Extra, Limit, MILLISECOND, Micros, Outcome, Reporting, Role, Settlement,
    Shortfall,
};
use crate::descriptor::BucketId;
use crate::store::charges::Charges;

/// Another replica's refund or reset is seen at most this late.
const REMEMBER_FOR: Micros = 100 * MILLISECOND;
/// Small shards, because the upkeep locks one at a time while calls go on.
const SHARDS: usize = 256;

struct Refusal {
    limit: Limit,
    need: u64,
    /// A block refuses any cost under any limit, and looks too.
    is_block: bool,
    until: Micros,
}

pub(super) struct Refusals {
    by_bucket: DashMap<BucketId, Refusal, RandomState>,
    /// Spares most calls a lookup.
    has_any: AtomicBool,
}

impl Default for Refusals {
    fn default() -> Self {
        let by_bucket = DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS);
        Self { by_bucket, has_any: false.into() }
    }
}

impl Refusals {
    /// The answer to a request that the store would refuse again without recording anything.
    /// `predict` settles it on this replica's view.
    #[inline]
    pub(crate) fn recall(
        &self,
        charges: &Charges,
        now: impl Fn() -> Micros,
        predict: impl FnOnce() -> Settlement,
    ) -> Option<Settlement> {
        if !self.has_any.load(Relaxed) || charges.list.iter().any(is_applied_anyway) {
            return None;
        }
        let has_free_charge = charges.list.iter().any(|charge| charge.cost == 0);
        let refused = charges.iter().position(|(bucket, charge)| {
            charge.role == Role::Required
                && self.by_bucket.get(&bucket).is_some_and(|refusal| {
                    let is_as_large = refusal.limit == charge.limit && refusal.need <= charge.need;
                    (refusal.is_block || is_as_large && !has_free_charge) && now() < refusal.until
                })
        })?;
        let mut settlement = predict();
        let outcome = settlement.outcomes[refused];
        // No replica can have admitted a look at a descriptor that has had no room since.
        let is_shut = outcome.remaining == 0 || outcome.shortfall == Some(Shortfall::Blocked);
        let must_be_recorded = |((bucket, charge), own): ((BucketId, &Charge), &Outcome)| {
            let is_closed = is_shut && bucket.0[0] == charges.keys[refused].0[0];
            own.starts_block
                || charge.reporting == Reporting::Closes && (own.is_report || !is_closed)
        };
        // Envoy may follow each refusal with a refund of nothing.
        let only_refunds = || charges.list.iter().all(|charge| charge.action == Action::Refund);
        let is_known = (outcome.shortfall.is_some() || only_refunds())
            && !charges.iter().zip(&settlement.outcomes).any(must_be_recorded);
        settlement.forget_events();
        is_known.then_some(settlement)
    }

    #[inline]
    pub(crate) fn learn(&self, charges: &Charges, settlement: &Settlement, now: Micros) {
        for ((bucket, charge), outcome) in charges.iter().zip(&settlement.outcomes) {
            match outcome.shortfall {
                _ if charge.action == Action::Refund && charge.cost > 0 => self.forget(bucket),
                // A release on any replica may free a place at any moment.
                None | Some(Shortfall::Concurrent) => {}
                Some(_) if charge.role != Role::Required => {}
                Some(cause) => {
                    let until = now + outcome.wait.unwrap_or(Micros::MAX).min(REMEMBER_FOR);
                    let (limit, need, is_block) =
                        (charge.limit, charge.need, cause == Shortfall::Blocked);
                    self.by_bucket.insert(bucket, Refusal { limit, need, is_block, until });
                    self.has_any.store(true, Relaxed);
                }
            }
        }
    }

    pub(crate) fn forget(&self, bucket: BucketId) {
        self.by_bucket.remove(&bucket);
    }

    /// Forgets those that end by `time`.
    pub(crate) fn expire(&self, time: Micros) {
        self.by_bucket.retain(|_, refusal| time < refusal.until);
        self.has_any.store(!self.by_bucket.is_empty(), Relaxed);
    }
}

/// Whether a charge changes the store even in a refused request.
#[inline]
fn is_applied_anyway(charge: &Charge) -> bool {
    charge.action != Action::Take && (charge.cost > 0 || matches!(charge.extra, Extra::Lease(_)))
}
