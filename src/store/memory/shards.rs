//! A DashMap whose keys are placed by our own choice of shard.
//!
//! DashMap's `get` and `insert` would look in another shard and find nothing, so the map is
//! private to this file, which only ever goes through the shards.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dashmap::{DashMap, SharedValue};
use smallvec::SmallVec;

use crate::algorithm::USUAL_CHARGES;
use crate::descriptor::BucketId;

/// Growing, sweeping or evicting locks one shard, which at this size takes well under a millisecond.
const KEYS_PER_SHARD: usize = 4096;
const MAX_SHARDS: usize = 1 << 16;

pub(super) type Few<Item> = SmallVec<[Item; USUAL_CHARGES]>;

pub(super) struct Shards<Value> {
    /// Bucket ids are public hashes, so a secret seed keeps clients from crowding one shard.
    map: DashMap<BucketId, Value, foldhash::quality::RandomState>,
    /// DashMap needs two, but a small table uses one so that eviction sees every bucket.
    count: usize,
    keys: AtomicUsize,
}

impl<Value> Shards<Value> {
    pub(super) fn new(expected_keys: usize) -> Self {
        let count: usize = 1 << (expected_keys / KEYS_PER_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let map = DashMap::with_hasher_and_shard_amount(Default::default(), count.max(2));
        Self { map, count, keys: 0.into() }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    fn hash(&self, key: &BucketId) -> u64 {
        self.map.hasher().hash_one(key)
    }

    /// The last shard gets twice the keys of the first, so that the shards double in size one after
    /// another. Equal shards would all be half empty at once, and could not reuse what the others free.
    fn shard_of(&self, hash: u64) -> usize {
        // The shard's own table uses the lowest and the highest bits.
        const ONE: u64 = 1 << 22;
        let even = (hash >> 32) % ONE;
        let skewed = even * (4 * ONE - even) / (3 * ONE);
        (skewed * self.count as u64 / ONE) as usize
    }

    /// Starts to bring a key's shard into the CPU's cache, for [`prefetch`](Self::prefetch).
    #[inline]
    pub(crate) fn prefetch_shard(&self, key: &BucketId) {
        prefetch_line(&self.map.shards()[self.shard_of(self.hash(key))]);
    }

    /// Starts to bring the value itself there, so that other work can fill the wait.
    #[inline]
    pub(crate) fn prefetch(&self, key: &BucketId) {
        let hash = self.hash(key);
        let Some(shard) = self.map.shards()[self.shard_of(hash)].try_read() else { return };
        // The table offers the likeliest entry without having read it.
        shard.find(hash, |entry| {
            let start = std::ptr::from_ref(entry).cast::<u8>();
            prefetch_line(start);
            prefetch_line(start.wrapping_add(size_of_val(entry) - 1));
            true
        });
    }

    pub(super) fn read<Read>(
        &self,
        key: &BucketId,
        read: impl FnOnce(&Value) -> Read,
    ) -> Option<Read> {
        let hash = self.hash(key);
        let shard = self.map.shards()[self.shard_of(hash)].read();
        shard.get(hash, |(id, _)| id == key).map(|(_, value)| read(value.get()))
    }

    /// Changes several keys as one step, under their shards' locks. `read` sees their values, and
    /// `write` then gives each key's new value from its index and whether it has one. A key named
    /// twice ends with the value for its first index. Returns the shards that gained a key.
    #[inline]
    pub(super) fn update<Work>(
        &self,
        keys: &[BucketId],
        work: &mut Work,
        read: impl FnOnce(&mut Work, &[Option<&Value>]),
        write: impl Fn(&Work, usize, bool) -> Option<Value>,
    ) -> Few<usize> {
        // Each key's hash and shard.
        let mut places = Few::<(u64, usize)>::with_capacity(keys.len());
        let mut shards = Few::<usize>::with_capacity(keys.len());
        for key in keys {
            let hash = self.hash(key);
            places.push((hash, self.shard_of(hash)));
            shards.push(self.shard_of(hash));
        }
        // Locking in ascending order rules out deadlock.
        if shards.len() > 1 {
            shards.sort_unstable();
            shards.dedup();
        }
        let mut guards = Few::with_capacity(shards.len());
        for &shard in &shards {
            guards.push(self.map.shards()[shard].write());
        }
        for (_, shard) in &mut places {
            *shard = shards.partition_point(|other| other < shard);
        }

        // The lookups run back to back, so that their cache misses overlap.
        let mut values = Few::<Option<&Value>>::with_capacity(keys.len());
        for (key, &(hash, guard)) in keys.iter().zip(&places) {
            values.push(guards[guard].get(hash, |(id, _)| id == key).map(|(_, value)| value.get()));
        }
        read(work, &values);
        drop(values);

        let mut grown = Few::new();
        for (at, (key, &(hash, guard))) in keys.iter().zip(&places).enumerate().rev() {
            let shard = &mut guards[guard];
            let old = shard.get_mut(hash, |(id, _)| id == key);
            match (write(work, at, old.is_some()), old) {
                (Some(new), Some((_, old))) => *old.get_mut() = new,
                (Some(new), None) => {
                    shard.insert(hash, (*key, SharedValue::new(new)), |(id, _)| self.hash(id));
                    self.keys.fetch_add(1, Relaxed);
                    grown.push(shards[guard]);
                }
                (None, Some(_)) => {
                    shard.remove_entry(hash, |(id, _)| id == key);
                    self.keys.fetch_sub(1, Relaxed);
                }
                (None, None) => {}
            }
        }
        grown
    }

    /// Empties a shard, drops the values that fail `keeps`, and puts back those that `edit` leaves.
    /// Unlike removal in place, this leaves no tombstones to make the shard grow, and it needs no
    /// unsafe iterator.
    pub(crate) fn rebuild(
        &self,
        shard: usize,
        keeps: impl Fn(&Value) -> bool,
        edit: impl FnOnce(&mut Vec<(BucketId, Value)>),
    ) {
        let mut shard = self.map.shards()[shard].write();
        let before = shard.len();
        let mut entries = Vec::with_capacity(before);
        let drained = shard.drain().map(|(key, value)| (key, value.into_inner()));
        entries.extend(drained.filter(|(_, value)| keeps(value)));
        let kept = entries.len();
        self.keys.fetch_sub(before - kept, Relaxed);
        edit(&mut entries);
        self.keys.fetch_sub(kept - entries.len(), Relaxed);
        if entries.len() < shard.capacity() / 8 {
            shard.shrink_to(2 * entries.len(), |(id, _)| self.hash(id));
        }
        for (key, value) in entries {
            shard.insert(self.hash(&key), (key, SharedValue::new(value)), |(id, _)| self.hash(id));
        }
    }
}

#[inline]
fn prefetch_line<T>(address: *const T) {
    const NEAREST_CACHE: i32 = 0;
    branches::prefetch_read_data::<T, NEAREST_CACHE>(address);
}
