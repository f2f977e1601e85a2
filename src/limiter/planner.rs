//! Turns a request into charges: matching, overrides, `replaces`, costs and modes. It changes no state.

use std::sync::Arc;

use smallvec::SmallVec;

use super::active::{Active, SeriesId};
use super::charge::{charge, concerns};
use super::clients::{Clients, FOREVER, SettingKind};
use super::denial;
use super::options::Options;
use super::plan::{ChargeInfo, Match, Plan};
use super::request::{Descriptor, LeaseCall, Request};
use crate::algorithm::{Algorithm, Charge, Extra, Limit, Role, USUAL_CHARGES};
use crate::descriptor::{DescriptorId, LeaseId};
use crate::rules::{Domain, Found, MatchBudget, OnStoreFailure, Policy, Rule, RuleLimit, Spelling};
use crate::store::Terms;
use crate::store::memory::Table;
use crate::telemetry::series::Ruling;

pub(super) struct Planner<'a> {
    pub options: &'a Options,
    pub clients: &'a Clients,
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
    /// It would, but a limit that was set for this client beats it.
    Set(&'a Rule),
    /// Matching took too long to tell, and this is the first rule that it might have been.
    TooCostly(&'a Rule),
    Nothing,
}

impl<'a> Matched<'a> {
    fn applying(self) -> Option<&'a Rule> {
        if let Self::Applies(rule) | Self::Set(rule) = self { Some(rule) } else { None }
    }
}

