//! The shapes of descriptors that reached no rule. A shape is a domain and a list of keys.

use std::hash::{BuildHasher, Hash, Hasher};

use super::frequent::{Frequent, Seen};
use super::kept::Kept;
use crate::algorithm::Micros;
use crate::descriptor::Entry;
use crate::rules::RuleSet;

const MAX_DOMAIN_BYTES: usize = 1_024;
const MAX_WHOLE_BYTES: usize = 4 << 10;

/// Its key is a hash of the shape.
pub(crate) type UnmatchedShape = Seen<u64, Example>;

#[derive(Clone, Debug)]
pub struct Example {
    pub domain: Box<[u8]>,
    pub descriptor: Kept,
    /// How many times rules had been loaded when it came.
    pub loads: u64,
}

#[derive(Default)]
pub struct Unmatched {
    shapes: Frequent<u64, Example>,
    hasher: foldhash::quality::RandomState,
}

impl Unmatched {
    pub(in crate::limiter) fn record(
        &self,
        (domain, entries): (&[u8], &[Entry]),
        (rules, loads): (&RuleSet, u64),
        now: Micros,
    ) {
        let mut shape = self.hasher.build_hasher();
        domain.hash(&mut shape);
        entries.iter().for_each(|entry| entry.key.hash(&mut shape));
        let shape = shape.finish();
        // All traffic may have one shape. Missing a count is better than making workers queue.
        let Some(mut group) = self.shapes.group_of(shape).try_lock() else { return };
        let example = || Example {
            domain: domain[..domain.len().min(MAX_DOMAIN_BYTES)].into(),
            descriptor: Kept::new(rules, domain, entries, MAX_WHOLE_BYTES),
            loads,
        };
        match group.count(shape, now) {
            // New rules may take the old example, and still leave out others of its shape.
            Some(old) if old.loads != loads => *old = example(),
            Some(_) => {}
            None => group.offer(shape, MAX_DOMAIN_BYTES + MAX_WHOLE_BYTES, now, example),
        }
    }

    /// The most frequent first.
    pub fn all(&self, now: Micros) -> Vec<UnmatchedShape> {
        self.shapes.all(now)
    }
}
