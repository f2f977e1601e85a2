//! Indexes valid rules for matching, once all of them are known.

use std::collections::BTreeMap;

use super::budget::with_key_before;
use super::compile::Parent;
use super::patterns::PatternCompiler;
use super::per_index::PerIndex;
use super::siblings::Siblings;
use super::{Rule, RuleSet};

impl RuleSet {
    /// `members` are the rules directly under each parent.
    pub(super) fn index(
        &mut self,
        members: &BTreeMap<Parent, Vec<usize>>,
        patterns: &mut PatternCompiler,
    ) {
        for index in (0..self.rules.len()).rev() {
            let Rule { parent, spellings, .. } = self.rules[index];
            if let Some(parent) = parent {
                self.rules[parent].spellings.include(spellings);
            }
        }
        self.top_levels.resize_with(self.domains.len(), Siblings::default);
        self.nested_levels.resize_with(self.rules.len(), Siblings::default);
        for (parent, members) in members {
            let level = Siblings::new(members.iter().map(|index| &self.rules[*index]), patterns);
            match parent.rule {
                Some(rule) => self.nested_levels[rule] = level,
                None => self.top_levels[parent.domain] = level,
            }
        }
        self.note_stakes();
        self.per_index = PerIndex::new(self);
    }

    /// Tells each level which descriptors its patterns could lead to a refusal.
    fn note_stakes(&mut self) {
        for enforced in self.rules.iter().filter(|rule| rule.can_refuse()) {
            let (mut next, mut digest) = (Some(enforced), 0);
            while let Some(rule) = next {
                let level = match rule.parent {
                    Some(parent) => &mut self.nested_levels[parent],
                    None => &mut self.top_levels[self.domain_indexes[rule.domain.as_bytes()]],
                };
                level.note_stake(rule, digest, enforced.index);
                digest = with_key_before(digest, rule.selector.key.as_bytes());
                next = rule.parent.map(|parent| &self.rules[parent]);
            }
        }
    }

    /// Each rule whose pattern is never the first to match, with the rule that hides it.
    pub(super) fn hidden(&self) -> Vec<(usize, usize)> {
        let levels = self.top_levels.iter().chain(&self.nested_levels);
        let mut hidden: Vec<_> = levels.flat_map(Siblings::hidden).collect();
        hidden.sort_unstable();
        hidden
    }
}
