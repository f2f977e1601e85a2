//! The sharded table of buckets in this process.

mod reclaim;
mod slot;
pub mod state_file;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use dashmap::{DashMap, SharedValue};
use smallvec::SmallVec;

use super::{Order, States};
use crate::algorithm::{Now, Settlement, State, USUAL_CHARGES, settle};
use crate::descriptor::BucketId;
use slot::Slot;
pub use slot::Summary;

/// Growing, sweeping or evicting locks one shard, which at this size takes well under a millisecond.
const KEYS_PER_SHARD: usize = 4096;
const MAX_SHARDS: usize = 1 << 16;

pub struct Table {
    /// Bucket ids are public hashes, so a secret seed keeps clients from crowding one shard.
    slots: DashMap<BucketId, Slot, foldhash::quality::RandomState>,
    /// DashMap needs two, but a small table uses one so that eviction sees every bucket.
    shards: usize,
    max_keys: usize,
    keys: AtomicUsize,
    /// Counts new keys; the age of a bucket is how many came after its last use.
    arrivals: AtomicU32,
    evicted_exhausted: AtomicU64,
    evicted_other: AtomicU64,
}

/// Buckets dropped from a full table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evictions {
    pub exhausted: u64,
    pub other: u64,
}

impl Table {
    pub fn new(max_keys: usize) -> Self {
        let shards = (max_keys / KEYS_PER_SHARD).clamp(1, MAX_SHARDS);
        let shards = 1 << shards.ilog2();
        Self {
            slots: DashMap::with_hasher_and_shard_amount(Default::default(), shards.max(2)),
            shards,
            max_keys,
            keys: 0.into(),
            arrivals: 0.into(),
            evicted_exhausted: 0.into(),
            evicted_other: 0.into(),
        }
    }

    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    pub fn max_keys(&self) -> usize {
        self.max_keys
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    pub fn evictions(&self) -> Evictions {
        Evictions {
            exhausted: self.evicted_exhausted.load(Relaxed),
            other: self.evicted_other.load(Relaxed),
        }
    }

    fn hash(&self, bucket: &BucketId) -> u64 {
        self.slots.hasher().hash_one(bucket)
    }

    /// The last shard gets twice the keys of the first, so that the shards double in size one after
    /// another. Equal shards would all be half empty at once, and could not reuse what the others free.
    fn shard_of(&self, hash: u64) -> usize {
        // The shard's own table uses the lowest and the highest bits.
        const ONE: u64 = 1 << 22;
        let even = (hash >> 32) % ONE;
        let skewed = even * (4 * ONE - even) / (3 * ONE);
        (skewed * self.shards as u64 / ONE) as usize
    }

    /// Starts to bring a bucket's shard into the CPU's cache, for [`prefetch`](Self::prefetch).
    #[inline]
    pub fn prefetch_shard(&self, bucket: &BucketId) {
        prefetch_line(&self.slots.shards()[self.shard_of(self.hash(bucket))]);
    }

    /// Starts to bring the bucket itself there, so that other work can fill the wait.
    #[inline]
    pub fn prefetch(&self, bucket: &BucketId) {
        let hash = self.hash(bucket);
        let Some(shard) = self.slots.shards()[self.shard_of(hash)].try_read() else { return };
        // The table offers the likeliest entry without having read it.
        shard.find(hash, |entry| {
            let start = std::ptr::from_ref(entry).cast::<u8>();
            prefetch_line(start);
            prefetch_line(start.wrapping_add(size_of_val(entry) - 1));
            true
        });
    }

    /// Settles an order atomically.
    #[inline]
    pub fn settle(&self, order: &Order, now: Now) -> Settlement {
        self.update(&order.buckets, now, |states, summaries| {
            let settlement = settle(&order.charges, states, now);
            for (charge, outcome) in order.charges.iter().zip(&settlement.outcomes) {
                let (state, summary) = (&states[charge.first], &mut summaries[charge.first]);
                if let Some(state) = state {
                    // A limit that took nothing may lengthen a bucket's life but not shorten it.
                    let kept_until =
                        summary.filter(|_| !outcome.applied).map_or(0, |old| old.fresh_at);
                    let fresh_at = (now.steady + outcome.fresh_in).max(kept_until);
                    *summary = Some(Summary::new(state, &charge.limit, fresh_at));
                }
            }
            settlement
        })
    }

    /// The stored states of `buckets`.
    pub fn read(&self, buckets: &[BucketId]) -> States {
        let state_of = |bucket: &BucketId| {
            let hash = self.hash(bucket);
            let shard = self.slots.shards()[self.shard_of(hash)].read();
            shard.get(hash, |(id, _)| id == bucket).map(|(_, slot)| slot.get().state())
        };
        buckets.iter().map(state_of).collect()
    }

    /// Replaces a bucket's state; `None` makes it fresh.
    pub fn write(&self, bucket: BucketId, stored: Option<(State, Summary)>, now: Now) {
        self.update(&[bucket], now, |states, summaries| (states[0], summaries[0]) = stored.unzip());
    }

    /// Lets `change` edit the buckets under their shards' locks. A bucket named twice keeps what
    /// `change` leaves at its first index.
    #[inline]
    fn update<Result>(
        &self,
        buckets: &[BucketId],
        now: Now,
        change: impl FnOnce(&mut [Option<State>], &mut [Option<Summary>]) -> Result,
    ) -> Result {
        // Each bucket's hash and shard.
        let mut places = SmallVec::<[(u64, usize); USUAL_CHARGES]>::with_capacity(buckets.len());
        let mut shards = SmallVec::<[usize; USUAL_CHARGES]>::with_capacity(buckets.len());
        for bucket in buckets {
            let hash = self.hash(bucket);
            places.push((hash, self.shard_of(hash)));
            shards.push(self.shard_of(hash));
        }
        // Locking in ascending order rules out deadlock.
        if shards.len() > 1 {
            shards.sort_unstable();
            shards.dedup();
        }
        let mut guards = SmallVec::<[_; USUAL_CHARGES]>::with_capacity(shards.len());
        for &shard in &shards {
            guards.push(self.slots.shards()[shard].write());
        }
        for (_, shard) in &mut places {
            *shard = shards.partition_point(|other| other < shard);
        }

        // The lookups run back to back, so that their cache misses overlap.
        let mut slots = SmallVec::<[Option<&Slot>; USUAL_CHARGES]>::with_capacity(buckets.len());
        for (bucket, &(hash, guard)) in buckets.iter().zip(&places) {
            slots.push(guards[guard].get(hash, |(id, _)| id == bucket).map(|(_, slot)| slot.get()));
        }
        let mut states = SmallVec::<[_; USUAL_CHARGES]>::with_capacity(buckets.len());
        let mut summaries = SmallVec::<[_; USUAL_CHARGES]>::with_capacity(buckets.len());
        for slot in slots {
            states.push(slot.map(Slot::state));
            summaries.push(slot.map(Slot::summary));
        }
        let result = change(&mut states, &mut summaries);

        let mut grown = SmallVec::<[usize; USUAL_CHARGES]>::new();
        for (at, (bucket, &(hash, guard))) in buckets.iter().zip(&places).enumerate().rev() {
            let shard = &mut guards[guard];
            let in_use = summaries[at].filter(|summary| summary.fresh_at > now.steady);
            let Some((state, summary)) = states[at].as_ref().zip(in_use) else {
                if shard.remove_entry(hash, |(id, _)| id == bucket).is_some() {
                    self.keys.fetch_sub(1, Relaxed);
                }
                continue;
            };
            if let Some((_, slot)) = shard.get_mut(hash, |(id, _)| id == bucket) {
                *slot.get_mut() = Slot::new(state, summary, self.arrivals.load(Relaxed));
                continue;
            }
            let slot =
                Slot::new(state, summary, self.arrivals.fetch_add(1, Relaxed).wrapping_add(1));
            shard.insert(hash, (*bucket, SharedValue::new(slot)), |(id, _)| self.hash(id));
            if self.keys.fetch_add(1, Relaxed) >= self.max_keys {
                grown.push(shards[guard]);
            }
        }
        drop(guards);
        for shard in grown {
            self.evict(shard, buckets, now.steady);
        }
        result
    }
}

#[inline]
fn prefetch_line<T>(address: *const T) {
    const NEAREST_CACHE: i32 = 0;
    branches::prefetch_read_data::<T, NEAREST_CACHE>(address);
}
