//! What `settle.lua` is sent. The script's heading has the layout.

use bytes::BufMut;
use foldhash::{HashMap, HashMapExt};
use redis::Cmd;

use super::keys::{Keys, routing_key};
use crate::algorithm::{
    Action, Algorithm, Charge, Extra, Leasing, MAX_BLOCK_STEPS, Micros, Reporting, Role,
    sliding_step,
};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
use crate::store::charges::Charges;

/// The server does nothing else during a script call, and takes under a millisecond for this many.
pub(crate) const MAX_BATCH: usize = 128;
/// Keys outlive their use by this many milliseconds, which covers rounding.
const EXTRA_LIFE: f64 = 2.0;
/// A manual clock can run slower than the server's, which expires the keys.
const EXTRA_LIFE_ON_A_MANUAL_CLOCK: f64 = 3_600_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Check and charge.
    Settle,
    /// Change nothing.
    Peek,
    /// Apply only what a refused request would: reports, overdrafts, refunds and offences. Once the
    /// server's clock has reached `until`, change nothing.
    Refused { until: Micros },
    /// Delete the keys.
    Reset,
}

impl Mode {
    pub(crate) const REFUSED: Self = Self::Refused { until: Micros::MAX };
}

/// One request, or the part of it that lies in one slot or shard.
pub(super) struct Entry {
    pub charges: Charges,
    pub mode: Mode,
    /// For corrections: the age of the slice to which a window applies each charge.
    pub ages: Vec<usize>,
    /// Whether the answer must include the states as they were before.
    pub keeps_before: bool,
}

/// How a call names its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Naming {
    /// In KEYS.
    Declared = 1,
    /// In KEYS, after a [`routing_key`].
    Routed = 2,
    /// In ARGV, so that they may lie in any slots of one Cluster node.
    AcrossSlots = 3,
}

/// Equal keys, and equal lists of charges, are sent and unpacked once.
pub(super) struct Batch {
    pub naming: Naming,
    pub keys: Vec<BucketId>,
    /// For each entry, the index in `keys` of each of its own.
    pub key_indices: Vec<u32>,
    lists: Vec<u8>,
    numbers: Vec<u8>,
}

impl Batch {
    /// At most [`MAX_BATCH`] entries. On a manual clock, that rules instead of the server's.
    pub(super) fn new<'a>(
        entries: impl Iterator<Item = &'a Entry> + Clone,
        naming: Naming,
        has_msetex: bool,
        clock: &Clock,
    ) -> Self {
        let (count, uses) = entries
            .clone()
            .fold((0, 0), |(count, uses), it| (count + 1, uses + it.charges.keys.len()));
        let times = match clock.is_manual() {
            true => [clock.now().steady as f64, EXTRA_LIFE_ON_A_MANUAL_CLOCK],
            false => [0.0, EXTRA_LIFE],
        };
        let mut lists =
            [times.map(f64::to_le_bytes).as_flattened(), &[naming as u8, has_msetex.into()]]
                .concat();
        let (mut keys, mut key_indices) = (Vec::with_capacity(uses), Vec::with_capacity(uses));
        let mut numbers = Vec::with_capacity(5 * (1 + count + uses));
        // Writing to memory cannot fail.
        let _ = rmp::encode::write_array_len(&mut numbers, (count + uses) as u32);
        let mut put = |number: u32| _ = rmp::encode::write_uint(&mut numbers, number.into());

        let (mut known_keys, mut known_lists) = (HashMap::with_capacity(uses), HashMap::new());
        let (mut previous, mut list_number) = (None::<&Entry>, 0);
        for entry in entries {
            // Neighbours mostly match the same rules, and comparing is quicker than encoding.
            if !previous.replace(entry).is_some_and(|previous| previous.has_same_list(entry)) {
                let next = known_lists.len() as u32 + 1;
                list_number = *known_lists.entry(entry.encode(clock)).or_insert_with_key(|list| {
                    lists.extend_from_slice(list);
                    next
                });
            }
            put(list_number);
            for &key in &entry.charges.keys {
                let index = *known_keys.entry(key).or_insert_with(|| {
                    keys.push(key);
                    keys.len() as u32 - 1
                });
                key_indices.push(index);
                put(index + naming as u32);
            }
        }
        Self { naming, keys, key_indices, lists, numbers }
    }

    /// `call` is EVAL with the script, or EVALSHA with its hash.
    pub(super) fn command(&self, call: [&str; 2], names: &Keys) -> Cmd {
        let bytes = 64 * self.keys.len() + self.lists.len() + self.numbers.len() + 128;
        let mut command = Cmd::with_capacity(self.keys.len() + 6, bytes);
        let routing = (self.naming == Naming::Routed).then(|| routing_key(self.keys[0]));
        // Some hosted services refuse a script that declares no key.
        let (declared, undeclared) = match self.naming {
            Naming::AcrossSlots => (&self.keys[..1], &self.keys[..]),
            Naming::Declared | Naming::Routed => (&self.keys[..], &[][..]),
        };
        command.arg(&call).arg(routing.iter().len() + declared.len());
        routing.iter().chain(declared).for_each(|&key| names.add(&mut command, key));
        command.arg(&self.lists[..]).arg(&self.numbers[..]);
        undeclared.iter().for_each(|&key| names.add(&mut command, key));
        command
    }
}

