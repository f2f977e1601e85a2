//! Compiled rules, and matching against them.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::rule::MetricDetail;
use super::selector::{Selector, path_segment};
use super::siblings::Siblings;
use super::{Diagnostics, Rule};
use crate::descriptor::{DescriptorId, Entry, IdBuilder};

#[derive(Debug)]
pub struct Domain {
    pub name: Arc<str>,
    /// The index in [`RuleSet::domains`].
    pub index: usize,
}

#[derive(Debug, Default)]
pub struct RuleSet {
    pub(super) rules: Vec<Rule>,
    pub(super) domains: Vec<Domain>,
    pub(super) domain_indexes: HashMap<Box<[u8]>, usize>,
    /// The rules under each domain, and under each rule.
    pub(super) top_levels: Vec<Siblings>,
    pub(super) nested_levels: Vec<Siblings>,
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

    /// The rule at the descriptor's full depth, even one without limits.
    pub fn find(&self, domain: &Domain, entries: &[Entry]) -> Option<&Rule> {
        self.descend(domain, entries).nth(entries.len().checked_sub(1)?)
    }

    /// The rule that each entry takes in turn, until one takes none.
    pub(super) fn descend<'a>(
        &'a self,
        domain: &Domain,
        entries: &[Entry],
    ) -> impl Iterator<Item = &'a Rule> {
        entries.iter().scan(&self.top_levels[domain.index], |level, entry| {
            let index = level.find(entry)?;
            *level = &self.nested_levels[index];
            Some(&self.rules[index])
        })
    }

    /// What the buckets of `entries` are named after, given that they matched `rule`.
    pub fn identity(&self, rule: &Rule, entries: &[Entry]) -> DescriptorId {
        if !rule.groups_values {
            return DescriptorId::of(rule.domain.as_bytes(), entries);
        }
        let mut id = IdBuilder::new(rule.domain.as_bytes());
        for (selector, entry) in self.selectors(rule).zip(entries) {
            selector.identify(entry, &mut id);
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
        // Upstream keeps the `_` before an empty value, unless some level shares its threshold.
        let marks_empty = every_value && !self.selectors(rule).any(|selector| selector.shared);
        let segments = self.selectors(rule).zip(entries).map(|(selector, entry)| {
            let from_request = !selector.shared && (every_value || selector.value_to_metric);
            let value = if from_request { &entry.value } else { selector.text.as_bytes() };
            let empty_mark = if marks_empty && value.is_empty() { "_" } else { "" };
            path_segment(&selector.key, value) + empty_mark
        });
        Some(segments.collect::<Vec<_>>().join("."))
    }

    /// From the top level down to `rule`.
    pub(super) fn selectors<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Selector> {
        let upward = std::iter::successors(Some(rule), |rule| Some(&self.rules[rule.parent?]));
        upward
            .map(|rule| &rule.selector)
            .collect::<SmallVec<[_; super::MAX_DEPTH]>>()
            .into_iter()
            .rev()
    }
}
