//! Turns a request into charges: overrides, `replaces`, costs and modes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::active::Active;
use super::holds::Permit;
use super::looks::turn_overdraft_on;
use super::matching::Match;
use super::{Descriptor, Limiter, Override, Request};
use crate::algorithm::{Action, Charge, Limit, Role, USUAL_CHARGES};
use crate::descriptor::DescriptorId;
use crate::rules::{Domain, OnStoreFailure, Pacing, Policy, Rule, RuleLimit, Spelling};
use crate::store::Order;
use crate::telemetry::series::{Reason, Ruling, Series};

pub struct Plan<'a> {
    pub request: &'a Request,
    pub active: &'a Active,
    /// `None` if it has no rules. The plan then stays empty.
    pub domain: Option<&'a Domain>,
    pub order: Order,
    /// One for each of the order's charges.
    pub lines: SmallVec<[Line<'a>; USUAL_CHARGES]>,
    /// One for each descriptor.
    pub matches: SmallVec<[Match<'a>; USUAL_CHARGES]>,
    pub permit: Option<Permit>,
}

/// What a charge's answer needs beyond the charge.
pub struct Line<'a> {
    pub series: &'a Arc<Series>,
    pub is_named: bool,
    /// Whether this is a look or an own cost, on a limit that leaves `overdraft` unset.
    pub follows_looks: bool,
    pub limit: Limit,
    pub pacing: Pacing,
    pub on_store_failure: OnStoreFailure,
    /// The reason to give in place of the bucket's own.
    pub if_too_late: Reason,
    pub denied_by_store: bool,
}

impl<'a> Plan<'a> {
    /// Empty, and filled in place by [`Limiter::plan`], because moving one copies a kilobyte.
    #[inline]
    pub fn new(request: &'a Request, active: &'a Active) -> Self {
        Self {
            request,
            active,
            domain: active.rules.domain(&request.domain),
            order: Order::default(),
            lines: SmallVec::new(),
            matches: SmallVec::new(),
            permit: None,
        }
    }
}

impl Limiter {
    #[inline]
    pub(super) fn plan(&self, plan: &mut Plan) {
        let Some(domain) = plan.domain else { return };
        let mut replaced = Vec::new();
        for descriptor in &plan.request.descriptors {
            let matched = Match::find(plan.active, domain, descriptor, plan.request.cost);
            replaced.extend(matched.rule.iter().flat_map(|rule| &rule.replaces));
            plan.matches.push(matched);
        }
        replaced.sort_unstable();

        let is_lifted = self.lifts.covering(&self.clock);
        for index in 0..plan.matches.len() {
            self.plan_descriptor(plan, index, &replaced, &is_lifted);
        }
        let has_quotas =
            plan.order.charges.iter().any(|charge| matches!(charge.role, Role::Quota(_)));
        if has_quotas && plan.matches.iter().any(|matched| self.opens_the_quota(matched)) {
            let quotas =
                plan.order.charges.iter_mut().filter(|charge| charge.role != Role::Required);
            quotas.for_each(|charge| charge.role = Role::Optional);
        }
        plan.order.link_twins();
        plan.order.buckets.iter().for_each(|bucket| self.table.prefetch(bucket));
    }

