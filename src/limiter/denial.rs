//! Refusals that no bucket decides.
//!
//! Each is a charge that can never fit. So the request's other buckets are charged nothing, its
//! reports and refunds still count, and it makes no difference whether the store answers.

use super::active::SeriesId;
use super::plan::{ChargeInfo, Denial, Match, Plan};
use crate::algorithm::{Action, Algorithm, Charge, Limit, Micros, Period, Role, Settlement};
use crate::rules::{Rule, RuleLimit};
use crate::store::Terms;
use crate::telemetry::series::Ruling;

/// `wait` is `None` for a block with no end.
#[cold]
pub(super) fn block(plan: &mut Plan, matched: &mut Match, series: SeriesId, wait: Option<Micros>) {
    let nothing = RuleLimit::of_override(Limit::new(Algorithm::FixedWindow, 0, Period::MAX));
    let info = ChargeInfo::new(series, &nothing, matched.id, Ruling::OverLimit);
    add(
        plan,
        matched,
        &nothing,
        ChargeInfo { is_hidden: true, denial: Some(Denial::Blocked(wait)), ..info },
    );
}

/// `blamed` is the first rule that the descriptor might have matched.
#[cold]
pub(super) fn too_costly(plan: &mut Plan, matched: &mut Match, blamed: &Rule, is_lifted: bool) {
    let at = blamed.limits().iter().position(|limit| !limit.shadow).unwrap_or(0);
    let (configured, if_over) =
        (&blamed.limits()[at], if is_lifted { Ruling::Lifted } else { Ruling::OverLimit });
    let info = ChargeInfo::new(SeriesId::of(blamed, at), configured, matched.id, if_over);
    add(plan, matched, configured, ChargeInfo { denial: Some(Denial::TooCostly), ..info });
}

/// From now on, this charge alone speaks for the descriptor.
fn add(plan: &mut Plan, matched: &mut Match, configured: &RuleLimit, info: ChargeInfo) {
    let role = if info.if_over == Ruling::OverLimit { Role::Required } else { Role::Optional };
    let charge =
        Charge { role, paces: false, ..Charge::new(configured.limit, Action::Take, u64::MAX) };
    matched.charges = plan.infos.len()..plan.infos.len() + 1;
    plan.charges.push(configured.bucket(matched.id), charge, Terms::default());
    plan.infos.push(info);
    plan.has_denials = true;
}

/// A store knows only that these charges never fit, and not when a block ends.
#[inline]
pub(crate) fn fill_in_waits(plan: &Plan, settlement: &mut Settlement) {
    if !plan.has_denials {
        return;
    }
    for (info, outcome) in plan.infos.iter().zip(&mut settlement.outcomes) {
        if let Some(Denial::Blocked(wait)) = info.denial {
            outcome.wait = wait;
        }
    }
}
