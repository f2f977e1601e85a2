//! Turns a request into charges: matching, overrides, `replaces`, costs and modes. It changes no state.

use std::sync::Arc;

use smallvec::SmallVec;

use super::active::{Active, SeriesId};
use super::clients::lifts::Lifts;
use super::options::Options;
use super::plan::{ChargeInfo, Match, Plan};
use super::request::{Descriptor, Request};
use crate::algorithm::{Action, Charge, Limit, Reporting, Role, USUAL_CHARGES};
use crate::descriptor::DescriptorId;
use crate::rules::{Domain, Found, MatchBudget, OnStoreFailure, Policy, Rule, RuleLimit, Spelling};
use crate::store::Terms;
use crate::store::memory::Table;
use crate::telemetry::series::{Reason, Ruling};

pub struct Planner<'a> {
    pub options: &'a Options,
    pub lifts: &'a Lifts,
    /// Only to prefetch from.
    pub table: &'a Table,
    pub active: &'a Active,
    pub request: &'a Request,
}

/// The rule that a descriptor's entries match.
#[derive(Clone, Copy)]
enum Matched<'a> {
    Applies(&'a Rule),
    /// The descriptor's own limit stands in for it.
    Replaced(&'a Rule),
    /// Matching took too long to tell, and this is the first rule that it might have been.
    TooCostly(&'a Rule),
    Nothing,
}

impl<'a> Matched<'a> {
    fn applying(self) -> Option<&'a Rule> {
        if let Self::Applies(rule) = self { Some(rule) } else { None }
    }
}

impl<'a> Planner<'a> {
    /// Fills an empty plan in place, because moving one copies a kilobyte.
    #[inline]
    pub fn fill(&self, plan: &mut Plan) {
        let Some(domain) = self.active.rules.domain(&self.request.domain) else {
            plan.matches.extend(self.request.descriptors.iter().map(|_| Match::unmatched()));
            return;
        };
        plan.domain = Some(domain.index);
        let (mut found, mut replaced) = (SmallVec::<[_; USUAL_CHARGES]>::new(), Vec::new());
        let mut budget = MatchBudget::default();
        for descriptor in &self.request.descriptors {
            let matched = self.find(domain, descriptor, &mut budget);
            replaced.extend(matched.applying().iter().flat_map(|rule| &rule.replaces));
            found.push(matched);
        }
        replaced.sort_unstable();

        let is_lifted = self.lifts.covering();
        for (descriptor, &found) in self.request.descriptors.iter().zip(&found) {
            let matched =
                self.add_descriptor(plan, domain, descriptor, found, &replaced, &is_lifted);
            plan.matches.push(matched);
        }
        let has_quotas =
            plan.charges.list.iter().any(|charge| matches!(charge.role, Role::Quota(_)));
        if has_quotas && plan.matches.iter().any(|matched| self.opens_the_quota(plan, matched)) {
            let quotas =
                plan.charges.list.iter_mut().filter(|charge| charge.role != Role::Required);
            quotas.for_each(|charge| charge.role = Role::Optional);
        }
        plan.charges.link();
        plan.charges.keys.iter().for_each(|key| self.table.prefetch(key));
    }

    #[inline]
    fn find(
        &self,
        domain: &Domain,
        descriptor: &Descriptor,
        budget: &mut MatchBudget,
    ) -> Matched<'a> {
        let rule = match self.active.rules.find_within(domain, &descriptor.entries, budget) {
            Found::Rule(rule) => rule,
            Found::NoRule => return Matched::Nothing,
            Found::TooCostly(rule) => return Matched::TooCostly(rule),
        };
        let has_rate = || rule.limits().iter().any(|limit| limit.spelling == Spelling::Rate);
        if descriptor.limit.is_none() || has_rate() {
            Matched::Applies(rule)
        } else {
            Matched::Replaced(rule)
        }
    }

    #[inline]
    fn add_descriptor(
        &self,
        plan: &mut Plan,
        domain: &Domain,
        descriptor: &Descriptor,
        found: Matched,
        replaced: &[&Arc<str>],
        is_lifted: impl Fn(DescriptorId) -> bool,
    ) -> Match {
        let rule = found.applying();
        let cost = descriptor.cost.unwrap_or(self.request.cost.max(1).into());
        // One absurd cost must not wrap a counter.
        let hits = if descriptor.refund { 0 } else { cost.min(u32::MAX.into()) };
        let mut matched = Match { rule: rule.map(|rule| rule.index), hits, ..Match::unmatched() };
        if let Matched::TooCostly(blamed) = found {
            matched.id = DescriptorId::of(&self.request.domain, &descriptor.entries);
            matched.charges = plan.infos.len()..plan.infos.len() + 1;
            refuse_as_too_costly(plan, blamed, matched.id, is_lifted(matched.id));
            return matched;
        }
        let limits = rule.map_or(&[][..], Rule::limits);
        let added = (descriptor.limit)
            .filter(|added| limits.iter().all(|limit| limit.limit.period != added.period));
        if limits.is_empty() && added.is_none() {
            return matched;
        }
        matched.id = match rule {
            Some(rule) => self.active.rules.identity(rule, &descriptor.entries),
            None => DescriptorId::of(&self.request.domain, &descriptor.entries),
        };
        let (is_lifted, first) = (is_lifted(matched.id), plan.infos.len());
        let enforced_role = match self.is_quota(rule) {
            true => Role::Quota(plan.matches.len() as u16),
            false => Role::Required,
        };
        let mut add = |configured: &RuleLimit, series| {
            let is_shadow = configured.shadow || rule.is_some_and(|rule| rule.shadow);
            let (if_over, role) = match (is_lifted, is_shadow) {
                (true, _) => (Ruling::Lifted, Role::Optional),
                (false, true) => (Ruling::Shadow, Role::Optional),
                (false, false) => (Ruling::OverLimit, enforced_role),
            };
            let bucket = matched.id.bucket(&configured.limit);
            self.table.prefetch_shard(&bucket);
            let paces = role != Role::Optional && !self.options.shadow;
            let charge = Charge { role, paces, ..charge(descriptor, cost, configured) };
            plan.charges.push(bucket, charge, self.terms(configured, series));
            plan.infos.push(ChargeInfo {
                series,
                is_named: configured.name.is_some(),
                is_hidden: is_shadow && configured.spelling == Spelling::Rate,
                pacing: configured.pacing,
                if_over,
                if_too_late: Reason::Deadline,
                is_too_costly: false,
            });
        };
        // An override goes first and shadow limits last, as a quota's charges must be adjacent.
        if let Some(added) = added {
            let limit =
                Limit::new(self.options.default_algorithm, added.count.into(), added.period);
            let replaced = if let Matched::Replaced(rule) = found { Some(rule) } else { None };
            add(&RuleLimit::of_override(limit), self.active.series_of_override(domain, replaced));
        }
        let is_kept = |limit: &RuleLimit| {
            limit.name.as_ref().is_none_or(|name| replaced.binary_search(&name).is_err())
        };
        for shadow in [false, true] {
            for (at, limit) in limits.iter().enumerate() {
                if let Some(rule) = rule.filter(|_| limit.shadow == shadow && is_kept(limit)) {
                    add(limit, SeriesId::of(rule, at));
                }
            }
        }
        matched.charges = first..plan.infos.len();
        matched
    }

    #[inline]
    fn terms(&self, configured: &RuleLimit, series: SeriesId) -> Terms {
        let on_store_failure =
            match configured.on_store_failure.unwrap_or(self.options.on_store_failure) {
                // A failed call can be a refusal, and under `--shadow` there must be none.
                OnStoreFailure::Error if self.options.shadow => OnStoreFailure::Allow,
                policy => policy,
            };
        Terms { on_store_failure, limit_tag: self.active.tag(series) }
    }

    fn is_quota(&self, rule: Option<&Rule>) -> bool {
        self.options.quota || rule.is_some_and(|rule| rule.quota)
    }

    /// Whether this is a quota that always has room, so that no other quota can refuse.
    fn opens_the_quota(&self, plan: &Plan, matched: &Match) -> bool {
        let rule = matched.rule.map(|index| &self.active.rules.rules()[index]);
        let infos = &plan.infos[matched.charges.clone()];
        match rule {
            Some(Rule { policy: Policy::Unlimited { .. }, quota, .. }) => *quota,
            // As in envoyproxy/ratelimit: under `--quota`, a descriptor that nothing limits has room.
            _ if infos.is_empty() => self.options.quota,
            _ => self.is_quota(rule) && infos.iter().all(|info| info.if_over != Ruling::OverLimit),
        }
    }
}

