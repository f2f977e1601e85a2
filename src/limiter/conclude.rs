//! Turns a settlement into the answer, and counts it.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::matching::Match;
use super::plan::{Line, Plan};
use super::{Applied, Decision, Limiter, Status};
use crate::algorithm::{Action, Algorithm, Micros, Outcome, SECOND, Settlement, Shortfall};
use crate::rules::{Pacing, Policy, Rule};
use crate::telemetry::series::{Reason, Ruling, Series};

impl Limiter {
    #[inline]
    pub(super) fn conclude(&self, plan: &mut Plan, settlement: &Settlement) -> Decision {
        let verdict = match (settlement.admitted, self.options.shadow) {
            (true, _) => Ruling::Ok,
            (false, false) => Ruling::OverLimit,
            (false, true) => Ruling::Shadow,
        };
        self.metrics.requests(verdict).add(1);
        let wait = if settlement.admitted { None } else { settlement.wait(&plan.order.charges) };
        let hold = self.count_pacing(plan, settlement);
        let mut decision = Decision {
            verdict,
            statuses: Vec::with_capacity(plan.request.descriptors.len()),
            retry_after: wait.filter(|_| verdict == Ruling::OverLimit),
            delay: settlement.leaves_in,
            hold,
            permit: plan.permit.take().filter(|_| hold > 0),
            metadata: None,
        };
        let Some(domain) = plan.domain else {
            self.metrics.unknown_domain.add(1);
            decision.statuses.resize(plan.request.descriptors.len(), Status::Unmatched);
            return decision;
        };
        for (matched, descriptor) in plan.matches.iter().zip(&plan.request.descriptors) {
            let detailed = || plan.active.detailed_series(matched.rule?, &descriptor.entries);
            decision.statuses.push(match matched.rule {
                Some(rule @ Rule { policy: Policy::Unlimited { .. }, .. }) => {
                    let detailed = detailed();
                    let series = detailed.as_ref().unwrap_or(&plan.active.series(rule)[0]);
                    series.count(Ruling::Ok, hits(matched, descriptor.refund));
                    Status::Unlimited
                }
                _ if matched.lines.is_empty() => {
                    plan.active.domain(domain.index).unmatched.add(1);
                    Status::Unmatched
                }
                rule => {
                    let applied = self.apply(plan, matched, detailed(), settlement, wait);
                    if applied.ruling == Ruling::OverLimit && verdict == Ruling::OverLimit {
                        self.most_refused.record(
                            matched.id,
                            &applied.series,
                            &descriptor.entries,
                            &self.clock,
                        );
                    }
                    if let Some(own) =
                        rule.and_then(|rule| rule.metadata.as_ref()).filter(|_| !applied.is_over)
                    {
                        merge(decision.metadata.get_or_insert_default(), own);
                    }
                    Status::Limited(applied)
                }
            });
        }
        decision
    }

