//! Decides one request across all of its buckets: all are charged, or none.

use smallvec::SmallVec;

use super::{Bucket, Limit, MAX_COUNT, MAX_WAIT, Micros, Now, Shortfall, State};

/// A request with no more charges than this is settled without allocating.
pub const USUAL_CHARGES: usize = 4;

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
    /// A group's charges are adjacent.
    Quota(u16),
    Optional,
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
    /// The request's first charge on the same bucket, which may be this one.
    pub first: usize,
}

impl Charge {
    /// A required charge, the first of its request.
    pub fn new(limit: Limit, action: Action, cost: u64) -> Self {
        let cost = cost.min(SATURATED_COST);
        Self {
            limit,
            action,
            role: Role::Required,
            // A limit of 0 has a ceiling of 0, so recording under it would erase the bucket's usage.
            cost: if limit.count == 0 { 0 } else { cost },
            need: cost,
            max_delay: MAX_WAIT,
            paces: true,
            first: 0,
        }
    }
}

/// Points each charge at the first one on its bucket, so that a bucket named twice pays twice.
pub fn link_twins<Key: Ord>(charges: &mut [Charge], key_of: impl Fn(usize) -> Key) {
    if charges.len() == 1 {
        return;
    }
    let mut order: SmallVec<[_; 8]> = (0..charges.len()).map(|at| (key_of(at), at)).collect();
    order.sort_unstable();
    for twins in order.chunk_by(|left, right| left.0 == right.0) {
        let mut asked = 0;
        for &(_, at) in twins {
            let charge = &mut charges[at];
            charge.first = twins[0].1;
            if charge.action != Action::Refund {
                charge.need = (charge.need + asked).min(SATURATED_COST);
                asked = (asked + charge.cost).min(SATURATED_COST);
            }
        }
    }
}

/// How one charge ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub shortfall: Option<Shortfall>,
    /// Whether the cost was recorded or refunded.
    pub applied: bool,
    /// The time until this leaky bucket's slot, before the charge.
    pub slot_in: Micros,
    pub remaining: u64,
    pub fresh_in: Micros,
    /// The time until the same charge would fit; `None` if it never would.
    /// 0 for a charge that fitted in an admitted request.
    pub wait: Option<Micros>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    pub admitted: bool,
    /// When an admitted request may leave: the latest slot of the leaky buckets that pace it.
    pub leaves_in: Micros,
    /// One for each charge.
    pub outcomes: SmallVec<[Outcome; USUAL_CHARGES]>,
}

/// Checks every charge against `states`, then applies those that the verdict allows.
/// A bucket's state is at the index of its first charge. `store/redis/settle.lua` must agree.
pub fn settle(charges: &[Charge], states: &mut [Option<State>], now: Now) -> Settlement {
    let mut outcomes: SmallVec<[Outcome; USUAL_CHARGES]> = SmallVec::with_capacity(charges.len());
    let mut leaves_in = 0;
    for charge in charges {
        let bucket = Bucket::new(&charge.limit, states[charge.first].as_ref(), now);
        let shortfall = match charge.action {
            Action::Refund => None,
            _ => bucket.shortfall(charge.need, charge.max_delay),
        };
        let slot_in = bucket.slot_in();
        if shortfall.is_none() && charge.paces && charge.cost > 0 && charge.action != Action::Refund
        {
            leaves_in = leaves_in.max(slot_in);
        }
        let wait = Some(0);
        outcomes.push(Outcome {
            shortfall,
            applied: false,
            slot_in,
            remaining: 0,
            fresh_in: 0,
            wait,
        });
    }

    let lacks_room = |outcome: &Outcome| Some(u64::from(outcome.shortfall.is_some()));
    let admitted = binding_wait(charges, &outcomes, lacks_room) == Some(0);
    if !admitted {
        leaves_in = 0;
    }

    for (charge, outcome) in charges.iter().zip(&mut outcomes) {
        let passes = admitted && outcome.shortfall.is_none();
        outcome.applied = charge.cost > 0 && (passes || charge.action != Action::Take);
        if outcome.applied {
            let mut bucket = Bucket::new(&charge.limit, states[charge.first].as_ref(), now);
            match charge.action {
                Action::Refund => bucket.refund(charge.cost),
                _ => bucket.take(charge.cost, if passes { leaves_in } else { 0 }),
            }
            states[charge.first] = Some(bucket.state());
        }
    }

    for (charge, outcome) in charges.iter().zip(&mut outcomes) {
        let bucket = Bucket::new(&charge.limit, states[charge.first].as_ref(), now);
        outcome.remaining = bucket.remaining();
        outcome.fresh_in = bucket.fresh_in();
        if charge.action != Action::Refund && (!admitted || outcome.shortfall.is_some()) {
            outcome.wait = bucket.wait(charge.need, charge.max_delay);
        }
    }
    Settlement { admitted, leaves_in, outcomes }
}

impl Settlement {
    /// The time until the same request would be admitted; `None` if it never would.
    pub fn wait(&self, charges: &[Charge]) -> Option<Micros> {
        binding_wait(charges, &self.outcomes, |outcome| outcome.wait)
    }
}

/// The longest wait among the required charges and the quota group that opens first.
fn binding_wait(
    charges: &[Charge],
    outcomes: &[Outcome],
    wait_of: impl Fn(&Outcome) -> Option<Micros>,
) -> Option<Micros> {
    const NEVER: Micros = Micros::MAX;
    let mut outcomes = outcomes.iter();
    let (mut required, mut first_quota) = (0, None::<Micros>);
    for group in charges.chunk_by(|left, right| left.role == right.role) {
        let waits = outcomes.by_ref().take(group.len());
        let wait = waits.map(|outcome| wait_of(outcome).unwrap_or(NEVER)).fold(0, Micros::max);
        match group[0].role {
            Role::Required => required = required.max(wait),
            Role::Quota(_) => first_quota = Some(first_quota.map_or(wait, |first| first.min(wait))),
            Role::Optional => {}
        }
    }
    Some(required.max(first_quota.unwrap_or(0))).filter(|&wait| wait != NEVER)
}
