//! Tells when a charge takes its bucket above the near-limit ratio.
//!
//! A store settles a bucket's charges one after another, so only one of them crosses, whichever
//! replica sent it. But a bucket that refills, or gets refunds, can cross again at every call. So a
//! bucket that has crossed stays quiet until it has had the time to become fresh.

use dashmap::DashMap;
use foldhash::fast::RandomState;

use crate::algorithm::{Action, Algorithm, Charge, Micros, Outcome};
use crate::descriptor::BucketId;
use crate::limiter::options::Options;

/// They take about 4 MB.
const MAX_QUIET_BUCKETS: usize = 100_000;

#[derive(Default)]
pub(super) struct Crossings {
    /// The key holds the bucket's room, because a larger limit has its own threshold to cross.
    quiet_until: DashMap<(BucketId, u64), Micros, RandomState>,
}

impl Crossings {
    pub(crate) fn is_new(
        &self,
        bucket: BucketId,
        charge: &Charge,
        outcome: &Outcome,
        options: &Options,
        now: impl FnOnce() -> Micros,
    ) -> bool {
        let room = charge.limit.room();
        let (used, threshold) = (room.saturating_sub(outcome.remaining), options.near_from(room));
        // Places in flight are not used up.
        let spends =
            charge.action != Action::Refund && charge.limit.algorithm != Algorithm::Concurrent;
        if !outcome.applied || !spends || used <= threshold {
            return false;
        }
        let (key, now) = ((bucket, room), now());
        let fresh_at = now.saturating_add(outcome.fresh_in);
        if let Some(mut until) = self.quiet_until.get_mut(&key).filter(|until| now < **until) {
            *until = fresh_at;
            return false;
        }
        let has_crossed = match outcome.shortfall {
            None => used.saturating_sub(charge.need) <= threshold,
            Some(_) => room.saturating_sub(outcome.remained) <= threshold,
        };
        if has_crossed && self.quiet_until.len() >= MAX_QUIET_BUCKETS {
            // Starting over repeats a line at most, while a map that stayed full would stop none.
            self.quiet_until.clear();
        }
        has_crossed && self.quiet_until.insert(key, fresh_at).is_none_or(|until| until <= now)
    }

    pub(crate) fn forget_fresh(&self, now: Micros) {
        self.quiet_until.retain(|_, until| now < *until);
    }
}
