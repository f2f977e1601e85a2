//! Bounds how long a leaky bucket may hold a call, and says who waits for its slot.

use std::ops::RangeInclusive;
use std::sync::Arc;

use smallvec::SmallVec;

use super::holds::Holds;
use super::plan::{ChargeInfo, Plan};
use crate::algorithm::{Action, Algorithm, Charge, MAX_WAIT, MILLISECOND, Micros, Settlement};
use crate::rules::Pacing;
use crate::telemetry::series::Reason;

/// A held answer must reach the caller before its timeout, or Envoy lets the request through.
/// The margin is a tenth of the timeout, within these bounds.
pub(crate) const HOLD_MARGIN: RangeInclusive<Micros> = 5 * MILLISECOND..=100 * MILLISECOND;

#[inline]
fn takes_a_slot(charge: &Charge) -> bool {
    charge.limit.algorithm == Algorithm::LeakyBucket
        && charge.action != Action::Refund
        && charge.cost > 0
}

/// Keeps held calls within the caller's `timeout` and `--max-held`.
#[inline]
pub(crate) fn bound_holds(plan: &mut Plan, holds: &Arc<Holds>, timeout: Option<Micros>) {
    if !plan.has_leaky_buckets {
        return;
    }
    let would_hold =
        |charge: &Charge, info: &ChargeInfo| takes_a_slot(charge) && info.pacing == Pacing::Hold;
    let holding =
        plan.charges.iter().zip(&plan.infos).filter(|((_, charge), info)| would_hold(charge, info));
    let mut holding = holding.map(|(pair, _)| pair).peekable();
    if holding.peek().is_none() {
        return;
    }
    let mut buckets: SmallVec<_> =
        holding.filter(|(_, charge)| charge.paces).map(|(bucket, _)| bucket).collect();
    buckets.sort_unstable();
    buckets.dedup();
    // Reserving before the charge keeps concurrent calls from passing the cap together.
    if !buckets.is_empty() {
        plan.permit = holds.reserve(buckets);
    }
    let max_delay = timeout.map_or(MAX_WAIT, |timeout| {
        timeout.saturating_sub((timeout / 10).clamp(*HOLD_MARGIN.start(), *HOLD_MARGIN.end()))
    });
    for (charge, info) in plan.charges.list.iter_mut().zip(&mut plan.infos) {
        if !would_hold(charge, info) {
            continue;
        }
        charge.max_delay = max_delay.min(MAX_WAIT);
        if charge.paces && plan.permit.is_none() {
            (charge.max_delay, info.if_too_late) = (0, Reason::MaxHeld);
        }
    }
}

/// The latest slot among the leaky buckets that delay an admitted request in this way, if any do.
#[inline]
pub(crate) fn latest_slot(plan: &Plan, settlement: &Settlement, pacing: Pacing) -> Option<Micros> {
    if !plan.has_leaky_buckets {
        return None;
    }
    let charges = plan.charges.list.iter().zip(&plan.infos).zip(&settlement.outcomes);
    let pacing = charges.filter(|((charge, info), outcome)| {
        takes_a_slot(charge)
            && charge.paces
            && info.pacing == pacing
            && settlement.admitted
            && outcome.applied
            && outcome.shortfall.is_none()
    });
    pacing.map(|(_, outcome)| outcome.slot_in).max()
}
