//! All counting of requests: metrics, and warnings about callers.

use std::sync::Arc;

use super::active::{Active, SeriesId};
use super::log::warnings;
use super::options::Options;
use super::pacing::latest_slot;
use super::plan::{Match, Plan, severity, speaks};
use super::recent::Recent;
use super::request::{Decision, Error, Request, Status};
use crate::algorithm::{Algorithm, SECOND, Settlement};
use crate::rules::Pacing;
use crate::runtime::clock::Clock;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::series::{Reason, Ruling, Series};

pub(super) struct Recorder<'a> {
    pub options: &'a Options,
    pub metrics: &'a Metrics,
    pub recent: &'a Recent,
    pub clock: &'a Clock,
}

impl Recorder<'_> {
    pub(super) fn error(&self, error: Error) {
        let errors = &self.metrics.errors;
        let counter = match error {
            Error::NoRules => &errors.no_rules,
            Error::Store => &errors.store,
            _ => &errors.invalid_request,
        };
        counter.add(1);
    }

    #[inline]
    pub(super) fn request(
        &self,
        active: &Active,
        request: &Request,
        plan: &Plan,
        settlement: &Settlement,
        decision: &Decision,
    ) {
        self.metrics.requests(decision.result()).add(1);
        let Some(domain) = plan.domain else {
            if !plan.is_release {
                request.descriptors.iter().for_each(|it| self.unmatched(active, request, it));
            }
            return self.metrics.unknown_domain.add(1);
        };
        self.delays(plan, settlement, decision);
        let descriptors = plan.matches.iter().zip(&request.descriptors);
        let (mut next_charge, charges) = (0, &plan.charges);
        let has_further_keys = charges.keys.len() > charges.list.len();
        for ((matched, descriptor), status) in descriptors.zip(&decision.statuses) {
            let rule = matched.rule.map(|index| &active.rules.rules()[index]);
            let detailed = || active.detailed_series(rule?, &descriptor.entries);
            match (status, rule) {
                (Status::Limited(applied), _) => {
                    let detailed = detailed();
                    // A denial alone speaks for its descriptor, whose limits were settled all the same.
                    for at in (next_charge..matched.charges.end).filter(|_| has_further_keys) {
                        leases_and_blocks(active, request, (plan, settlement), at, &detailed);
                    }
                    next_charge = matched.charges.end;
                    self.limits(active, (plan, settlement), decision, matched, detailed);
                    if applied.ruling != Ruling::Ok && !applied.is_report {
                        let verdict = decision.verdict;
                        self.refusal(
                            active,
                            request,
                            (plan, settlement),
                            verdict,
                            matched,
                            descriptor,
                        );
                    }
                    if let (Some(Reason::Deadline), Some(timeout)) =
                        (applied.reason, request.timeout)
                    {
                        warnings::short_timeout(&applied.series, &applied.limit, timeout);
                    }
                }
                // Its request's descriptors were counted when that began.
                _ if plan.is_release => {}
                (Status::Unlimited, Some(rule)) => {
                    let detailed = detailed();
                    let series = detailed.as_ref().unwrap_or(active.series(SeriesId::of(rule, 0)));
                    series.count(Ruling::Ok, matched.hits);
                    series.refused_elsewhere.add(decision.is_refused().into());
                }
                _ => {
                    active.count_unmatched(domain);
                    // A rule without limits is an exemption, unless its limits are a level down.
                    if rule.is_none_or(|rule| active.rules.continuation(rule).is_some()) {
                        self.unmatched(active, request, descriptor);
                    }
                }
            }
        }
    }

    /// Counts one descriptor under each of its limits.
    #[inline]
    fn limits(
        &self,
        active: &Active,
        (plan, settlement): (&Plan, &Settlement),
        decision: &Decision,
        matched: &Match,
        detailed: Option<Arc<Series>>,
    ) {
        let outcomes = &settlement.outcomes;
        let series_of =
            |at: usize| detailed.as_ref().unwrap_or(active.series(plan.infos[at].series));
        let is_concurrent =
            |at: usize| plan.charges.list[at].limit.algorithm == Algorithm::Concurrent;
        // An enforced refusal outranks a shadow one, however long, and a rate outranks free places.
        let rank = |at: usize| {
            let is_full = outcomes[at].shortfall.is_some();
            (
                is_full && !plan.infos[at].is_hidden,
                speaks(plan, outcomes, at),
                severity(outcomes, at),
            )
        };
        for at in matched.charges.clone() {
            let (series, info, outcome) = (series_of(at), &plan.infos[at], &outcomes[at]);
            // Limits without names of their own share a series, where a descriptor counts once.
            let outranks = |other| Arc::ptr_eq(series_of(other), series) && rank(other) > rank(at);
            if matched.charges.len() > 1 && matched.charges.clone().any(outranks) {
                continue;
            }
            let ruling = match outcome.is_report || decision.is_report && is_concurrent(at) {
                true => Ruling::Report,
                false => info.ruling(outcome, self.options.shadow),
            };
            series.count(ruling, matched.hits);
            if !settlement.admitted && !self.options.shadow {
                let has_passed = !matches!(ruling, Ruling::OverLimit | Ruling::Report);
                series.refused_elsewhere.add(has_passed.into());
            }
            match (info.reason(outcome), ruling) {
                (Some(reason), Ruling::OverLimit | Ruling::Shadow) => {
                    series.refusals(reason).add(1)
                }
                (None, Ruling::Report) if is_concurrent(at) => {}
                (None, _) if outcome.applied => {
                    let room = plan.charges.list[at].limit.room();
                    let near_from = self.options.near_from(room);
                    let above = room.saturating_sub(outcome.remaining).saturating_sub(near_from);
                    // A request takes one place, whatever it costs.
                    let taken = if is_concurrent(at) { 1 } else { matched.hits };
                    series.near_limit.add(taken.min(above));
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn delays(&self, plan: &Plan, settlement: &Settlement, decision: &Decision) {
        let seconds = |micros| micros as f64 / SECOND as f64;
        if latest_slot(plan, settlement, Pacing::Hold).is_some() {
            self.metrics.hold_delay.record(seconds(decision.hold));
        }
        if latest_slot(plan, settlement, Pacing::Proxy).is_some() {
            self.metrics.proxy_delay.record(seconds(decision.delay - decision.hold));
        }
    }
}

/// Counts the leases that a charge found lapsed and the block that it started, and warns of a place
/// that nobody can release.
#[inline]
fn leases_and_blocks(
    active: &Active,
    request: &Request,
    (plan, settlement): (&Plan, &Settlement),
    at: usize,
    detailed: &Option<Arc<Series>>,
) {
    let (limit, outcome) = (&plan.charges.list[at].limit, &settlement.outcomes[at]);
    let own = || active.series(plan.infos[at].series);
    if outcome.lapsed > 0 || outcome.starts_block {
        let series = detailed.as_ref().unwrap_or(own());
        series.lapsed_leases.add(outcome.lapsed.into());
        series.blocks.add(outcome.starts_block.into());
    }
    if limit.algorithm == Algorithm::Concurrent && outcome.applied && request.lease.is_none() {
        warnings::missing_id(own(), limit);
    }
}
