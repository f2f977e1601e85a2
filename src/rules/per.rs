//! `per`: the entries that a limit is counted by, where those are not all of the descriptor's.

use smallvec::SmallVec;

use super::problems::{Problems, suggestion};
use super::selector::Selector;
use super::spec::Placed;
use super::{Rule, RuleLimit, RuleSet};
use crate::descriptor::{DescriptorId, Entry, IdBuilder, NameTag, Part, text};

#[derive(Debug)]
pub struct Per {
    /// Sorted. A key that several of the rule's levels have is here once for each.
    pub(super) keys: Box<[Box<str>]>,
    /// The level of each key, from 0 at the top.
    pub(super) depths: Box<[u8]>,
    /// Of the limit's name, or of its rule if it has none.
    pub(super) tag: NameTag,
    /// The one client of `per: []`.
    rule: DescriptorId,
}

impl Per {
    /// Sorted, and empty for one bucket for the whole rule.
    pub fn keys(&self) -> &[Box<str>] {
        &self.keys
    }

    pub(super) fn in_words(&self) -> String {
        let keys: Vec<_> = self.keys.iter().map(|key| text::escaped(key.as_bytes())).collect();
        match keys.is_empty() {
            true => "counted for the whole rule".to_owned(),
            false => format!("counted per {}", keys.join(" and ")),
        }
    }

    /// `entry_of` gives the entry for each of [`Self::keys`], by its position there.
    pub(super) fn client<'a>(
        &self,
        rules: &RuleSet,
        rule: &Rule,
        entry_of: impl Fn(usize) -> &'a Entry,
    ) -> DescriptorId {
        if self.depths.is_empty() {
            return self.rule;
        }
        let levels: SmallVec<[_; 8]> = rules.selectors(rule).collect();
        let mut id = IdBuilder::new(rule.domain.as_bytes());
        for (position, depth) in self.depths.iter().enumerate() {
            // Addresses are always read as for `rate`, or they could differ from plan to plan.
            levels[usize::from(*depth)].identify(entry_of(position), true, &mut id);
        }
        id.finish()
    }
}

impl RuleSet {
    /// Whom a limit with `per` counts, given that `entries` matched its `rule`. Other entries and
    /// the order of the keys have no part in it, so it is the same under every rule.
    #[inline]
    pub fn client_of(
        &self,
        rule: &Rule,
        limit: &RuleLimit,
        entries: &[Entry],
    ) -> Option<DescriptorId> {
        let per = limit.per.as_deref()?;
        Some(per.client(self, rule, |position| &entries[usize::from(per.depths[position])]))
    }
}

/// The levels from the top down to one rule, among which its limits' `per` chooses.
pub(super) struct Lineage<'a> {
    keys: Vec<&'a str>,
    rule: DescriptorId,
}

impl<'a> Lineage<'a> {
    pub(super) fn new(domain: &str, levels: impl Iterator<Item = &'a Selector>) -> Self {
        let (mut keys, mut id) = (Vec::new(), IdBuilder::new(domain.as_bytes()));
        for level in levels {
            keys.push(&*level.key);
            id.push(level.key.as_bytes(), Part::Rule, &level.pattern());
        }
        Self { keys, rule: id.finish() }
    }

    pub(super) fn per(
        &self,
        written: &[Placed<&str>],
        name: Option<&str>,
        problems: &mut Problems,
    ) -> Per {
        for (at, key) in written.iter().enumerate() {
            if written[..at].iter().any(|earlier| earlier.value == key.value) {
                problems.error(key.place, "`per` names this key twice");
            // A level without a key is reported already, and may be the one that is meant.
            } else if !self.keys.contains(&key.value) && !self.keys.contains(&"") {
                let advice = text::escaped(suggestion(key.value, &self.keys).as_bytes());
                let message = format!("`per` takes keys of this rule and those above it: {advice}");
                problems.error(key.place, message);
            }
        }
        let is_named = |key: &str| written.iter().any(|named| named.value == key);
        let mut chosen: Vec<_> =
            self.keys.iter().copied().zip(0..).filter(|(key, _)| is_named(key)).collect();
        chosen.sort_unstable();
        Per {
            keys: chosen.iter().map(|(key, _)| Box::from(*key)).collect(),
            depths: chosen.iter().map(|(_, depth)| *depth).collect(),
            tag: NameTag::of(name.map_or(&self.rule.0[..], str::as_bytes)),
            rule: self.rule,
        }
    }
}
