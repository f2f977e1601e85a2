//! How a client is named to people.

use super::address::IpPrefix;
use super::rule::Spellings;
use super::selector::Selector;
use super::{MatchKind, Rule, RuleSet};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::{Entry, text};

impl RuleSet {
    /// The entries with a subnet or a pattern in place of each value that shares its buckets, given
    /// that they matched `rule`. `None` if no value does.
    pub fn shared_as(&self, rule: &Rule, entries: &[Entry]) -> Option<Vec<Entry>> {
        if !rule.groups_values {
            return None;
        }
        let (uses_rate, mut shared) = (Spellings::of(rule.limits()).rate, None);
        for (at, (selector, entry)) in self.selectors(rule).zip(entries).enumerate() {
            if let Some(group) = group_of(selector, &entry.value, uses_rate) {
                shared.get_or_insert_with(|| entries.to_vec())[at].value = group.into();
            }
        }
        shared
    }

    /// Like [`mask`](Self::mask), for entries that may hold masks already. The mask of a mask would
    /// look like another client's.
    pub(crate) fn mask_once(&self, domain: &[u8], entries: &[Entry]) -> Pairs {
        let mut shown = self.mask(domain, entries);
        for (shown, given) in shown.0.iter_mut().zip(entries) {
            if text::is_a_mask(&given.value) {
                shown.clone_from(given);
            }
        }
        shown
    }
}

fn group_of(selector: &Selector, value: &[u8], uses_rate: bool) -> Option<String> {
    if selector.shared {
        return Some(selector.text.to_string());
    }
    let is_client = selector.kind == MatchKind::AnyValue && selector.groups_values(uses_rate);
    let subnet = selector.ip_prefix.or(is_client.then_some(IpPrefix::CLIENT))?.subnet_of(value)?;
    (subnet.prefix_len() < subnet.max_prefix_len()).then(|| subnet.to_string())
}
