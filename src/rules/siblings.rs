//! The rules directly under one domain or rule, indexed for lookup.

use std::sync::Arc;

use foldhash::HashMap;

use super::patterns::{Pattern, PatternCompiler, Patterns};
use super::selector::{MatchKind, Selector};
use crate::descriptor::Entry;

/// Rules are named by their index in the rule set.
#[derive(Debug, Default)]
pub struct Siblings(HashMap<Box<[u8]>, RulesOfKey>);

#[derive(Default)]
struct RulesOfKey {
    /// Wildcards are here too, since a value may hold a literal `*`.
    exact: HashMap<Arc<[u8]>, usize>,
    patterns: Option<Arc<Patterns>>,
    /// The rule of each pattern, in file order.
    pattern_rules: Vec<usize>,
    any_value: Option<usize>,
}

impl RulesOfKey {
    fn new<'a>(
        members: &[usize],
        selector: impl Fn(usize) -> &'a Selector,
        compiler: &mut PatternCompiler,
    ) -> Self {
        let is_literal =
            |index| matches!(selector(index).kind, MatchKind::Exact | MatchKind::Wildcard);
        let mut rules = Self::default();
        let mut patterns = Vec::new();
        for &index in members.iter() {
            let Selector { kind, text, .. } = selector(index);
            if is_literal(index) {
                rules.exact.insert(text.clone().into(), index);
            }
            match kind {
                MatchKind::Exact => {}
                MatchKind::AnyValue => rules.any_value = Some(index),
                _ => {
                    rules.pattern_rules.push(index);
                    patterns.push(Pattern { kind: *kind, text: text.clone() });
                }
            }
        }
        rules.patterns = (!patterns.is_empty()).then(|| compiler.index(patterns));
        rules
    }
}

/// Leaves out the values, which may be secrets.
impl std::fmt::Debug for RulesOfKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("RulesOfKey").finish_non_exhaustive()
    }
}

impl Siblings {
    /// Indexes `members`, which are in file order and distinct.
    pub fn new<'a>(
        members: &[usize],
        selector: impl Fn(usize) -> &'a Selector,
        compiler: &mut PatternCompiler,
    ) -> Self {
        let mut by_key = HashMap::<&str, Vec<usize>>::default();
        for &index in members.iter() {
            by_key.entry(&selector(index).key).or_default().push(index);
        }
        let indexed = by_key.into_iter().map(|(key, members)| {
            (key.as_bytes().into(), RulesOfKey::new(&members, &selector, compiler))
        });
        Self(indexed.collect())
    }

    /// The exact value, else the first pattern that matches, else the bare key.
    pub fn find(&self, entry: &Entry) -> Option<usize> {
        let rules = self.0.get(&*entry.key)?;
        let by_pattern =
            || Some(rules.pattern_rules[rules.patterns.as_ref()?.first(&entry.value)?]);
        rules.exact.get(&*entry.value).copied().or_else(by_pattern).or(rules.any_value)
    }
}