impl<'a> Planner<'a> {
    /// Fills an empty plan in place, because moving one copies a kilobyte.
    #[inline]
    pub(super) fn fill(&self, plan: &mut Plan) {
        plan.is_release = self.request.is_release();
        let Some(domain) = self.active.rules.domain(&self.request.domain) else {
            plan.matches.extend(self.request.descriptors.iter().map(|_| Match::unmatched()));
            return;
        };
        plan.domain = Some(domain.index);
        let (mut found, mut replaced) = (SmallVec::<[_; USUAL_CHARGES]>::new(), Vec::new());
        if let count @ USUAL_CHARGES.. = self.request.descriptors.len() {
            found.reserve_exact(count);
            plan.reserve(count);
        }
        let mut budget = MatchBudget::default();
        for descriptor in &self.request.descriptors {
            let matched = self.find(domain, descriptor, &mut budget);
            replaced.extend(matched.applying().iter().flat_map(|rule| &rule.replaces));
            found.push(matched);
        }
        replaced.sort_unstable();

        for (descriptor, &found) in self.request.descriptors.iter().zip(&found) {
            let matched = self.add_descriptor(plan, domain, descriptor, found, &replaced);
            plan.matches.push(matched);
        }
        if plan.has_quotas && plan.matches.iter().any(|matched| self.opens_the_quota(plan, matched))
        {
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
        if descriptor.limit.is_none()
            || rule.limits().iter().any(|it| it.spelling == Spelling::Rate)
        {
            return Matched::Applies(rule);
        }
        let is_set = |limit| {
            let (rules, entries) = (&self.active.rules, &descriptor.entries);
            let client = rules.client_of(rule, limit, entries);
            self.clients.terms(client.unwrap_or_else(|| rules.identity(rule, entries))).sets(limit)
        };
        match self.clients.has_any() && rule.limits().iter().any(is_set) {
            true => Matched::Set(rule),
            false => Matched::Replaced(rule),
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
    ) -> Match {
        let (rules, entries, rule) = (&self.active.rules, &descriptor.entries, found.applying());
        let (request, is_release) = (self.request, plan.is_release);
        // One absurd cost must not wrap a counter.
        let hits = if descriptor.refund || is_release {
            0
        } else {
            request.cost_of(descriptor).min(u32::MAX.into())
        };
        let mut matched = Match { rule: rule.map(|rule| rule.index), hits, ..Match::unmatched() };
        let limits = rule.map_or(&[][..], Rule::limits);
        let added = descriptor.limit.filter(|added| {
            !matches!(found, Matched::Set(_) | Matched::TooCostly(_))
                && !is_release
                && !limits.iter().any(|limit| added.applies_to(&limit.limit))
        });
        let may_be_denied =
            || matches!(found, Matched::TooCostly(_)) || self.clients.count(SettingKind::Block) > 0;
        if limits.is_empty() && added.is_none() && !may_be_denied() {
            return matched;
        }
        matched.id = match rule {
            Some(rule) => rules.identity(rule, entries),
            None => DescriptorId::of(&self.request.domain, entries),
        };
        let terms_of = |client| self.clients.has_any().then(|| self.clients.terms(client));
        let (own_terms, first) = (terms_of(matched.id), plan.infos.len());
        let is_lifted = own_terms.as_ref().is_some_and(|terms| terms.is_lifted);
        let mut blocked_until = own_terms.as_ref().and_then(|terms| terms.blocked_until);
        let enforced_role = match self.is_quota(rule) {
            true => Role::Quota(plan.matches.len() as u16),
            false => Role::Required,
        };
        let mut add = |configured: &RuleLimit, series, per: Option<DescriptorId>| {
            let client = per.unwrap_or(matched.id);
            let bucket = configured.bucket(client);
            self.table.prefetch_shard(&bucket);
            let per_terms = per.and_then(terms_of);
            let terms = if per.is_some() { per_terms.as_ref() } else { own_terms.as_ref() };
            blocked_until = blocked_until.max(terms.and_then(|terms| terms.blocked_until));
            let is_shadow = configured.shadow || rule.is_some_and(|rule| rule.shadow);
            let (if_over, role) =
                match (is_lifted || terms.is_some_and(|it| it.is_lifted), is_shadow) {
                    (true, _) => (Ruling::Lifted, Role::Optional),
                    (false, true) => (Ruling::Shadow, Role::Optional),
                    (false, false) => (Ruling::OverLimit, enforced_role),
                };
            let paces = role != Role::Optional && !self.options.shadow;
            let mut charge =
                Charge { role, paces, ..charge(request, descriptor, configured, terms) };
            match &mut charge.extra {
                Extra::None => {}
                Extra::Blocks { may_start, .. } => *may_start = paces && role == Role::Required,
                Extra::Lease(_) => plan.charges.lease = self.lease_id(),
            }
            plan.has_leaky_buckets |= charge.limit.algorithm == Algorithm::LeakyBucket;
            plan.has_quotas |= matches!(role, Role::Quota(_));
            plan.charges.push(bucket, charge, self.terms(configured, series));
            plan.infos.push(ChargeInfo {
                is_hidden: is_shadow && configured.spelling == Spelling::Rate,
                ..ChargeInfo::new(series, configured, client, if_over)
            });
        };
        if let Some(added) = added {
            let limit =
                Limit::new(self.options.default_algorithm, added.count.into(), added.period);
            let replaced = if let Matched::Replaced(rule) = found { Some(rule) } else { None };
            add(
                &RuleLimit::of_override(limit),
                self.active.series_of_override(domain, replaced),
                None,
            );
        }
        for (at, limit) in limits.iter().enumerate() {
            let is_kept = concerns(request, descriptor, limit)
                && limit.name.as_ref().is_none_or(|name| replaced.binary_search(&name).is_err());
            if let Some(rule) = rule.filter(|_| is_kept) {
                add(limit, SeriesId::of(rule, at), rules.client_of(rule, limit, entries));
            }
        }
        matched.charges = first..plan.infos.len();
        match (blocked_until, found) {
            _ if is_release => {}
            (Some(until), _) => {
                let wait =
                    (until != FOREVER).then(|| until.saturating_sub(self.clients.now()).max(1));
                denial::block(plan, &mut matched, self.active.series_of_blocks(domain), wait);
            }
            (None, Matched::TooCostly(blamed)) => {
                denial::too_costly(plan, &mut matched, blamed, is_lifted)
            }
            (None, _) => {}
        }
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

    /// A call without an id gets one that nobody can release.
    fn lease_id(&self) -> LeaseId {
        match self.request.lease {
            Some(LeaseCall::Acquire(id) | LeaseCall::Release(id)) => id,
            None => LeaseId::of(&fastrand::u64(..).to_le_bytes()),
        }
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
