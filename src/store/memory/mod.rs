//! The table of buckets in this process.

mod eviction;
mod reclaim;
mod shards;
mod slot;
pub mod state_file;
mod summary;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::charges::{Charges, States};
use crate::algorithm::{Now, Settlement, State, settle};
use crate::descriptor::BucketId;
use crate::telemetry::Exposition;
pub(crate) use eviction::Evictions;
use shards::{Few, Shards};
use slot::Slot;
pub(crate) use summary::Summary;
use summary::summarize;

pub struct Table {
    slots: Shards<Slot>,
    max_keys: usize,
    /// Counts new keys; the age of a bucket is how many came after its last use.
    arrivals: AtomicU32,
    pub evictions: Evictions,
}

impl Table {
    pub fn new(max_keys: usize) -> Self {
        let (slots, evictions) = (Shards::new(max_keys), Evictions::default());
        Self { slots, max_keys, arrivals: 0.into(), evictions }
    }

    pub fn keys(&self) -> usize {
        self.slots.keys()
    }

    pub fn max_keys(&self) -> usize {
        self.max_keys
    }

    pub fn shards(&self) -> usize {
        self.slots.count()
    }

    /// The first of two steps that bring a key into the CPU's cache while other work goes on.
    #[inline]
    pub(crate) fn prefetch_shard(&self, key: &BucketId) {
        self.slots.prefetch_shard(key);
    }

    #[inline]
    pub(crate) fn prefetch(&self, key: &BucketId) {
        self.slots.prefetch(key);
    }

    /// Settles a request atomically.
    #[inline]
    pub(crate) fn settle(&self, charges: &Charges, now: Now) -> Settlement {
        self.update(&charges.keys, now, |states, summaries| {
            let settlement = settle(&charges.list, states, now);
            summarize(charges, &settlement, states, summaries, now);
            settlement
        })
    }

    /// Takes over the states that `settlement` left in another store, whose clock read `then`.
    pub fn copy(
        &self,
        charges: &Charges,
        settlement: &Settlement,
        (left, then): (&States, Now),
        now: Now,
    ) {
        self.update(&charges.keys, now, |states, summaries| {
            for (state, left) in states.iter_mut().zip(left) {
                *state = left.map(|left| left.moved(then.steady, now.steady));
            }
            summarize(charges, settlement, states, summaries, now);
        });
    }

    pub fn read(&self, keys: &[BucketId]) -> States {
        keys.iter().map(|key| self.slots.read(key, Slot::state)).collect()
    }

    /// Replaces a key's state; `None` makes it fresh.
    pub fn write(&self, key: BucketId, stored: Option<(State, Summary)>, now: Now) {
        self.update(&[key], now, |states, summaries| (states[0], summaries[0]) = stored.unzip());
    }

    /// Lets `change` edit the keys' states as one step.
    #[inline]
    fn update<Changed>(
        &self,
        keys: &[BucketId],
        now: Now,
        change: impl FnOnce(&mut [Option<State>], &mut [Option<Summary>]) -> Changed,
    ) -> Changed {
        let mut changed = None;
        let grown = self.slots.update(
            keys,
            &mut (Few::with_capacity(keys.len()), Few::with_capacity(keys.len())),
            |(states, summaries), slots| {
                for slot in slots {
                    states.push(slot.map(Slot::state));
                    summaries.push(slot.map(Slot::summary));
                }
                changed = Some(change(states, summaries));
            },
            |(states, summaries), at, is_stored| {
                let (state, summary): (&State, Summary) = states[at].as_ref().zip(summaries[at])?;
                // A stored key is left to the sweeper even if it is fresh under this call's limit.
                let touched = match is_stored {
                    true => self.arrivals.load(Relaxed),
                    false if summary.fresh_at <= now.steady => return None,
                    false => self.arrivals.fetch_add(1, Relaxed).wrapping_add(1),
                };
                Some(Slot::new(state, summary, touched))
            },
        );
        for shard in grown {
            self.evict(shard, keys, now.steady);
        }
        changed.expect("the keys were read")
    }

    pub(crate) fn write_metrics(&self, page: &mut Exposition) {
        page.gauge("tollbar_keys", "Buckets in the table.").value(self.keys());
        page.gauge("tollbar_max_keys", "The table's cap.").value(self.max_keys);
        self.evictions.write_metrics(page);
    }
}
