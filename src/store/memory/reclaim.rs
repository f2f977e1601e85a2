//! Gives room back, a shard at a time: fresh buckets by sweeping, others by eviction.

use std::sync::atomic::Ordering::Relaxed;

use super::eviction::victims;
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
            let worth = |slot: &Slot| slot.worth(now, arrivals);
            let mut victims: Vec<_> =
                victims(entries, spared, worth).take(batch.max(excess)).collect();
            victims.sort_unstable();
            for at in victims.into_iter().rev() {
                self.evictions.count(&entries.swap_remove(at).1, now);
            }
        });
    }

    fn rebuild(&self, shard: usize, now: Micros, edit: impl FnOnce(&mut Vec<(BucketId, Slot)>)) {
        self.slots.rebuild(shard, |slot| slot.summary().fresh_at > now, edit);
    }
}
