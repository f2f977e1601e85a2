//! Which values are secrets, under the rules' `secret` fields and the names of keys.
//!
//! `secret: true` covers its key throughout the domain, so that a value stays hidden when it takes
//! a neighbouring rule or none. `secret: false` covers only the entries that its rule takes.

use super::selector::path_segment;
use super::{Domain, MatchBudget, RuleSet};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::{Entry, text};

/// Masking may run for each of a request's descriptors. A value that takes more stays masked.
const MAX_STEPS: usize = 1_000;

impl RuleSet {
    /// The entries with a short hash in place of each secret, whether or not they match a rule.
    pub fn mask(&self, domain: &[u8], entries: &[Entry]) -> Pairs {
        let shown = |(entry, is_secret): (&Entry, bool)| match is_secret {
            true => Entry { key: entry.key.clone(), value: text::mask(&entry.value).into() },
            false => entry.clone(),
        };
        Pairs(entries.iter().zip(self.secrecy(domain, entries)).map(shown).collect())
    }

    /// Whether a value looks copied from the result of [`Self::mask`].
    pub fn holds_a_mask(&self, domain: &[u8], entries: &[Entry]) -> bool {
        let mut judged = entries.iter().zip(self.secrecy(domain, entries));
        judged.any(|(entry, is_secret)| is_secret && text::is_a_mask(&entry.value))
    }

    /// For each entry, whether it is a secret.
    fn secrecy(&self, domain: &[u8], entries: &[Entry]) -> Vec<bool> {
        let domain = self.domain(domain);
        let by_key = |entry: &Entry| {
            text::hides(&entry.key, &entry.value, is_secret_key(domain, &entry.key))
        };
        let mut secrecy: Vec<_> = entries.iter().map(by_key).collect();
        if let Some(domain) = domain.filter(|it| it.reveals_values && secrecy.contains(&true)) {
            let mut slots = secrecy.iter_mut();
            self.descend(domain, entries, &mut MatchBudget::of(MAX_STEPS), |rule| {
                if let Some(is_secret) = slots.next() {
                    *is_secret &= rule.selector.secret != Some(false);
                }
            });
        }
        secrecy
    }

    /// Applies each `secret: true` to the other rules with its key, and masks their paths.
    pub(super) fn spread_secrets(&mut self) {
        if self.domains.iter().all(|domain| domain.secret_keys.is_empty()) {
            return;
        }
        for index in 0..self.rules.len() {
            let rule = &mut self.rules[index];
            let domain = &self.domains[self.domain_indexes[rule.domain.as_bytes()]];
            let selector = &mut rule.selector;
            if domain.secret_keys.contains(selector.key.as_bytes()) {
                selector.secret.get_or_insert(true);
            }
            let own = path_segment(&selector.key, selector.text.as_bytes(), selector.secret);
            self.rules[index].path = match rule.parent {
                Some(parent) => format!("{}.{own}", self.rules[parent].path).into(),
                None => own.into(),
            };
        }
    }
}

fn is_secret_key(domain: Option<&Domain>, key: &[u8]) -> bool {
    domain.is_some_and(|domain| domain.secret_keys.contains(key)) || text::names_a_secret(key)
}
