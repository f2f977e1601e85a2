//! Turns a request into charges: matching, overrides, `replaces`, costs and modes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::active::Active;
use super::holds::Permit;
use super::looks::turn_overdraft_on;
use super::{Descriptor, Limiter, Override, Request};
use crate::algorithm::{Action, Algorithm, Charge, LONGEST_WAIT, Limit, MILLISECOND, Micros, Role};
use crate::descriptor::DescriptorId;
use crate::rules::{Domain, OnStoreFailure, Pacing, Policy, Rule, RuleLimit, Spelling};
use crate::store::Order;
use crate::telemetry::series::{Reason, Ruling, Series};

/// A held answer must reach the caller before its timeout, or Envoy lets the request through.
/// The margin is a tenth of the timeout, within these bounds.
const HOLD_MARGIN: std::ops::RangeInclusive<Micros> = 5 * MILLISECOND..=100 * MILLISECOND;

#[derive(Default)]
pub struct Plan<'a> {
    pub order: Order,
    /// One for each of the order's charges.
    pub lines: SmallVec<[Line<'a>; 4]>,
    /// One for each descriptor.
    pub matches: SmallVec<[Match<'a>; 4]>,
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

pub struct Match<'a> {
    /// `None` also where an override stands in for the whole rule.
    pub rule: Option<&'a Rule>,
    /// For a descriptor with limits.
    pub id: DescriptorId,
    pub lines: std::ops::Range<usize>,
    pub cost: u64,
    /// What a limit without room means here.
    pub if_over: Ruling,
    pub detailed: Option<Arc<Series>>,
    override_series: &'a Arc<Series>,
}

impl Limiter {
    /// `observe` is false for calls that only inspect, which must leave no trace.
    #[inline]
    pub(super) fn plan<'a>(
        &self,
        plan: &mut Plan<'a>,
        active: &'a Active,
        domain: &Domain,
        request: &Request,
        observe: bool,
    ) {
        let mut replaced = Vec::new();
        for descriptor in &request.descriptors {
            let matched = find(active, domain, descriptor, request);
            replaced.extend(matched.rule.iter().flat_map(|rule| &rule.replaces));
            plan.matches.push(matched);
        }
        replaced.sort_unstable();

        // A store holds the whole limit, so nothing divides it until the store fails.
        let replicas = if self.has_store() { 1 } else { self.options.replicas };
        let is_lifted = self.lifts.covering(&self.clock);
        let mut quota_is_open = false;
        for (index, descriptor) in request.descriptors.iter().enumerate() {
            let first_line = plan.lines.len();
            let matched = &mut plan.matches[index];
            let rule = matched.rule;
            let is_quota = self.options.quota || rule.is_some_and(|rule| rule.quota);
            let (limits, series) = match rule {
                Some(rule @ Rule { policy: Policy::Limits(limits), .. }) => {
                    (&limits[..], active.series(rule))
                }
                Some(Rule { policy: Policy::Unlimited { .. }, quota, .. }) => {
                    quota_is_open |= quota;
                    continue;
                }
                _ => (&[][..], &[][..]),
            };
            let added = (descriptor.limit)
                .filter(|added| limits.iter().all(|limit| limit.limit.period != added.period))
                .map(|added| self.limit_of_override(added));
            if limits.is_empty() && added.is_none() {
                // As upstream: under `--quota`, a descriptor that nothing limits has room.
                quota_is_open |= self.options.quota;
                continue;
            }

            matched.id = match rule {
                Some(rule) => active.rules.identity(rule, &descriptor.entries),
                None => DescriptorId::of(&request.domain, &descriptor.entries),
            };
            if observe {
                matched.detailed =
                    rule.and_then(|rule| active.detailed_series(rule, &descriptor.entries));
            }
            if is_lifted(matched.id) {
                matched.if_over = Ruling::Lifted;
            }
            let role = match matched.if_over {
                Ruling::OverLimit if is_quota => Role::Quota(index as u16),
                Ruling::OverLimit => Role::Required,
                _ => Role::Optional,
            };

            let is_kept = |(limit, _): &(&RuleLimit, _)| {
                limit.name.as_ref().is_none_or(|name| replaced.binary_search(&name).is_err())
            };
            let added = added.as_ref().map(|limit| (limit, matched.override_series));
            for (configured, series) in limits.iter().zip(series).filter(is_kept).chain(added) {
                let mut limit = Limit { replicas, ..configured.limit };
                if let Some(changed) =
                    descriptor.limit.filter(|changed| changed.period == limit.period)
                {
                    limit.count = changed.count.into();
                }
                let follows_looks = observe
                    && descriptor.cost.is_some()
                    && !descriptor.refund
                    && configured.overdraft.is_none()
                    && configured.spelling == Spelling::Rate;
                if follows_looks && matched.cost == 0 {
                    turn_overdraft_on(series);
                }
                let action = match descriptor.cost {
                    _ if descriptor.refund => Action::Refund,
                    Some(1..) if overdraws(configured, series) => Action::Overdraw,
                    _ => Action::Take,
                };
                let mut charge = Charge::new(limit, action, matched.cost);
                if matched.cost == 0 && configured.spelling == Spelling::Rate {
                    charge.need = 1;
                }
                charge.role = role;
                charge.paces = role != Role::Optional && !self.options.shadow;
                plan.order.push(matched.id.bucket(&limit), charge);
                plan.lines.push(Line {
                    series,
                    is_named: configured.name.is_some(),
                    follows_looks,
                    limit,
                    pacing: configured.pacing,
                    on_store_failure: configured
                        .on_store_failure
                        .unwrap_or(self.options.on_store_failure),
                    if_too_late: Reason::Deadline,
                    denied_by_store: false,
                });
            }
            matched.lines = first_line..plan.lines.len();
            quota_is_open |= if matched.lines.is_empty() {
                self.options.quota
            } else {
                is_quota && role == Role::Optional
            };
        }
        if quota_is_open {
            let quotas =
                plan.order.charges.iter_mut().filter(|charge| charge.role != Role::Required);
            quotas.for_each(|charge| charge.role = Role::Optional);
        }
        plan.order.link_twins();
        if observe {
            self.bound_holds(plan, request.timeout);
        }
    }

    fn limit_of_override(&self, added: Override) -> RuleLimit {
        RuleLimit {
            limit: Limit::new(self.options.default_algorithm, added.count.into(), added.period),
            name: None,
            spelling: Spelling::Upstream,
            overdraft: None,
            pacing: Pacing::Hold,
            on_store_failure: None,
        }
    }

    /// Keeps held calls within the caller's deadline and `--max-held`.
    fn bound_holds(&self, plan: &mut Plan, timeout: Option<Micros>) {
        let would_hold = |charge: &Charge, line: &Line| {
            charge.limit.algorithm == Algorithm::LeakyBucket
                && line.pacing == Pacing::Hold
                && charge.action != Action::Refund
                && charge.cost > 0
        };
        let holding = plan
            .order
            .iter()
            .zip(&plan.lines)
            .filter(|((_, charge), line)| would_hold(charge, line));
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
            plan.permit = self.holds.reserve(buckets);
        }
        let patience = timeout.map_or(LONGEST_WAIT, |timeout| {
            timeout.saturating_sub((timeout / 10).clamp(*HOLD_MARGIN.start(), *HOLD_MARGIN.end()))
        });
        for (charge, line) in plan.order.charges.iter_mut().zip(&mut plan.lines) {
            if !would_hold(charge, line) {
                continue;
            }
            charge.patience = patience.min(LONGEST_WAIT);
            if charge.paces && plan.permit.is_none() {
                (charge.patience, line.if_too_late) = (0, Reason::MaxHeld);
            }
        }
    }
}

