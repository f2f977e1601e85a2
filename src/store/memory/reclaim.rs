//! Gives room back, a shard at a time: fresh buckets by sweeping, the least used by eviction.

use std::sync::atomic::Ordering::Relaxed;

use super::{Slot, Summary, Table};
use crate::algorithm::{Micros, State};
use crate::descriptor::BucketId;

/// Eviction reads a whole shard, so it drops one bucket in this many to spread that cost.
const EVICTED_ONE_IN: usize = 32;

impl Table {
    /// Drops one shard's fresh buckets.
    pub fn sweep(&self, shard: usize, now: Micros) {
        self.rebuild(shard, now, |_| {});
    }

    /// Sweeps one shard and shows `visit` what is left.
    pub fn export(
        &self,
        shard: usize,
        now: Micros,
        mut visit: impl FnMut(BucketId, &State, Summary),
    ) {
        self.rebuild(shard, now, |entries| {
            for (bucket, slot) in entries {
                visit(*bucket, &slot.state(), slot.summary());
            }
        });
    }

    /// Brings the table back to its cap, sparing the buckets of the call that overfilled it.
    pub(super) fn evict(&self, shard: usize, spared: &[BucketId], now: Micros) {
        if self.keys() <= self.max_keys {
            return;
        }
        let arrivals = self.arrivals.load(Relaxed);
        self.rebuild(shard, now, |entries| {
            let excess = self.keys().saturating_sub(self.max_keys);
            let batch = entries.len() / EVICTED_ONE_IN;
            // Sweeping may have made room, but too little of it would bring the next call back here.
            if self.keys() + batch <= self.max_keys {
                return;
            }
            let mut ranked: Vec<_> = (entries.iter().enumerate())
                .filter(|(_, (bucket, _))| !spared.contains(bucket))
                .map(|(at, (_, slot))| (slot.worth(now, arrivals), at))
                .collect();
            let victims = batch.max(excess);
            if victims < ranked.len() {
                ranked.select_nth_unstable(victims);
                ranked.truncate(victims);
            }
            ranked.sort_unstable_by_key(|&(_, at)| std::cmp::Reverse(at));
            for &(_, at) in &ranked {
                let exhausted = entries.swap_remove(at).1.is_exhausted(now);
                let counter =
                    if exhausted { &self.evictions.exhausted } else { &self.evictions.other };
                counter.add(1);
            }
        });
    }

    fn rebuild(&self, shard: usize, now: Micros, edit: impl FnOnce(&mut Vec<(BucketId, Slot)>)) {
        self.slots.rebuild(shard, |slot| slot.summary().fresh_at > now, edit);
    }
}
