//! A level that drains at the limit's rate: the state of both buckets.

use super::{Algorithm, Limit, MAX_WAIT, Micros};

/// One unit of cost is as many drops as the period has microseconds. Exactly `count` drops then
/// drain each microsecond, so no refill is lost to rounding, and usage outlives a change of count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// When draining starts. It may lie ahead, in a state that was written on another clock.
    pub stamp: Micros,
    pub drops: u128,
}

pub(super) fn drops(limit: &Limit, units: u64) -> u128 {
    u128::from(limit.in_whole_limit(units)) * u128::from(limit.period.length())
}

fn drained(limit: &Limit, from: Micros, to: Micros) -> u128 {
    u128::from(to.saturating_sub(from)) * u128::from(limit.count)
}

impl Level {
    pub(super) fn empty(stamp: Micros) -> Self {
        Self { stamp, drops: 0 }
    }

    /// Whether a larger limit filled it beyond [`Limit::max_level`].
    #[inline]
    fn overflows(&self, limit: &Limit) -> bool {
        // The first test is the cheaper one, and nearly always settles it.
        self.drops > drops(limit, limit.ceiling()) && self.drops > drops(limit, limit.max_level())
    }

    /// Whether that usage may still count under the larger limit, so this one must not rewrite it.
    #[inline]
    pub(super) fn is_held_by_larger_limit(&self, limit: &Limit, now: Micros) -> bool {
        now < self.stamp + limit.period.length() && self.overflows(limit)
    }

    /// Capping before draining keeps the advertised wait true after a limit is lowered.
    #[inline]
    pub(super) fn advanced(self, limit: &Limit, now: Micros) -> Self {
        let capped =
            if self.overflows(limit) { drops(limit, limit.max_level()) } else { self.drops };
        Self {
            stamp: self.stamp.max(now),
            drops: capped.saturating_sub(drained(limit, self.stamp, now)),
        }
    }

    /// The drops that stand between a call and an empty bucket.
    pub(super) fn ahead(&self, limit: &Limit, now: Micros) -> u128 {
        match limit.algorithm {
            Algorithm::LeakyBucket => self.drops + drained(limit, now, self.stamp),
            _ => self.drops,
        }
    }

    /// The time until at most `target` drops are ahead.
    pub(super) fn until(&self, limit: &Limit, now: Micros, target: u128) -> Micros {
        if limit.count == 0 || self.ahead(limit, now) <= target {
            return 0;
        }
        let excess = self.drops + drained(limit, now, self.stamp) - target;
        excess.div_ceil(limit.count.into()).min(MAX_WAIT.into()) as Micros
    }

    pub(super) fn add(&mut self, limit: &Limit, cost: u64) {
        self.drops +=
            drops(limit, cost).min(drops(limit, limit.ceiling()).saturating_sub(self.drops));
    }

    pub(super) fn remove(&mut self, limit: &Limit, cost: u64) {
        self.drops = self.drops.saturating_sub(drops(limit, cost));
    }
}
