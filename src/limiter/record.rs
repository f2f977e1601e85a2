//! All counting of requests: metrics, recent refusals and misses, and warnings about callers.

use std::sync::Arc;

use super::active::{Active, SeriesId};
use super::options::Options;
use super::pacing::{HOLD_MARGIN, latest_slot};
use super::plan::{Match, Plan, severity};
use super::recent::{Recent, Refusal};
use super::request::{Decision, Descriptor, Error, Request, Status};
use crate::algorithm::{Limit, Micros, SECOND, Settlement};
use crate::rules::Pacing;
use crate::rules::durations::in_words;
use crate::runtime::clock::Clock;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::series::{Reason, Ruling, Series};

pub struct Recorder<'a> {
    pub options: &'a Options,
    pub metrics: &'a Metrics,
    pub recent: &'a Recent,
    pub clock: &'a Clock,
}

impl Recorder<'_> {
    pub fn error(&self, error: Error) {
        let errors = &self.metrics.errors;
        let counter = match error {
            Error::NoRules => &errors.no_rules,
            Error::Store => &errors.store,
            _ => &errors.invalid_request,
        };
        counter.add(1);
    }

    #[inline]
    pub fn request(
        &self,
        active: &Active,
        request: &Request,
        plan: &Plan,
        settlement: &Settlement,
        decision: &Decision,
    ) {
        self.metrics.requests(decision.result()).add(1);
        let Some(domain) = plan.domain else {
            request.descriptors.iter().for_each(|it| self.unmatched(active, request, it));
            return self.metrics.unknown_domain.add(1);
        };
        self.delays(plan, settlement, decision);
        let descriptors = plan.matches.iter().zip(&request.descriptors);
        for ((matched, descriptor), status) in descriptors.zip(&decision.statuses) {
            let rule = matched.rule.map(|index| &active.rules.rules()[index]);
            let detailed = || active.detailed_series(rule?, &descriptor.entries);
            match (status, rule) {
                (Status::Limited(applied), _) => {
                    self.limits(active, plan, settlement, matched, detailed());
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
                        warn_of_short_timeout(&applied.series, &applied.limit, timeout);
                    }
                }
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

    #[inline(never)]
    fn unmatched(&self, active: &Active, request: &Request, descriptor: &Descriptor) {
        self.recent.unmatched.record(
            (&request.domain, &descriptor.entries),
            (&active.rules, self.metrics.reloads.ok.get()),
            self.clock.now().steady,
        );
    }

    /// Remembers a descriptor that refused its request, or would have but for a shadow mode.
    #[inline(never)]
    fn refusal(
        &self,
        active: &Active,
        request: &Request,
        (plan, settlement): (&Plan, &Settlement),
        verdict: Ruling,
        matched: &Match,
        descriptor: &Descriptor,
    ) {
        let outcomes = &settlement.outcomes;
        let blamed = matched.charges.clone().filter_map(|at| {
            let info = &plan.infos[at];
            let is_enforced = match (info.if_over, verdict) {
                (Ruling::OverLimit, Ruling::OverLimit) => true,
                (Ruling::OverLimit, Ruling::Shadow) | (Ruling::Shadow, _) => false,
                // It is lifted, or another quota had room.
                _ => return None,
            };
            Some((at, is_enforced, info.reason(&outcomes[at])?))
        });
        let worst =
            blamed.max_by_key(|&(at, is_enforced, _)| (is_enforced, severity(outcomes, at)));
        let Some((at, is_enforced, reason)) = worst else { return };
        let refusal = Refusal {
            series: active.series(plan.infos[at].series).clone(),
            limit: plan.charges.list[at].limit,
            reason,
            cost: matched.hits,
            sent_limit: descriptor.limit,
            timeout: request.timeout,
            loads: self.metrics.reloads.ok.get(),
        };
        let list = if is_enforced { &self.recent.refused } else { &self.recent.shadowed };
        let rule = matched.rule.map(|index| &active.rules.rules()[index]);
        let now = self.clock.now().steady;
        list.record((matched.id, &descriptor.entries), (&active.rules, rule), refusal, now);
    }

    /// Counts one descriptor under each of its limits.
    #[inline]
    fn limits(
        &self,
        active: &Active,
        plan: &Plan,
        settlement: &Settlement,
        matched: &Match,
        detailed: Option<Arc<Series>>,
    ) {
        let outcomes = &settlement.outcomes;
        let series_of =
            |at: usize| detailed.as_ref().unwrap_or(active.series(plan.infos[at].series));
        // An enforced refusal outranks a shadow one, however long.
        let rank = |at: usize| {
            let refuses = outcomes[at].shortfall.is_some() && !plan.infos[at].is_hidden;
            (refuses, severity(outcomes, at))
        };
        for at in matched.charges.clone() {
            let (series, info, outcome) = (series_of(at), &plan.infos[at], &outcomes[at]);
            // Limits without names of their own share a series, where a descriptor counts once.
            let outranks = |other| Arc::ptr_eq(series_of(other), series) && rank(other) > rank(at);
            if matched.charges.len() > 1 && matched.charges.clone().any(outranks) {
                continue;
            }
            let ruling = match outcome.is_report {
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
                (None, _) if outcome.applied => {
                    let room = plan.charges.list[at].limit.room();
                    let near_from = (room as f64 * self.options.near_limit_ratio) as u64;
                    let above = room.saturating_sub(outcome.remaining).saturating_sub(near_from);
                    series.near_limit.add(matched.hits.min(above));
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

#[cold]
fn warn_of_short_timeout(series: &Series, limit: &Limit, timeout: Micros) {
    series.timeout_warning.call_once(|| {
        let slots = u128::from(limit.in_whole_limit(limit.own_size()));
        let queue = slots * u128::from(limit.period.length()) / u128::from(limit.count.max(1));
        let needed = Micros::try_from(queue).unwrap_or(Micros::MAX).saturating_add(*HOLD_MARGIN.end());
        tracing::warn!(
            domain = &*series.name.domain,
            rule = &*series.name.rule,
            "the caller waits only {}, so calls that fit this rule's queue are refused; raise `timeout` \
             in Envoy's rate limit filter to {}, or set `pacing: proxy`",
            in_words(timeout),
            in_words(needed),
        );
    });
}