#[inline]
fn find<'a>(
    active: &'a Active,
    domain: &Domain,
    descriptor: &Descriptor,
    request: &Request,
) -> Match<'a> {
    let found = active.rules.find(domain, &descriptor.entries);
    let is_spelt_with_rate = |rule: &&Rule| match &rule.policy {
        Policy::Limits(limits) => limits.iter().any(|limit| limit.spelling == Spelling::Rate),
        _ => false,
    };
    let rule = if descriptor.limit.is_some() { found.filter(is_spelt_with_rate) } else { found };
    Match {
        rule,
        id: DescriptorId([0; 16]),
        lines: 0..0,
        cost: descriptor.cost.unwrap_or(request.cost.max(1).into()),
        if_over: if rule.is_some_and(|rule| rule.shadow) {
            Ruling::Shadow
        } else {
            Ruling::OverLimit
        },
        detailed: None,
        override_series: (found
            .filter(|_| rule.is_none())
            .and_then(|replaced| active.series(replaced).first()))
        .unwrap_or(&active.domain(domain.index).overrides),
    }
}

/// Whether a descriptor's own cost is recorded even when refused.
fn overdraws(limit: &RuleLimit, series: &Series) -> bool {
    limit
        .overdraft
        .unwrap_or_else(|| limit.spelling == Spelling::Upstream || series.looks.seen.load(Relaxed))
}