    #[inline]
    fn plan_descriptor(
        &self,
        plan: &mut Plan,
        index: usize,
        replaced: &[&Arc<str>],
        is_lifted: impl Fn(DescriptorId) -> bool,
    ) {
        let (descriptor, matched) = (&plan.request.descriptors[index], &mut plan.matches[index]);
        let (limits, series) = match matched.rule {
            Some(Rule { policy: Policy::Unlimited { .. }, .. }) => return,
            Some(rule) => (rule.limits(), plan.active.series(rule)),
            None => (&[][..], &[][..]),
        };
        let added = (descriptor.limit)
            .filter(|added| limits.iter().all(|limit| limit.limit.period != added.period))
            .map(|added| self.limit_of_override(added));
        if limits.is_empty() && added.is_none() {
            return;
        }
        matched.id = match matched.rule {
            Some(rule) => plan.active.rules.identity(rule, &descriptor.entries),
            None => DescriptorId::of(&plan.request.domain, &descriptor.entries),
        };
        if is_lifted(matched.id) {
            matched.if_over = Ruling::Lifted;
        }
        let role = match matched.if_over {
            Ruling::OverLimit if self.is_quota(matched) => Role::Quota(index as u16),
            Ruling::OverLimit => Role::Required,
            _ => Role::Optional,
        };

        let is_kept = |(limit, _): &(&RuleLimit, _)| {
            limit.name.as_ref().is_none_or(|name| replaced.binary_search(&name).is_err())
        };
        let added = added.as_ref().map(|limit| (limit, matched.override_series));
        let first_line = plan.lines.len();
        for (configured, series) in limits.iter().zip(series).filter(is_kept).chain(added) {
            let bucket = matched.id.bucket(&configured.limit);
            self.table.prefetch_shard(&bucket);
            let line = self.line(descriptor, configured, series);
            let mut charge = charge(descriptor, matched.cost, configured, &line);
            (charge.role, charge.paces) = (role, role != Role::Optional && !self.options.shadow);
            plan.order.push(bucket, charge);
            plan.lines.push(line);
        }
        matched.lines = first_line..plan.lines.len();
    }

    fn is_quota(&self, matched: &Match) -> bool {
        self.options.quota || matched.rule.is_some_and(|rule| rule.quota)
    }

    /// Whether this is a quota that always has room, so that no other quota can refuse.
    fn opens_the_quota(&self, matched: &Match) -> bool {
        match matched.rule {
            Some(Rule { policy: Policy::Unlimited { .. }, quota, .. }) => *quota,
            // As upstream: under `--quota`, a descriptor that nothing limits has room.
            _ if matched.lines.is_empty() => self.options.quota,
            _ => self.is_quota(matched) && matched.if_over != Ruling::OverLimit,
        }
    }

    #[inline]
    fn line<'a>(
        &self,
        descriptor: &Descriptor,
        configured: &RuleLimit,
        series: &'a Arc<Series>,
    ) -> Line<'a> {
        // A store holds the whole limit, so nothing divides it until the store fails.
        let replicas = if self.has_store() { 1 } else { self.options.replicas };
        let mut limit = Limit { replicas, ..configured.limit };
        if let Some(changed) = descriptor.limit.filter(|changed| changed.period == limit.period) {
            limit.count = changed.count.into();
        }
        Line {
            series,
            is_named: configured.name.is_some(),
            follows_looks: descriptor.cost.is_some()
                && !descriptor.refund
                && configured.overdraft.is_none()
                && configured.spelling == Spelling::Rate,
            limit,
            pacing: configured.pacing,
            on_store_failure: configured.on_store_failure.unwrap_or(self.options.on_store_failure),
            if_too_late: Reason::Deadline,
            denied_by_store: false,
        }
    }

    fn limit_of_override(&self, added: Override) -> RuleLimit {
        RuleLimit::of_override(Limit::new(
            self.options.default_algorithm,
            added.count.into(),
            added.period,
        ))
    }
}

#[inline]
fn charge(descriptor: &Descriptor, cost: u64, configured: &RuleLimit, line: &Line) -> Charge {
    if line.follows_looks && cost == 0 {
        turn_overdraft_on(line.series);
    }
    let action = match descriptor.cost {
        _ if descriptor.refund => Action::Refund,
        Some(1..) if overdraws(configured, line.series) => Action::Overdraw,
        _ => Action::Take,
    };
    let mut charge = Charge::new(line.limit, action, cost);
    if cost == 0 && configured.spelling == Spelling::Rate {
        charge.need = 1;
    }
    charge
}

/// Whether a descriptor's own cost is recorded even when refused.
fn overdraws(limit: &RuleLimit, series: &Series) -> bool {
    limit
        .overdraft
        .unwrap_or_else(|| limit.spelling == Spelling::Upstream || series.looks.seen.load(Relaxed))
}