impl Entry {
    pub(super) fn new(charges: &Charges, mode: Mode) -> Self {
        Self { charges: charges.clone(), mode, ages: Vec::new(), keeps_before: false }
    }

    fn has_same_list(&self, other: &Self) -> bool {
        self.mode == other.mode
            && self.charges.list == other.charges.list
            && self.ages == other.ages
    }

    fn encode(&self, clock: &Clock) -> Vec<u8> {
        let (mode, until) = match self.mode {
            Mode::Settle => (0, 0),
            Mode::Peek => (1, 0),
            Mode::Refused { until } => (2, until),
            Mode::Reset => (3, 0),
        };
        let (list, keys) = (&self.charges.list, self.charges.keys.len());
        let only_takes = |(at, charge): (usize, &Charge)| {
            (charge.first, charge.role, charge.action) == (at, Role::Required, Action::Take)
        };
        let is_plain = self.mode == Mode::Settle
            && keys == list.len()
            && list.iter().enumerate().all(only_takes);
        let mut packed = Vec::with_capacity(32 + 80 * list.len());
        packed.put_slice(&[mode, is_plain.into()]);
        packed.put_u32_le(list.len() as u32);
        packed.put_u32_le(keys as u32);
        packed.put_f64_le(until as f64);
        for (at, charge) in list.iter().enumerate() {
            encode_charge(&mut packed, charge, self.ages.get(at).copied().unwrap_or(0), clock);
        }
        packed
    }
}

fn encode_charge(packed: &mut Vec<u8>, charge: &Charge, age: usize, clock: &Clock) {
    let limit = &charge.limit;
    let sizes = match limit.algorithm {
        Algorithm::FixedWindow => {
            let grid = limit.grid(clock.now().wall);
            [grid.step, grid.origin, 0]
        }
        Algorithm::SlidingWindow | Algorithm::Concurrent => [sliding_step(limit), 0, age as u64],
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            [limit.period.length(), limit.count, limit.max_level()]
        }
    };
    let unit = u128::from(limit.period.length());
    let (most, most_drops) = match charge.highest_timely_level() {
        Some(drops) => ((drops / unit) as f64, (drops % unit) as f64),
        None => (limit.most_in_use(charge.need).map_or(-1.0, |most| most as f64), 0.0),
    };
    packed.put_u8(limit.algorithm as u8);
    packed.put_f64_le(limit.ceiling() as f64);
    sizes.into_iter().for_each(|size| packed.put_f64_le(size as f64));
    [most_drops, most, charge.cost as f64].into_iter().for_each(|it| packed.put_f64_le(it));
    packed.put_u8(match charge.action {
        Action::Take => 0,
        Action::Overdraw => 1,
        Action::Refund => 2,
    });
    packed.put_i32_le(match charge.role {
        Role::Required => -1,
        Role::Optional => -2,
        Role::Quota(group) => group.into(),
    });
    packed.put_u8(match charge.reporting {
        Reporting::None => 0,
        Reporting::Opens => 1,
        Reporting::Closes => 2,
    });
    packed.put_u32_le(charge.reports_at);
    packed.put_u8(match charge.extra {
        Extra::None => 0,
        Extra::Lease(Leasing::Acquires) => 1,
        Extra::Lease(Leasing::AcquiresUnlessReleased) => 2,
        Extra::Lease(Leasing::Releases) => 3,
        Extra::Lease(Leasing::Undoes) => 4,
        Extra::Blocks { .. } => 5 + u8::from(charge.blocks_if_refused()),
    });
    packed.put_u32_le(charge.extra_at);
    if let Extra::Blocks { escalation, .. } = charge.extra
        && charge.blocks_if_refused()
    {
        packed.put_f64_le(escalation.forget_after as f64);
        for offences in 0..MAX_BLOCK_STEPS as u64 {
            packed.put_f64_le(escalation.block_after(offences) as f64);
        }
    }
}
