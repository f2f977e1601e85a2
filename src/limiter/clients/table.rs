//! All settings in this process, indexed for decisions. One writer at a time may change them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::setting::{FOREVER, Setting, SettingId, SettingKind};
use crate::algorithm::{DAY, Micros};
use crate::descriptor::DescriptorId;

/// With a million settings, growing or listing one shard keeps decisions out for microseconds.
const SHARDS: usize = 1 << 10;
/// How long a setting that has ended is remembered. A replica that was cut off for longer could
/// bring it back.
const REMEMBER_ENDED_FOR: Micros = DAY;

/// By the first half of the client's id, which takes less memory than the whole.
type Shard = HashMap<u64, Box<[Setting]>>;

pub(super) struct Table {
    shards: Box<[RwLock<Shard>]>,
    /// Indexed by a kind's number. Index 0 counts those that have ended.
    counts: [AtomicUsize; SettingKind::ALL.len() + 1],
    /// When each setting runs out, or is forgotten if it has.
    due: Mutex<BTreeSet<(Micros, SettingId)>>,
    lifted: Mutex<BTreeSet<DescriptorId>>,
}

impl Default for Table {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| RwLock::default()).collect();
        Self { shards, counts: Default::default(), due: Mutex::default(), lifted: Mutex::default() }
    }
}

/// The index of a client's shard, and its key there.
#[inline]
fn locate(client: DescriptorId) -> (usize, u64) {
    let half = u64::from_be_bytes(std::array::from_fn(|at| client.0[at]));
    // By the leading bits, so that the shards in turn give the ids in order.
    ((half >> (u64::BITS - SHARDS.ilog2())) as usize, half)
}

fn due_at(setting: &Setting) -> Option<(Micros, SettingId)> {
    let later = if setting.effect.is_some() { 0 } else { REMEMBER_ENDED_FOR };
    (setting.until != FOREVER).then(|| (setting.until.saturating_add(later), setting.id))
}

impl Table {
    /// `None` counts those that have ended.
    #[inline]
    pub(super) fn count(&self, kind: Option<SettingKind>) -> usize {
        self.counter(kind).load(Relaxed)
    }

    #[inline]
    fn counter(&self, kind: Option<SettingKind>) -> &AtomicUsize {
        &self.counts[kind.map_or(0, |kind| kind as usize)]
    }

    /// Those that have ended included.
    pub(super) fn total(&self) -> usize {
        self.counts.iter().map(|count| count.load(Relaxed)).sum()
    }

    #[inline]
    pub(super) fn visit(&self, client: DescriptorId, mut visit: impl FnMut(&Setting)) {
        let (shard, half) = locate(client);
        let shard = self.shards[shard].read();
        let settings = shard.get(&half).into_iter().flatten();
        settings.filter(|setting| setting.id.client == client).for_each(&mut visit);
    }

    /// One client's settings, with those that have ended.
    pub(crate) fn count_of(&self, client: DescriptorId) -> usize {
        let mut count = 0;
        self.visit(client, |_| count += 1);
        count
    }

    pub(super) fn get(&self, id: SettingId) -> Option<Setting> {
        let (shard, half) = locate(id.client);
        let shard = self.shards[shard].read();
        shard.get(&half)?.iter().find(|setting| setting.id == id).cloned()
    }

    /// Keeps the newer of `new` and the setting with its id.
    ///
    /// It returns `None` if `new` is not newer, and otherwise whatever `new` replaced.
    pub(crate) fn merge(&self, new: Setting) -> Option<Option<Setting>> {
        let (shard, half) = locate(new.id.client);
        if let Some(settings) = self.shards[shard].write().get_mut(&half)
            && let Some(old) =
                settings.iter_mut().find(|old| old.id == new.id && old.stamp >= new.stamp)
        {
            if old.stamp == new.stamp {
                old.seen_in = new.seen_in;
            }
            return None;
        }
        Some(self.replace(new.id, Some(new)))
    }

    fn replace(&self, id: SettingId, new: Option<Setting>) -> Option<Setting> {
        let (new_due, (shard, half)) = (new.as_ref().and_then(due_at), locate(id.client));
        new.iter().for_each(|new| _ = self.counter(new.kind()).fetch_add(1, Relaxed));
        if id.is_of_lift() {
            let is_lifted = new.as_ref().is_some_and(|it| it.effect.is_some());
            let mut lifted = self.lifted.lock();
            _ = if is_lifted { lifted.insert(id.client) } else { lifted.remove(&id.client) };
        }
        let mut shard = self.shards[shard].write();
        let mut settings = Vec::from(shard.remove(&half).unwrap_or_default());
        let old = settings.extract_if(.., |setting| setting.id == id).next();
        settings.reserve_exact(new.iter().len());
        settings.extend(new);
        if !settings.is_empty() {
            shard.insert(half, settings.into());
        }
        drop(shard);
        old.iter().for_each(|old| _ = self.counter(old.kind()).fetch_sub(1, Relaxed));
        let mut due = self.due.lock();
        old.as_ref().and_then(due_at).inspect(|old| _ = due.remove(old));
        due.extend(new_due);
        old
    }

    /// Ends one setting that has run out, or forgets one that ended long ago, and returns it.
    pub(crate) fn expire_one(&self, now: Micros) -> Option<Setting> {
        let (_, id) = self.due.lock().first().copied().filter(|&(time, _)| time <= now)?;
        let setting = self.get(id)?;
        self.replace(id, setting.effect.map(|_| setting.ended(setting.until)))
    }

    /// The settings that pass `test`, in order of their ids, from after `after`.
    pub(super) fn scan<'a>(
        &'a self,
        after: Option<SettingId>,
        test: impl Fn(&Setting) -> bool + 'a,
    ) -> impl Iterator<Item = Setting> + 'a {
        self.shards[after.map_or(0, |after| locate(after.client).0)..].iter().flat_map(
            move |shard| {
                let shard = shard.read();
                let wanted = shard.values().flatten().filter(|it| Some(it.id) > after && test(it));
                let mut settings: Vec<_> = wanted.cloned().collect();
                drop(shard);
                settings.sort_unstable_by_key(|setting| setting.id);
                settings
            },
        )
    }

    /// Lifts are few, and are compared with the store's at each reading, so they have a list.
    pub(super) fn lifts(&self) -> Vec<Setting> {
        let lifted = self.lifted.lock().clone();
        lifted.into_iter().filter_map(|client| self.get(SettingId::of_lift(client))).collect()
    }
}
