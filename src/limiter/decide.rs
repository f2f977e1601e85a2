//! Turns a settlement into the answer. It counts nothing.

use serde_json::{Map, Value};

use super::active::Active;
use super::pacing::latest_slot;
use super::plan::{Match, Plan, severity, speaks};
use super::request::{Applied, Decision, Status};
use crate::algorithm::{Algorithm, Micros, Settlement};
use crate::rules::{Pacing, Policy, Rule};
use crate::telemetry::series::Ruling;

/// `all_shadow` is `--shadow`.
#[inline]
pub(super) fn decision(
    active: &Active,
    plan: &mut Plan,
    settlement: &Settlement,
    all_shadow: bool,
) -> Decision {
    let verdict = match (settlement.admitted, all_shadow) {
        (true, _) => Ruling::Ok,
        (false, false) => Ruling::OverLimit,
        (false, true) => Ruling::Shadow,
    };
    let wait = if settlement.admitted { None } else { settlement.wait(&plan.charges.list) };
    let hold = latest_slot(plan, settlement, Pacing::Hold).unwrap_or(0);
    let mut decision = Decision {
        verdict,
        is_report: plan.is_release || is_report(plan, settlement),
        statuses: Vec::with_capacity(plan.matches.len()),
        unshown_refusals: Vec::new(),
        retry_after: wait.filter(|_| verdict == Ruling::OverLimit),
        delay: settlement.leaves_in,
        hold,
        permit: plan.permit.take().filter(|_| hold > 0),
        metadata: None,
    };
    let describe = |at| applied(active, plan, settlement, at, wait, all_shadow);
    for Match { rule, charges, .. } in &plan.matches {
        let rule = rule.map(|index| &active.rules.rules()[index]);
        let by_severity = |&at: &usize| severity(&settlement.outcomes, at);
        let speaks = |at| speaks(plan, &settlement.outcomes, at);
        let shown = match charges.len() {
            1 => Some(charges.start),
            _ => charges
                .clone()
                .max_by_key(|&at| (!plan.infos[at].is_hidden, speaks(at), by_severity(&at))),
        };
        let Some(shown) = shown else {
            let is_unlimited = matches!(rule, Some(Rule { policy: Policy::Unlimited { .. }, .. }));
            decision.statuses.push(if is_unlimited {
                Status::Unlimited
            } else {
                Status::Unmatched
            });
            continue;
        };
        let mut applied = describe(shown);
        if charges.len() > 1
            && applied.reason.is_none()
            && let Some(worst) = charges.clone().max_by_key(by_severity).map(describe)
            && worst.reason.is_some()
        {
            applied.ruling = worst.ruling;
            decision.unshown_refusals.push(worst);
        }
        if let Some(own) = rule.and_then(|rule| rule.metadata.as_ref()).filter(|_| !applied.is_over)
        {
            merge(decision.metadata.get_or_insert_default(), own);
        }
        decision.statuses.push(Status::Limited(applied));
    }
    decision
}

/// Whether some costs are reports, and no other cost is refused.
#[inline]
fn is_report(plan: &Plan, settlement: &Settlement) -> bool {
    let outcomes = &settlement.outcomes;
    outcomes.iter().any(|outcome| outcome.is_report)
        && (settlement.admitted
            || outcomes.iter().zip(&plan.infos).all(|(outcome, info)| {
                outcome.is_report
                    || outcome.shortfall.is_none()
                    || info.if_over != Ruling::OverLimit
            }))
}

#[inline(always)]
fn applied(
    active: &Active,
    plan: &Plan,
    settlement: &Settlement,
    at: usize,
    request_wait: Option<Micros>,
    all_shadow: bool,
) -> Applied {
    let (limit, info, outcome) =
        (plan.charges.list[at].limit, &plan.infos[at], &settlement.outcomes[at]);
    let is_over = outcome.shortfall.is_some() && info.if_over == Ruling::OverLimit;
    let wait = request_wait.filter(|_| is_over).max(outcome.wait);
    Applied {
        series: active.series(info.series).clone(),
        is_named: info.is_named,
        is_hidden: info.is_hidden,
        limit,
        ruling: info.ruling(outcome, all_shadow),
        is_over,
        is_report: outcome.is_report,
        message: is_over.then(|| active.limit(info.series)?.message.clone()).flatten(),
        reason: info.reason(outcome),
        remaining: if outcome.shortfall.is_some() {
            0
        } else {
            outcome.remaining.min(limit.room())
        },
        reset: outcome.shortfall.and(wait).unwrap_or(match limit.algorithm {
            Algorithm::Concurrent => 0,
            _ => outcome.fresh_in,
        }),
        own_wait: outcome.wait,
    }
}

/// As in envoyproxy/ratelimit: objects merge, and otherwise the first rule's value stays.
fn merge(merged: &mut Map<String, Value>, more: &Map<String, Value>) {
    for (key, value) in more {
        match (merged.get_mut(key), value) {
            (Some(Value::Object(merged)), Value::Object(more)) => merge(merged, more),
            (Some(_), _) => {}
            (None, _) => drop(merged.insert(key.clone(), value.clone())),
        }
    }
}
