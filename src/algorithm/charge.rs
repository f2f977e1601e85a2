//! What a request asks of one bucket.

use smallvec::SmallVec;

use super::level::drops;
use super::{
    Algorithm, Escalation, Kind, Leasing, Limit, MAX_COUNT, MAX_WAIT, Micros, Now, State, bucket,
};

/// Larger than any ceiling, so a larger cost behaves the same.
const SATURATED_COST: u64 = 4 * MAX_COUNT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Charged if the request is admitted and the bucket has room. A cost of 0 only looks.
    Take,
    /// Charged whatever the answer.
    Overdraw,
    Refund,
}

/// What a bucket without room means for the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Required,
    /// The request is refused if every quota group has a bucket without room.
    /// Only optional charges may stand between those of a group.
    Quota(u16),
    Optional,
}

/// A charge's part in the pattern of looking before a request, and reporting its cost after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reporting {
    None,
    /// A look, which opens one report if the request is admitted.
    Opens,
    /// A cost that closes an open report if there is one, and is then recorded even without room.
    Closes,
}

/// An answer that stands in for checking the bucket, which is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Assumed {
    Room,
    NoRoom,
}

/// What a charge involves beyond its bucket. That has a state of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extra {
    None,
    Lease(Leasing),
    /// A blocked client finds no room. With `may_start`, a refusal blocks it.
    Blocks {
        escalation: &'static Escalation,
        may_start: bool,
    },
}

/// One limit's part in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub limit: Limit,
    pub action: Action,
    pub role: Role,
    pub cost: u64,
    /// The units that must fit. [`link_twins`] adds what the request already asks of the bucket.
    pub need: u64,
    /// The furthest slot of a leaky bucket that the caller accepts.
    pub max_delay: Micros,
    /// Whether the request waits for this leaky bucket's slot.
    pub paces: bool,
    pub reporting: Reporting,
    pub assumed: Option<Assumed>,
    pub extra: Extra,
    /// The index of the bucket's state: that of the request's first charge on the same bucket.
    pub first: usize,
    /// The index of the state that holds the bucket's open reports, if `reporting` needs it.
    pub reports_at: u32,
    /// The index of the state that `extra` needs, if any.
    pub extra_at: u32,
}

impl Charge {
    /// A required charge, the first of its request.
    pub fn new(limit: Limit, action: Action, cost: u64) -> Self {
        let cost = cost.min(SATURATED_COST);
        Self {
            limit,
            action,
            role: Role::Required,
            // A limit of 0 keeps no usage of its own, and must leave that of other limits alone.
            cost: if limit.count == 0 { 0 } else { cost },
            need: cost,
            max_delay: MAX_WAIT,
            paces: true,
            reporting: Reporting::None,
            assumed: None,
            extra: Extra::None,
            first: 0,
            reports_at: 0,
            extra_at: 0,
        }
    }

    /// The index and the kind of each state that it needs.
    pub(crate) fn states(&self) -> impl Iterator<Item = (usize, Kind)> + use<> {
        let reports = (self.reporting != Reporting::None).then_some(Kind::OpenReports);
        let extra = match self.extra {
            Extra::None => None,
            Extra::Lease(_) => Some(Kind::Lease),
            Extra::Blocks { .. } => Some(Kind::Offences),
        };
        [
            Some((self.first, Kind::Bucket(self.limit.algorithm))),
            reports.map(|kind| (self.reports_at as usize, kind)),
            extra.map(|kind| (self.extra_at as usize, kind)),
        ]
        .into_iter()
        .flatten()
    }

    /// The highest level at which a leaky bucket's slot is near enough, if that is below a full queue.
    pub(crate) fn highest_timely_level(&self) -> Option<u128> {
        let is_bounded =
            self.limit.algorithm == Algorithm::LeakyBucket && self.max_delay < MAX_WAIT;
        let most = is_bounded.then(|| self.limit.most_in_use(self.need)).flatten()?;
        let timely = u128::from(self.max_delay) * u128::from(self.limit.count);
        (timely < drops(&self.limit, most)).then_some(timely)
    }

    /// Whether a lack of room blocks the client. A caller's short timeout is not the client's fault.
    pub(crate) fn blocks_if_refused(&self) -> bool {
        matches!(self.extra, Extra::Blocks { may_start: true, .. })
            && self.highest_timely_level().is_none()
    }

    /// Records or refunds the cost, without checking for room.
    #[inline]
    pub fn apply(&self, state: &mut Option<State>, now: Now) {
        match self.action {
            Action::Refund => bucket::refund(&self.limit, state, self.cost, now),
            Action::Take | Action::Overdraw => bucket::take(&self.limit, state, self.cost, now),
        }
    }
}

/// Points each charge at the first one on its bucket, so that a bucket named twice pays twice.
pub(crate) fn link_twins<Key: Ord>(charges: &mut [Charge], key_of: impl Fn(usize) -> Key) {
    // Twins are rare, and among a few charges it is quicker to compare each pair than to sort.
    let is_first = |at| (0..at).all(|earlier| key_of(earlier) != key_of(at));
    if charges.len() <= 32 && (1..charges.len()).all(is_first) {
        return;
    }
    let mut order: SmallVec<[_; 8]> = (0..charges.len()).map(|at| (key_of(at), at)).collect();
    order.sort_unstable();
    for twins in order.chunk_by(|left, right| left.0 == right.0) {
        let mut asked = 0;
        for &(_, at) in twins {
            let charge = &mut charges[at];
            charge.first = twins[0].1;
            // A request holds one place, however many of its descriptors name the bucket.
            if charge.action != Action::Refund && charge.limit.algorithm != Algorithm::Concurrent {
                charge.need = (charge.need + asked).min(SATURATED_COST);
                asked = (asked + charge.cost).min(SATURATED_COST);
            }
        }
    }
}
