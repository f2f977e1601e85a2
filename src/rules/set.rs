//! Compiled rules, and matching against them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::per_index::PerIndex;
use super::rule::{MetricDetail, Spellings};
use super::selector::{Selector, path_segment};
use super::siblings::{Siblings, TooCostly};
use super::{Diagnostics, Found, MatchBudget, Rule};
use crate::descriptor::{DescriptorId, Entry, IdBuilder};

#[derive(Debug)]
pub struct Domain {
    pub name: Arc<str>,
    /// The index in [`RuleSet::domains`].
    pub index: usize,
    /// Those of its rules with `secret: true`.
    pub(super) secret_keys: HashSet<Box<[u8]>>,
    /// Some rule has `secret: false`.
    pub(super) reveals_values: bool,
}

#[derive(Debug, Default)]
pub struct RuleSet {
    pub(super) rules: Vec<Rule>,
    pub(super) domains: Vec<Domain>,
    pub(super) domain_indexes: HashMap<Box<[u8]>, usize>,
    /// The rules under each domain, and under each rule.
    pub(super) top_levels: Vec<Siblings>,
    pub(super) nested_levels: Vec<Siblings>,
    pub(super) per_index: PerIndex,
    pub(super) warnings: Diagnostics,
}

impl RuleSet {
    /// In file order, each before those nested in it.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domain_indexes.get(name).map(|index| &self.domains[*index])
    }

    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// Matches one descriptor of a request. The result depends only on the rules, and on the
    /// descriptors that have drawn on `budget`.
    #[inline]
    pub fn find_within(
        &self,
        domain: &Domain,
        entries: &[Entry],
        budget: &mut MatchBudget,
    ) -> Found<'_> {
        self.descend(domain, entries, budget, |_| {})
    }

    /// The rule that a request with only this descriptor would get.
    pub(crate) fn rule_for(&self, domain: &[u8], entries: &[Entry]) -> Option<&Rule> {
        match self.find_within(self.domain(domain)?, entries, &mut MatchBudget::default()) {
            Found::Rule(rule) => Some(rule),
            Found::NoRule | Found::TooCostly(_) => None,
        }
    }

    /// The rule at the descriptor's full depth, however long that takes. It is not for values
    /// that clients choose.
    pub fn find(&self, domain: &Domain, entries: &[Entry]) -> Option<&Rule> {
        match self.find_within(domain, entries, &mut MatchBudget::of(usize::MAX)) {
            Found::Rule(rule) => Some(rule),
            Found::NoRule | Found::TooCostly(_) => None,
        }
    }

    /// Visits the rule that each entry takes in turn, until one takes none.
    #[inline]
    pub(super) fn descend<'a>(
        &'a self,
        domain: &Domain,
        mut entries: &[Entry],
        budget: &mut MatchBudget,
        mut visit: impl FnMut(&'a Rule),
    ) -> Found<'a> {
        let (mut level, mut found) = (&self.top_levels[domain.index], Found::NoRule);
        while let Some(entry) = entries.split_off_first() {
            let index = match level.find(entry, entries, budget) {
                Ok(Some(index)) => index,
                Ok(None) => return Found::NoRule,
                Err(TooCostly(rule)) => return Found::TooCostly(&self.rules[rule]),
            };
            visit(&self.rules[index]);
            (level, found) = (&self.nested_levels[index], Found::Rule(&self.rules[index]));
        }
        found
    }

    /// What the buckets of `entries` are named after, given that they matched `rule`.
    pub fn identity(&self, rule: &Rule, entries: &[Entry]) -> DescriptorId {
        if !rule.groups_values {
            return DescriptorId::of(rule.domain.as_bytes(), entries);
        }
        let mut id = IdBuilder::new(rule.domain.as_bytes());
        let uses_rate = Spellings::of(rule.limits()).rate;
        for (selector, entry) in self.selectors(rule).zip(entries) {
            selector.identify(entry, uses_rate, &mut id);
        }
        id.finish()
    }

    /// The rule's path with the request's values in it, under `detailed_metric` or
    /// `value_to_metric`.
    pub fn detailed_path(&self, rule: &Rule, entries: &[Entry]) -> Option<String> {
        if rule.metric_detail == MetricDetail::None {
            return None;
        }
        let every_value = rule.metric_detail == MetricDetail::All;
        // envoyproxy/ratelimit keeps the `_` before an empty value, unless a level is shared.
        let marks_empty = every_value && !self.selectors(rule).any(|selector| selector.shared);
        let segments = self.selectors(rule).zip(entries).map(|(selector, entry)| {
            // A key such as `generic_key_foo` holds the entry's value already.
            let is_joined = selector.key.len() != entry.key.len();
            let from_request =
                !selector.shared && !is_joined && (every_value || selector.value_to_metric);
            let value = if from_request { &entry.value } else { selector.text.as_bytes() };
            let empty_mark = if marks_empty && !is_joined && value.is_empty() { "_" } else { "" };
            path_segment(&selector.key, value, selector.secret) + empty_mark
        });
        Some(segments.collect::<Vec<_>>().join("."))
    }

    /// From the top level down to `rule`.
    pub(super) fn lineage<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Rule> {
        let upward = std::iter::successors(Some(rule), |rule| Some(&self.rules[rule.parent?]));
        upward.collect::<SmallVec<[_; super::MAX_DEPTH]>>().into_iter().rev()
    }

    pub(super) fn selectors<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Selector> {
        self.lineage(rule).map(|rule| &rule.selector)
    }
}
