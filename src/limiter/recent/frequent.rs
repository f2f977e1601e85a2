//! The most frequent items of the last ten minutes, in bounded memory.
//!
//! Items hash to a small group. A newcomer to a full group lowers the strength of the weakest
//! member, and replaces it once that is 0, so frequent items outlast any flood.

use std::hash::{BuildHasher, Hash};

use parking_lot::Mutex;

use crate::algorithm::{Micros, SECOND};

const GROUPS: usize = 256;
const GROUP_SIZE: usize = 4;
/// Room for one item of the largest size and a few usual ones. All groups take 18 MB at worst.
const MAX_GROUP_BYTES: usize = 72 << 10;
const FORGET_AFTER: Micros = 600 * SECOND;

#[derive(Clone, Debug)]
pub struct Seen<Key, Item> {
    pub key: Key,
    pub item: Item,
    /// Since it joined its group: never more than the true number.
    pub times: u64,
    /// On the steady clock.
    pub last: Micros,
    /// Each sighting adds one, and each newcomer that it keeps out takes one.
    strength: u64,
    bytes: usize,
}

pub(super) struct Group<Key, Item>(Vec<Seen<Key, Item>>);

pub struct Frequent<Key, Item> {
    groups: Box<[Mutex<Group<Key, Item>>]>,
    hasher: foldhash::fast::RandomState,
}

impl<Key, Item> Default for Frequent<Key, Item> {
    fn default() -> Self {
        let groups = (0..GROUPS).map(|_| Mutex::new(Group(Vec::new()))).collect();
        Self { groups, hasher: Default::default() }
    }
}

impl<Key, Item> Seen<Key, Item> {
    fn is_recent(&self, now: Micros) -> bool {
        now < self.last + FORGET_AFTER
    }
}

impl<Key: Copy + Hash + Ord, Item: Clone> Frequent<Key, Item> {
    pub(super) fn group_of(&self, key: Key) -> &Mutex<Group<Key, Item>> {
        &self.groups[self.hasher.hash_one(key) as usize % GROUPS]
    }

    pub fn get(&self, key: Key, now: Micros) -> Option<Seen<Key, Item>> {
        let group = self.group_of(key).lock();
        group.0.iter().find(|seen| seen.key == key && seen.is_recent(now)).cloned()
    }

    /// The most frequent first.
    pub fn all(&self, now: Micros) -> Vec<Seen<Key, Item>> {
        let mut all: Vec<_> = self.groups.iter().flat_map(|group| group.lock().0.clone()).collect();
        all.retain(|seen| seen.is_recent(now));
        all.sort_by_key(|seen| (std::cmp::Reverse(seen.times), seen.key));
        all
    }
}

impl<Key: Eq, Item> Group<Key, Item> {
    /// Counts an item that is in the group already, and returns it.
    pub(super) fn count(&mut self, key: Key, now: Micros) -> Option<&mut Item> {
        self.0.retain(|seen| seen.is_recent(now));
        let seen = self.0.iter_mut().find(|seen| seen.key == key)?;
        (seen.times, seen.strength, seen.last) = (seen.times + 1, seen.strength + 1, now);
        Some(&mut seen.item)
    }

    /// `make` runs only if the newcomer, which will take `bytes`, gets in.
    pub(super) fn offer(
        &mut self,
        key: Key,
        bytes: usize,
        now: Micros,
        make: impl FnOnce() -> Item,
    ) {
        let group = &mut self.0;
        while group.len() == GROUP_SIZE
            || bytes + group.iter().map(|seen| seen.bytes).sum::<usize>() > MAX_GROUP_BYTES
        {
            let Some(weakest) = (0..group.len()).min_by_key(|&at| group[at].strength) else {
                return;
            };
            if group[weakest].strength > 0 {
                group[weakest].strength -= 1;
                return;
            }
            group.swap_remove(weakest);
        }
        group.push(Seen { key, item: make(), times: 1, last: now, strength: 1, bytes });
    }
}
