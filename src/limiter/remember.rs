//! Passes refusals and unmatched descriptors on to [`Recent`](super::recent::Recent).

use super::active::Active;
use super::plan::{Match, Plan, severity};
use super::recent::Refusal;
use super::record::Recorder;
use super::request::{Descriptor, Request};
use crate::algorithm::Settlement;
use crate::telemetry::series::Ruling;

impl Recorder<'_> {
    #[inline(never)]
    pub(super) fn unmatched(&self, active: &Active, request: &Request, descriptor: &Descriptor) {
        self.recent.unmatched.record(
            (&request.domain, &descriptor.entries),
            (&active.rules, self.metrics.reloads.ok.get()),
            self.clock.now().steady,
        );
    }

    /// Remembers a descriptor that refused its request, or would have but for a shadow mode.
    #[inline(never)]
    pub(super) fn refusal(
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
            is_denial: plan.infos[at].denial.is_some(),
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
}
