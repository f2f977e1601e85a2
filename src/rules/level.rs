//! The rules directly under one domain or rule, indexed for lookup.

use std::sync::Arc;

use foldhash::HashMap;

use super::patterns::{Pattern, PatternCompiler, Patterns};
use super::selector::{MatchKind, Selector};
use crate::descriptor::Entry;

/// Rules are named by their index in the rule set.
#[derive(Debug, Default)]
pub struct Level(HashMap<Box<[u8]>, RulesOfKey>);

#[derive(Default)]
struct RulesOfKey {
    /// Wildcards are here too, since a value may hold a literal `*`.
    exact: HashMap<Arc<[u8]>, usize>,
    patterns: Option<Arc<Patterns>>,
    /// The rule of each pattern, in file order.
    pattern_rules: Vec<usize>,
    any_value: Option<usize>,
}

/// Leaves out the values, which may be secrets.
impl std::fmt::Debug for RulesOfKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("RulesOfKey").finish_non_exhaustive()
    }
}

impl Level {
    /// Indexes `members`, which are in file order and distinct.
    pub fn new<'a>(
        members: &[usize],
        selector: impl Fn(usize) -> &'a Selector,
        compiler: &mut PatternCompiler,
    ) -> Self {
        let mut keys = HashMap::<Box<[u8]>, RulesOfKey>::default();
        for &index in members {
            let Selector { key, kind, text, .. } = selector(index);
            let rules = keys.entry(key.as_bytes().into()).or_default();
            if matches!(kind, MatchKind::Exact | MatchKind::Wildcard) {
                rules.exact.insert(text.clone().into(), index);
            }
            match kind {
                MatchKind::Exact => {}
                MatchKind::AnyValue => rules.any_value = Some(index),
                _ => rules.pattern_rules.push(index),
            }
        }
        for rules in keys.values_mut().filter(|rules| !rules.pattern_rules.is_empty()) {
            let selectors = rules.pattern_rules.iter().map(|index| selector(*index));
            let list = selectors.map(|of| Pattern { kind: of.kind, text: of.text.clone() });
            rules.patterns = Some(compiler.index(list.collect()));
        }
        Self(keys)
    }

    /// The exact value, else the first pattern that matches, else the bare key.
    pub fn find(&self, entry: &Entry) -> Option<usize> {
        let rules = self.0.get(&*entry.key)?;
        let by_pattern =
            || Some(rules.pattern_rules[rules.patterns.as_ref()?.first(&entry.value)?]);
        rules.exact.get(&*entry.value).copied().or_else(by_pattern).or(rules.any_value)
    }
}
