//! The rules directly under one domain or rule, indexed for lookup.

use std::sync::Arc;

use foldhash::HashMap;
use ipnet::IpNet;

use super::address::{REMOTE_ADDRESS, parse_client, parse_network};
use super::budget::{MatchBudget, digest_of_keys};
use super::patterns::{OutOfWork, Pattern, PatternCompiler, Patterns};
use super::{MatchKind, Rule};
use crate::descriptor::Entry;

/// A longer key is not read as a key joined to a value, since each `_` costs a copy.
const MAX_JOINED_KEY: usize = 256;

/// Rules are named by their index in the rule set.
#[derive(Debug, Default)]
pub(super) struct Siblings(HashMap<Box<[u8]>, RulesOfKey>);

#[derive(Default)]
struct RulesOfKey {
    /// Wildcards are here too, since a value may hold a literal `*`.
    exact: HashMap<Arc<[u8]>, usize>,
    /// Exact values that also take their address in another spelling, or with a port.
    addresses: HashMap<IpNet, usize>,
    patterns: Option<Box<PatternRules>>,
    any_value: Option<usize>,
    /// One of these rules, or one nested in them, has a limit with `rate`.
    uses_rate: bool,
}

struct PatternRules {
    index: Arc<Patterns>,
    /// The rule of each pattern, in file order.
    rules: Vec<usize>,
    /// By the digest of a descriptor's remaining keys, the first rule that could refuse it,
    /// at or under these patterns or the bare key.
    at_stake: HashMap<u64, usize>,
}

/// The budget ran out while this rule was still possible.
pub(super) struct TooCostly(pub usize);

impl RulesOfKey {
    fn new(members: &[&Rule], compiler: &mut PatternCompiler) -> Self {
        let uses_rate = members.iter().any(|rule| rule.spellings.rate);
        let reads_addresses = &*members[0].selector.key == REMOTE_ADDRESS
            && (uses_rate || members.iter().any(|rule| rule.selector.reads_addresses()));
        let mut indexed = Self { uses_rate, ..Self::default() };
        let (mut patterns, mut rules) = (Vec::new(), Vec::new());
        for rule in members {
            let (kind, text) = (rule.selector.kind, &rule.selector.text);
            if matches!(kind, MatchKind::Exact | MatchKind::Wildcard) {
                indexed.exact.insert(text.clone().into(), rule.index);
            }
            match kind {
                MatchKind::Exact if reads_addresses && !rule.spellings.compat => {
                    let address = parse_network(text.as_bytes());
                    indexed.addresses.extend(address.map(|address| (address, rule.index)));
                }
                MatchKind::Exact => {}
                MatchKind::AnyValue => indexed.any_value = Some(rule.index),
                _ => {
                    rules.push(rule.index);
                    patterns.push(Pattern { kind, text: text.clone() });
                }
            }
        }
        indexed.patterns = (!patterns.is_empty()).then(|| {
            let index = compiler.index(patterns);
            Box::new(PatternRules { index, rules, at_stake: HashMap::default() })
        });
        indexed
    }

    fn by_address(&self, value: &[u8]) -> Option<&usize> {
        if self.addresses.is_empty() || !value.contains(&b':') {
            return None;
        }
        self.addresses.get(&parse_client(value)?)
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
    pub(super) fn new<'a>(
        members: impl Iterator<Item = &'a Rule> + Clone,
        compiler: &mut PatternCompiler,
    ) -> Self {
        // In a fixed order, since the budgets of the compiler may run out on the way.
        let mut by_key = std::collections::BTreeMap::<&str, Vec<&Rule>>::new();
        for rule in members.clone() {
            by_key.entry(&rule.selector.key).or_default().push(rule);
        }
        let indexed = (by_key.into_iter())
            .map(|(key, members)| (key.as_bytes().into(), RulesOfKey::new(&members, compiler)));
        let mut siblings = Self(indexed.collect());
        members.for_each(|rule| siblings.add_joined(rule));
        siblings
    }

    /// envoyproxy/ratelimit looks an entry up as `key_value`, so a bare `generic_key_foo` takes
    /// `generic_key=foo`. Rules with `rate` have no part in that.
    fn add_joined(&mut self, rule: &Rule) {
        let joined = &rule.selector.key;
        let is_bare = rule.selector.kind == MatchKind::AnyValue;
        if !is_bare || rule.spellings.rate || joined.len() > MAX_JOINED_KEY {
            return;
        }
        for (at, _) in joined.match_indices('_') {
            let (key, value) = (&joined.as_bytes()[..at], &joined.as_bytes()[at + 1..]);
            let rules = self.0.entry(key.into()).or_default();
            if !rules.uses_rate {
                rules.exact.entry(value.into()).or_insert(rule.index);
            }
        }
    }

    /// Notes that `enforced` is `member`, or is reached from it by the keys of this digest.
    pub(crate) fn note_stake(&mut self, member: &Rule, digest: u64, enforced: usize) {
        if member.selector.kind != MatchKind::Exact
            && let Some(rules) = self.0.get_mut(member.selector.key.as_bytes())
            && let Some(patterns) = &mut rules.patterns
        {
            patterns.at_stake.entry(digest).or_insert(enforced);
        }
    }

    /// Each rule whose pattern is never the first to match, with the rule that hides it.
    pub(super) fn hidden(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.values().filter_map(|rules| rules.patterns.as_deref()).flat_map(|patterns| {
            let hidden = patterns.index.hidden.iter();
            hidden.map(|hidden| (patterns.rules[hidden.pattern], patterns.rules[hidden.by]))
        })
    }

    /// The exact value, else the first pattern that matches, else the bare key.
    /// `rest` are the entries that follow this one.
    #[inline]
    pub(super) fn find(
        &self,
        entry: &Entry,
        rest: &[Entry],
        budget: &mut MatchBudget,
    ) -> Result<Option<usize>, TooCostly> {
        let Some(rules) = self.0.get(&*entry.key) else { return Ok(None) };
        let value = &*entry.value;
        if let Some(exact) = rules.exact.get(value).or_else(|| rules.by_address(value)) {
            return Ok(Some(*exact));
        }
        let Some(patterns) = &rules.patterns else { return Ok(rules.any_value) };
        let keys = digest_of_keys(rest.iter().rev().map(|entry| &*entry.key));
        let at_stake = patterns.at_stake.get(&keys);
        let work = if at_stake.is_some() { &mut budget.enforcing } else { &mut budget.optional };
        match patterns.index.first(value, work) {
            Ok(first) => Ok(first.map(|first| patterns.rules[first]).or(rules.any_value)),
            Err(OutOfWork) => {
                // A step that could not be paid for may have been taken already.
                work.0 = 0;
                at_stake.map_or(Ok(None), |rule| Err(TooCostly(*rule)))
            }
        }
    }
}