/// Adds a charge that no bucket has room for, with or without a store.
#[cold]
fn refuse_as_too_costly(plan: &mut Plan, blamed: &Rule, id: DescriptorId, is_lifted: bool) {
    let at = blamed.limits().iter().position(|limit| !limit.shadow).unwrap_or(0);
    let configured = &blamed.limits()[at];
    let (if_over, role) = if is_lifted {
        (Ruling::Lifted, Role::Optional)
    } else {
        (Ruling::OverLimit, Role::Required)
    };
    let charge =
        Charge { role, paces: false, ..Charge::new(configured.limit, Action::Take, u64::MAX) };
    plan.charges.push(id.bucket(&configured.limit), charge, Terms::default());
    plan.infos.push(ChargeInfo {
        series: SeriesId::of(blamed, at),
        is_named: configured.name.is_some(),
        is_hidden: false,
        pacing: configured.pacing,
        if_over,
        if_too_late: Reason::Deadline,
        is_too_costly: true,
    });
}

#[inline]
fn charge(descriptor: &Descriptor, cost: u64, configured: &RuleLimit) -> Charge {
    let mut limit = configured.limit;
    if let Some(changed) = descriptor.limit.filter(|changed| changed.period == limit.period) {
        limit.count = changed.count.into();
    }
    let overdraws = configured.overdraft.unwrap_or(configured.spelling == Spelling::Upstream);
    let (action, reporting) = match descriptor.cost {
        _ if descriptor.refund => (Action::Refund, Reporting::None),
        None => (Action::Take, Reporting::None),
        Some(_) if configured.overdraft == Some(false) => (Action::Take, Reporting::None),
        Some(0) => (Action::Take, Reporting::Opens),
        Some(_) if overdraws => (Action::Overdraw, Reporting::Closes),
        Some(_) => (Action::Take, Reporting::Closes),
    };
    let mut charge = Charge { reporting, ..Charge::new(limit, action, cost) };
    if cost == 0 && configured.spelling == Spelling::Rate {
        charge.need = 1;
    }
    charge
}
