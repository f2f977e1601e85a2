//! For one bucket, how far the store's usage is from what this replica told its callers.

use crate::algorithm::{Action, Algorithm, Bucket, Charge, Limit, MAX_COUNT, Micros, Now, State};

/// The one history that a cost is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    /// The caller was charged, and the store does not have it.
    Told,
    /// The store has it, and the caller was refused.
    Stored,
}

/// Two histories of the bucket that start from the same state. Both drain as the bucket does, so
/// their difference is what the store must be sent at any later moment.
#[derive(Clone, Copy)]
pub(super) struct Difference {
    /// This replica's share of the limit.
    limit: Limit,
    told: Option<State>,
    stored: Option<State>,
    /// On the store's clock: from then on, taking a cost back would free room in a later window.
    pub undo_until: Micros,
    /// Units that are on their way to the store: costs if positive, and refunds if negative.
    pub in_flight: i128,
}

impl Difference {
    pub(super) fn new(limit: Limit) -> Self {
        Self { limit, told: None, stored: None, undo_until: Micros::MAX, in_flight: 0 }
    }

    /// Neither history has a ceiling, which would hide a difference between them.
    fn unbounded(&self) -> Limit {
        Limit { size: Some(MAX_COUNT), ..self.limit }
    }

    /// Adds a charge to one history. `before` is the bucket's state without it.
    pub(crate) fn book(&mut self, side: Side, charge: &Charge, before: Option<State>, at: Now) {
        if self.told == self.stored {
            (self.told, self.stored, self.limit) = (before, before, charge.limit);
        }
        // The histories keep the share that they began with, or their units would not compare.
        self.limit = Limit { replicas: self.limit.replicas, ..charge.limit };
        let charge = Charge { limit: self.unbounded(), ..*charge };
        charge.apply(if side == Side::Told { &mut self.told } else { &mut self.stored }, at);
    }

    /// The units that the store lacks, or has too many of if negative, each with the number of
    /// whole slices since a window counted it.
    pub(super) fn units(&self, now: Now) -> Vec<(i128, usize)> {
        let limit = self.unbounded();
        let [told, stored] =
            [&self.told, &self.stored].map(|state| Bucket::new(&limit, state.as_ref(), now));
        let minus = |left: u64, right: u64| i128::from(left) - i128::from(right);
        let mut units = match (told.state(), stored.state()) {
            (State::Slices(told), State::Slices(stored)) => (0..told.counts.len())
                .map(|age| {
                    let units = minus(told.counts[age], stored.counts[age]);
                    // The store's slices may end at other moments, so this errs on the young side.
                    (units / i128::from(limit.replicas), age.saturating_sub(1))
                })
                .collect(),
            _ => vec![(minus(told.in_use(), stored.in_use()), 0)],
        };
        units.retain(|&(units, _)| units != 0);
        units
    }

    /// Call when [`units`](Self::units) have been sent.
    pub(crate) fn even_out(&mut self) {
        self.stored = self.told;
    }

    pub(crate) fn is_settled(&self, now: Now) -> bool {
        self.in_flight == 0 && self.units(now).is_empty()
    }

    pub(super) fn limit(&self) -> Limit {
        self.limit
    }
}

/// The charge that adds `units` to a bucket whatever its room, or takes them back if negative.
pub(crate) fn correction(limit: Limit, units: i128) -> Charge {
    let cost = units.unsigned_abs().try_into().unwrap_or(u64::MAX);
    if units > 0 {
        return Charge::new(limit, Action::Overdraw, cost);
    }
    // A leaky bucket refunds nothing, but it keeps the same state as a token bucket, which does.
    let algorithm =
        if limit.algorithm.is_window() { limit.algorithm } else { Algorithm::TokenBucket };
    Charge::new(Limit { algorithm, ..limit }, Action::Refund, cost)
}
