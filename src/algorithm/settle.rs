//! Decides one request across all of its buckets: all are charged, or none.

use smallvec::SmallVec;

use super::{
    Action, Assumed, Bucket, Charge, Micros, Now, OpenReports, Reporting, Role, SECOND, Shortfall,
    State,
};

/// A request with no more charges than this is settled without allocating.
pub const USUAL_CHARGES: usize = 4;

/// The wait for a refusal that the store's absence caused. Nobody knows when it will be back.
pub const ASK_AGAIN_IN: Micros = SECOND;

/// How one charge ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub shortfall: Option<Shortfall>,
    /// Whether the cost was recorded or refunded.
    pub applied: bool,
    /// Whether the cost closed an open report.
    pub is_report: bool,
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
/// `store/redis/settle.lua` must agree.
pub fn settle(charges: &[Charge], states: &mut [Option<State>], now: Now) -> Settlement {
    let mut outcomes: SmallVec<[Outcome; USUAL_CHARGES]> = SmallVec::with_capacity(charges.len());
    let mut leaves_in = 0;
    for charge in charges {
        let bucket = Bucket::new(&charge.limit, states[charge.first].as_ref(), now);
        let (shortfall, slot_in) = match (charge.action, charge.assumed) {
            (Action::Refund, _) | (_, Some(Assumed::Room)) => (None, 0),
            (_, Some(Assumed::NoRoom)) => (Some(Shortfall::Store), 0),
            (_, None) => (bucket.shortfall(charge.need, charge.max_delay), bucket.slot_in()),
        };
        if shortfall.is_none() && charge.paces && charge.cost > 0 {
            leaves_in = leaves_in.max(slot_in);
        }
        let wait = Some(0);
        outcomes.push(Outcome {
            shortfall,
            applied: false,
            is_report: false,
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
        if charge.assumed.is_some() {
            continue;
        }
        let reports = &mut states[charge.reports_at as usize];
        match charge.reporting {
            Reporting::Opens if admitted => OpenReports::open(reports, now.steady),
            Reporting::Closes => outcome.is_report = OpenReports::close(reports, now.steady),
            Reporting::Opens | Reporting::None => {}
        }
        let passes = admitted && outcome.shortfall.is_none();
        outcome.applied =
            charge.cost > 0 && (passes || outcome.is_report || charge.action != Action::Take);
        if outcome.applied {
            charge.apply(&mut states[charge.first], now);
        }
    }

    for (charge, outcome) in charges.iter().zip(&mut outcomes) {
        if charge.assumed.is_some() {
            outcome.remaining = charge.limit.room();
            outcome.wait = Some(outcome.shortfall.map_or(0, |_| ASK_AGAIN_IN));
            continue;
        }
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
    // The current quota group with its longest wait, and the shortest wait of the groups before it.
    let (mut required, mut current, mut earlier) = (0, None, NEVER);
    for (charge, outcome) in charges.iter().zip(outcomes) {
        let wait = || wait_of(outcome).unwrap_or(NEVER);
        match (charge.role, &mut current) {
            (Role::Optional, _) => {}
            (Role::Required, _) => required = required.max(wait()),
            (Role::Quota(group), Some((same, longest))) if group == *same => {
                *longest = wait().max(*longest)
            }
            (Role::Quota(group), _) => {
                let before = current.replace((group, wait()));
                earlier = before.map_or(earlier, |(_, longest)| earlier.min(longest));
            }
        }
    }
    let first_quota = current.map(|(_, longest)| earlier.min(longest));
    Some(required.max(first_quota.unwrap_or(0))).filter(|&wait| wait != NEVER)
}