    /// Counts one descriptor's limits, and describes the one that speaks for it.
    #[inline]
    fn apply(
        &self,
        plan: &Plan,
        matched: &Match,
        detailed: Option<Arc<Series>>,
        settlement: &Settlement,
        request_wait: Option<Micros>,
    ) -> Applied {
        let (lines, outcomes) =
            (&plan.lines[matched.lines.clone()], &settlement.outcomes[matched.lines.clone()]);
        let is_refund = plan.order.charges[matched.lines.start].action == Action::Refund;
        let series_of = |at: usize| detailed.as_ref().unwrap_or(lines[at].series);
        let severity = |&at: &usize| {
            let outcome = &outcomes[at];
            (
                outcome.shortfall.map(|_| outcome.wait.unwrap_or(Micros::MAX)),
                Reverse(outcome.remaining),
                Reverse(at),
            )
        };
        let ruling_of = |outcome: &Outcome| match (outcome.shortfall, matched.if_over) {
            (None, _) => Ruling::Ok,
            (_, Ruling::OverLimit) if self.options.shadow => Ruling::Shadow,
            (_, ruling) => ruling,
        };

        for (at, (line, outcome)) in lines.iter().zip(outcomes).enumerate() {
            // Limits without names of their own share a series, where a descriptor counts once.
            let outranks = |other| {
                Arc::ptr_eq(series_of(other), series_of(at)) && severity(&other) > severity(&at)
            };
            if lines.len() > 1 && (0..lines.len()).any(outranks) {
                continue;
            }
            let (series, ruling, hits) =
                (series_of(at), ruling_of(outcome), hits(matched, is_refund));
            series.count(ruling, hits);
            match reason(line, outcome) {
                Some(reason) if ruling != Ruling::Lifted => series.refusals(reason).add(1),
                None if outcome.applied => {
                    let room = line.limit.room();
                    let above = room
                        .saturating_sub(outcome.remaining)
                        .saturating_sub((room as f64 * self.options.near_limit_ratio) as u64);
                    series.near_limit.add(hits.min(above));
                }
                _ => {}
            }
        }

        let shown = (0..lines.len()).max_by_key(severity).unwrap_or(0);
        let (line, outcome) = (&lines[shown], &outcomes[shown]);
        let is_over = outcome.shortfall.is_some() && matched.if_over == Ruling::OverLimit;
        let wait = request_wait.filter(|_| is_over).max(outcome.wait);
        Applied {
            series: line.series.clone(),
            is_named: line.is_named,
            limit: line.limit,
            ruling: ruling_of(outcome),
            is_over,
            reason: reason(line, outcome),
            remaining: if outcome.shortfall.is_some() {
                0
            } else {
                outcome.remaining.min(line.limit.room())
            },
            reset: outcome.shortfall.and(wait).unwrap_or(outcome.fresh_in),
            own_wait: outcome.wait,
        }
    }

    /// Records the delays that leaky buckets gave, and returns the part to hold the answer for.
    fn count_pacing(&self, plan: &Plan, settlement: &Settlement) -> Micros {
        let (mut hold, mut proxy) = (None, false);
        for ((charge, line), outcome) in
            plan.order.charges.iter().zip(&plan.lines).zip(&settlement.outcomes)
        {
            let paced = charge.limit.algorithm == Algorithm::LeakyBucket
                && charge.paces
                && charge.action != Action::Refund;
            if paced && settlement.admitted && outcome.applied && outcome.shortfall.is_none() {
                match line.pacing {
                    Pacing::Hold => hold = hold.max(Some(outcome.slot_in)),
                    Pacing::Proxy => proxy = true,
                }
            }
        }
        let seconds = |micros| micros as f64 / SECOND as f64;
        if let Some(hold) = hold {
            self.metrics.hold_delay.record(seconds(hold));
        }
        if proxy {
            self.metrics.proxy_delay.record(seconds(settlement.leaves_in - hold.unwrap_or(0)));
        }
        hold.unwrap_or(0)
    }
}

/// One absurd cost must not wrap a counter.
fn hits(matched: &Match, is_refund: bool) -> u64 {
    if is_refund { 0 } else { matched.cost.min(u32::MAX.into()) }
}

fn reason(line: &Line, outcome: &Outcome) -> Option<Reason> {
    Some(match outcome.shortfall? {
        _ if line.denied_by_store => Reason::Store,
        Shortfall::Limit => Reason::Limit,
        Shortfall::QueueFull => Reason::QueueFull,
        Shortfall::TooLate => line.if_too_late,
    })
}

/// As upstream: objects merge, and otherwise the first rule's value stays.
fn merge(merged: &mut Map<String, Value>, more: &Map<String, Value>) {
    for (key, value) in more {
        match (merged.get_mut(key), value) {
            (Some(Value::Object(merged)), Value::Object(more)) => merge(merged, more),
            (Some(_), _) => {}
            (None, _) => drop(merged.insert(key.clone(), value.clone())),
        }
    }
}
