//! Chooses the buckets that a full table drops, and counts them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::slot::{Slot, Worth};
use super::summary::{UNKNOWN_LIMIT, extra_tag, reports_tag};
use crate::algorithm::Micros;
use crate::descriptor::BucketId;
use crate::telemetry::{Counter, Exposition};

/// Buckets of unknown limits may belong to many, so together they get the room of this many. If
/// they were never dropped, a table full of them would have no room to limit anyone new.
const UNKNOWN_SHARES: usize = 16;

/// Buckets dropped from a full table.
#[derive(Debug, Default)]
pub struct Evictions {
    pub exhausted: Counter,
    pub other: Counter,
    /// Those of either kind that had refused a call, or had more than one unit in use.
    pub used: Counter,
    used_by_tag: Mutex<HashMap<u16, u64>>,
}

impl Evictions {
    pub(super) fn count(&self, slot: &Slot, now: Micros) {
        if slot.is_exhausted(now) { &self.exhausted } else { &self.other }.add(1);
        if slot.is_used(now) {
            self.used.add(1);
            *self.used_by_tag.lock().entry(slot.summary().limit_tag).or_default() += 1;
        }
    }

    /// The part of [`used`](Self::used) that one limit lost, with its open reports, leases and offences.
    pub(crate) fn used_under(&self, limit_tag: u16) -> u64 {
        let by_tag = self.used_by_tag.lock();
        let tags = [limit_tag, reports_tag(limit_tag), extra_tag(limit_tag)];
        tags.iter().filter_map(|tag| by_tag.get(tag)).sum()
    }

    pub(super) fn write_metrics(&self, page: &mut Exposition) {
        page.counter("tollbar_evictions_total", "Buckets dropped from a full table.")
            .by("bucket", [("exhausted", self.exhausted.get()), ("other", self.other.get())]);
        let help = "Evicted buckets that had refused a call or had more than one unit in use.";
        page.counter("tollbar_used_evictions_total", help).value(self.used.get());
    }
}

/// One limit's buckets in a shard.
#[derive(Default)]
struct Holding {
    buckets: usize,
    /// Those that may go, each with its index.
    candidates: Vec<Reverse<(Worth, usize)>>,
}

/// The indices of `entries` in the order in which they go: each is the bucket of least worth under
/// the limit that then holds the most. So a flood pays for its own room.
pub(crate) fn victims(
    entries: &[(BucketId, Slot)],
    spared: &[BucketId],
    worth: impl Fn(&Slot) -> Worth,
) -> impl Iterator<Item = usize> {
    let mut holdings = HashMap::<u16, Holding>::default();
    for (at, (bucket, slot)) in entries.iter().enumerate() {
        let holding = holdings.entry(slot.summary().limit_tag).or_default();
        holding.buckets += 1;
        if !spared.contains(bucket) {
            holding.candidates.push(Reverse((worth(slot), at)));
        }
    }
    // Each limit's next victim waits in `next`, behind those of limits that hold more.
    let (mut next, mut rest) = (BinaryHeap::new(), Vec::new());
    for (tag, Holding { buckets, candidates }) in holdings {
        let weight = if tag == UNKNOWN_LIMIT { 1 } else { UNKNOWN_SHARES };
        let mut candidates = BinaryHeap::from(candidates);
        next.extend(candidates.pop().map(|victim| (buckets * weight, victim, rest.len())));
        rest.push((weight, candidates));
    }
    std::iter::from_fn(move || {
        let (held, Reverse((_, at)), limit) = next.pop()?;
        let (weight, candidates) = &mut rest[limit];
        next.extend(candidates.pop().map(|victim| (held - *weight, victim, limit)));
        Some(at)
    })
}
