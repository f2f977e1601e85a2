//! Decides one request across all of its buckets: all are charged, or none.

use smallvec::SmallVec;

use super::{
    Action, Assumed, Bucket, Charge, Extra, Lease, Micros, Now, Offences, OpenReports, Reporting,
    Role, SECOND, Shortfall, State, lease,
};

/// A request with no more charges than this is settled without allocating.
pub(crate) const USUAL_CHARGES: usize = 4;

/// The wait for a refusal whose end nobody knows: the store is away, or all places are held.
pub(crate) const ASK_AGAIN_IN: Micros = SECOND;

/// How one charge ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub shortfall: Option<Shortfall>,
    /// Whether the cost was recorded or refunded.
    pub applied: bool,
    /// Whether the cost closed an open report.
    pub is_report: bool,
    /// Whether this refusal was an offence.
    pub starts_block: bool,
    /// How many of the bucket's leases were found to have run out.
    pub lapsed: u32,
    /// The time until this leaky bucket's slot, before the charge.
    pub slot_in: Micros,
    pub remaining: u64,
    /// For a charge without room, what remained before it.
    pub remained: u64,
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
#[inline]
pub(crate) fn settle(charges: &[Charge], states: &mut [Option<State>], now: Now) -> Settlement {
    settle_if(true, charges, states, now)
}

/// The same for a part of a request that another part has refused.
pub(crate) fn settle_refused(
    charges: &[Charge],
    states: &mut [Option<State>],
    now: Now,
) -> Settlement {
    settle_if(false, charges, states, now)
}

fn settle_if(
    may_admit: bool,
    charges: &[Charge],
    states: &mut [Option<State>],
    now: Now,
) -> Settlement {
    let mut outcomes: SmallVec<[Outcome; USUAL_CHARGES]> = SmallVec::with_capacity(charges.len());
    let mut leaves_in = 0;
    for charge in charges {
        let bucket = Bucket::new(&charge.limit, states[charge.first].as_ref(), now);
        let (shortfall, slot_in) = match (charge.action, charge.assumed) {
            (Action::Refund, _) | (_, Some(Assumed::Room)) => (None, 0),
            (_, Some(Assumed::NoRoom)) => (Some(Shortfall::Store), 0),
            (_, None) => {
                let of_bucket = bucket.shortfall(charge.need, charge.max_delay);
                (overrule(charge, of_bucket, states, now.steady), bucket.slot_in())
            }
        };
        if shortfall.is_none() && charge.paces && charge.cost > 0 {
            leaves_in = leaves_in.max(slot_in);
        }
        let wait = Some(0);
        outcomes.push(Outcome {
            shortfall,
            applied: false,
            is_report: false,
            starts_block: false,
            lapsed: 0,
            slot_in,
            remaining: 0,
            remained: shortfall.map_or(0, |_| bucket.remaining()),
            fresh_in: 0,
            wait,
        });
    }

    let lacks_room = |outcome: &Outcome| Some(u64::from(outcome.shortfall.is_some()));
    let admitted = may_admit && binding_wait(charges, &outcomes, lacks_room) == Some(0);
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
        if let Extra::Lease(leasing) = charge.extra {
            let change = lease::apply(charge, leasing, states, passes, now);
            (outcome.applied, outcome.lapsed) = (change.is_applied, change.lapsed);
            continue;
        }
        let is_forced =
            charge.action != Action::Take && outcome.shortfall != Some(Shortfall::Blocked);
        outcome.applied = charge.cost > 0 && (passes || outcome.is_report || is_forced);
        if outcome.applied {
            charge.apply(&mut states[charge.first], now);
        }
        if outcome.shortfall.is_some() {
            record_offence(charge, outcome, states, now.steady);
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
            let for_room = bucket.wait(charge.need, charge.max_delay);
            outcome.wait = match charge.extra {
                Extra::None => for_room,
                Extra::Lease(_) => outcome.shortfall.map_or(Some(0), |_| for_room),
                Extra::Blocks { .. } => for_room.map(|wait| {
                    wait.max(offences(charge, states, now.steady).blocked_for(now.steady))
                }),
            };
        }
    }
    Settlement { admitted, leaves_in, outcomes }
}

/// What a charge lacks once its lease or its client's block is considered.
#[inline]
fn overrule(
    charge: &Charge,
    of_bucket: Option<Shortfall>,
    states: &[Option<State>],
    now: Micros,
) -> Option<Shortfall> {
    match charge.extra {
        Extra::None => of_bucket,
        Extra::Lease(leasing) => {
            Lease::new(states[charge.extra_at as usize].as_ref(), now).overrule(leasing, of_bucket)
        }
        Extra::Blocks { .. } if offences(charge, states, now).blocked_for(now) > 0 => {
            Some(Shortfall::Blocked)
        }
        Extra::Blocks { .. } => of_bucket,
    }
}

/// A charge without blocks has none.
pub(crate) fn offences(charge: &Charge, states: &[Option<State>], now: Micros) -> Offences {
    let Extra::Blocks { escalation, .. } = charge.extra else { return Offences::default() };
    Offences::new(states[charge.extra_at as usize].as_ref(), escalation, now)
}

/// For a charge without room. A report's request is over, so it is refused nothing.
fn record_offence(
    charge: &Charge,
    outcome: &mut Outcome,
    states: &mut [Option<State>],
    now: Micros,
) {
    if let Extra::Blocks { escalation, .. } = charge.extra
        && charge.blocks_if_refused()
        && !outcome.is_report
    {
        let earlier = offences(charge, states, now);
        (outcome.shortfall, outcome.starts_block) =
            (Some(Shortfall::Blocked), earlier.blocked_for(now) == 0);
        if outcome.starts_block {
            states[charge.extra_at as usize] = Some(earlier.with_one_more(escalation, now));
        }
    }
}

impl Settlement {
    /// For one that was only predicted, or that the store will make again.
    pub(crate) fn forget_events(&mut self) {
        self.outcomes.iter_mut().for_each(|it| (it.starts_block, it.lapsed) = (false, 0));
    }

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
