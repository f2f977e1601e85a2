//! A copy of a descriptor's entries. A slice of the request would keep its whole buffer alive.

use bytes::Bytes;

use crate::descriptor::Entry;
use crate::descriptor::pairs::Pairs;
use crate::rules::RuleSet;

/// Of the keys and values in the start of a long descriptor.
const MAX_START_BYTES: usize = 2_048;
const MAX_START_ENTRIES: usize = 32;

#[derive(Clone, Debug)]
pub struct Kept {
    pub entries: Vec<Entry>,
    /// Whether `entries` is only the start. Its secrets are then masked already, because the start
    /// of a secret has another mask.
    pub is_cut: bool,
}

impl Kept {
    pub(super) fn new(rules: &RuleSet, domain: &[u8], entries: &[Entry], max_bytes: usize) -> Self {
        let is_cut = size_of_entries(entries) > max_bytes;
        let entries = match is_cut {
            true => start_of(&rules.mask(domain, entries).0).0,
            false => entries.iter().map(|entry| Entry::new(&entry.key, &entry.value)).collect(),
        };
        Self { entries, is_cut }
    }

    /// The most memory that [`new`](Self::new) takes for these entries.
    pub(super) fn size(entries: &[Entry], max_bytes: usize) -> usize {
        let start = MAX_START_BYTES + MAX_START_ENTRIES * size_of::<Entry>();
        Some(size_of_entries(entries)).filter(|&size| size <= max_bytes).unwrap_or(start)
    }

    pub fn masked(&self, rules: &RuleSet, domain: &[u8]) -> Pairs {
        match self.is_cut {
            true => rules.mask_once(domain, &self.entries),
            false => rules.mask(domain, &self.entries),
        }
    }
}

fn size_of_entries(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| size_of::<Entry>() + entry.key.len() + entry.value.len()).sum()
}

/// As much of a descriptor as a list shows.
pub(crate) fn start_of(entries: &[Entry]) -> Pairs {
    let mut budget = MAX_START_BYTES;
    let mut start = |bytes: &[u8]| {
        let kept = bytes.len().min(budget);
        budget -= kept;
        Bytes::copy_from_slice(&bytes[..kept])
    };
    let copies = (entries.iter().take(MAX_START_ENTRIES))
        .map(|entry| Entry { key: start(&entry.key), value: start(&entry.value) });
    Pairs(copies.collect())
}
