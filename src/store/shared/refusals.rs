//! Refusals that the store gave a moment ago, so that a client's flood does not reach it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dashmap::DashMap;
use foldhash::quality::RandomState;

use crate::algorithm::{
    Action, Charge, Limit, MILLISECOND, Micros, Outcome, Reporting, Role, Settlement,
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
    until: Micros,
}

pub struct Refusals {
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
    pub fn recall(
        &self,
        charges: &Charges,
        now: impl Fn() -> Micros,
        predict: impl FnOnce() -> Settlement,
    ) -> Option<Settlement> {
        let must_reach_the_store =
            |charge: &Charge| charge.action != Action::Take || charge.cost == 0;
        if !self.has_any.load(Relaxed) || charges.list.iter().any(must_reach_the_store) {
            return None;
        }
        let refused = charges.iter().position(|(bucket, charge)| {
            charge.role == Role::Required
                && self.by_bucket.get(&bucket).is_some_and(|refusal| {
                    refusal.limit == charge.limit
                        && refusal.need <= charge.need
                        && now() < refusal.until
                })
        })?;
        let settlement = predict();
        let outcome = settlement.outcomes[refused];
        // No replica can have admitted a look at a descriptor that has had no room since.
        let may_be_a_report = |((bucket, charge), own): ((BucketId, &Charge), &Outcome)| {
            let is_closed = outcome.remaining == 0 && bucket.0[0] == charges.keys[refused].0[0];
            charge.reporting == Reporting::Closes && (own.is_report || !is_closed)
        };
        let has_report = charges.iter().zip(&settlement.outcomes).any(may_be_a_report);
        (outcome.shortfall.is_some() && !has_report).then_some(settlement)
    }

    #[inline]
    pub fn learn(&self, charges: &Charges, settlement: &Settlement, now: Micros) {
        for ((bucket, charge), outcome) in charges.iter().zip(&settlement.outcomes) {
            if charge.action == Action::Refund {
                self.forget(bucket);
            } else if outcome.shortfall.is_some() && charge.role == Role::Required {
                let until = now + outcome.wait.unwrap_or(Micros::MAX).min(REMEMBER_FOR);
                self.by_bucket
                    .insert(bucket, Refusal { limit: charge.limit, need: charge.need, until });
                self.has_any.store(true, Relaxed);
            }
        }
    }

    pub fn forget(&self, bucket: BucketId) {
        self.by_bucket.remove(&bucket);
    }

    /// Forgets those that end by `time`.
    pub fn expire(&self, time: Micros) {
        self.by_bucket.retain(|_, refusal| time < refusal.until);
        self.has_any.store(!self.by_bucket.is_empty(), Relaxed);
    }
}
