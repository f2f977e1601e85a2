//! What `settle.lua` is sent and what it returns, and the names of keys.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use smallvec::SmallVec;

use crate::algorithm::{
    Action, Algorithm, Charge, Level, Micros, Role, SLIDING_SLICES, Slices, State, sliding_step,
};
use crate::clock::Clock;
use crate::descriptor::{BucketId, DescriptorId};
use crate::store::{Order, States};

pub const SCRIPT: &str = include_str!("settle.lua");
pub static SCRIPT_HASH: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// Changes with the layout of keys or values.
const KEY_VERSION: &str = "tollbar:v1:";
/// Keys outlive their use by this many milliseconds, which covers rounding.
const EXTRA_LIFE: f64 = 2.0;
/// A manual clock can run slower than the server's, which expires the keys.
const EXTRA_LIFE_ON_A_MANUAL_CLOCK: f64 = 3_600_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Check and charge. Leaky buckets book from no earlier than this far ahead.
    Settle { leaves_in: Micros },
    /// Change nothing.
    Peek,
    /// The request is refused elsewhere: apply only overdrafts and refunds.
    Refused,
    /// Apply overdrafts, and count a window's in the slice of this age.
    Late { age: usize },
    /// Apply refunds, unless the server's clock has reached `lapses`.
    GiveBack { lapses: Micros },
}

/// Names keys. A descriptor's buckets share a hash tag, and so a Cluster slot.
#[derive(Clone, Debug)]
pub struct Keys(Vec<u8>);

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self([prefix, KEY_VERSION].concat().into_bytes())
    }

    pub fn bucket(&self, bucket: BucketId) -> SmallVec<[u8; 96]> {
        let mut key = SmallVec::from_slice(&self.0);
        for piece in [b"{".as_slice(), &hex(bucket.0[0]), b"}", &hex(bucket.0[1])] {
            key.extend_from_slice(piece);
        }
        key
    }

    pub fn look(&self, rule: DescriptorId) -> (Vec<u8>, u16) {
        let tag = rule.to_string();
        ([&self.0, format!("look:{{{tag}}}").as_bytes()].concat(), slot_of_tag(tag.as_bytes()))
    }

    pub fn lifts(&self) -> (Vec<u8>, u16) {
        ([&self.0, b"{lifts}".as_slice()].concat(), slot_of_tag(b"lifts"))
    }
}

pub fn slot(bucket: BucketId) -> u16 {
    slot_of_tag(&hex(bucket.0[0]))
}

fn slot_of_tag(tag: &[u8]) -> u16 {
    const CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);
    CRC.checksum(tag) % 16_384
}

fn hex(word: u64) -> [u8; 16] {
    std::array::from_fn(|at| b"0123456789abcdef"[(word >> (60 - 4 * at)) as usize & 15])
}

/// The start of the script's argument. With no `manual_time`, the server's clock rules.
pub fn batch_header(manual_time: Option<Micros>) -> Vec<u8> {
    let header =
        manual_time.map_or([0.0, EXTRA_LIFE], |time| [time as f64, EXTRA_LIFE_ON_A_MANUAL_CLOCK]);
    header.map(f64::to_le_bytes).concat()
}

pub fn encode(order: &Order, mode: Mode, clock: &Clock) -> Vec<u8> {
    let (mode, offset, lapses) = match mode {
        Mode::Settle { leaves_in } => (0, leaves_in, Micros::MAX),
        Mode::Peek => (1, 0, Micros::MAX),
        Mode::Refused => (2, 0, Micros::MAX),
        Mode::Late { age } => (2, age as u64, Micros::MAX),
        Mode::GiveBack { lapses } => (2, 0, lapses),
    };
    let mut packed = Vec::with_capacity(21 + 63 * order.charges.len());
    packed.put_u8(mode);
    packed.put_u32_le(order.charges.len() as u32);
    packed.put_f64_le(offset as f64);
    packed.put_f64_le(lapses as f64);
    for charge in &order.charges {
        encode_charge(&mut packed, charge, clock);
    }
    packed
}

fn encode_charge(packed: &mut Vec<u8>, charge: &Charge, clock: &Clock) {
    let limit = &charge.limit;
    packed.put_u8(limit.algorithm as u8);
    packed.put_u8(match charge.action {
        Action::Take => 0,
        Action::Overdraw => 1,
        Action::Refund => 2,
    });
    packed.put_u8(charge.paces.into());
    packed.put_i32_le(match charge.role {
        Role::Required => -1,
        Role::Optional => -2,
        Role::Quota(group) => group.into(),
    });
    let (origin, step) = match limit.algorithm {
        Algorithm::FixedWindow => {
            let grid = limit.period.grid(clock.now().wall);
            (grid.origin, grid.step)
        }
        Algorithm::SlidingWindow => (0, sliding_step(limit)),
        _ => (0, limit.period.length()),
    };
    packed.put_f64_le(limit.most_in_use(charge.need).map_or(-1.0, |most| most as f64));
    for number in [charge.cost, limit.ceiling(), limit.count, step, charge.patience, origin] {
        packed.put_f64_le(number as f64);
    }
}

/// Splits the script's reply into the server's time and each order's share.
pub struct Reply<'a> {
    pub now: Micros,
    rest: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn new(mut reply: &'a [u8]) -> Option<Self> {
        Some(Self { now: reply.try_get_f64_le().ok()? as Micros, rest: reply })
    }

    /// The stored values that the next order's `charges` found.
    pub fn next_order(&mut self, charges: usize) -> Option<&'a [u8]> {
        let mut length = 0;
        for _ in 0..charges {
            length += 1 + 8 * usize::from(*self.rest.get(length)?);
        }
        self.rest.split_off(..length)
    }
}

/// Reads what [`Reply::next_order`] cut out. A value of the wrong shape is fresh, as in the script.
pub fn decode(order: &Order, mut values: &[u8]) -> States {
    let decode_one = |charge: &Charge| {
        let length = usize::from(values.get_u8());
        // Anything above this is not ours, and could overflow a sum.
        let number = |_| (values.get_f64_le() as u64).min(1 << 56);
        let numbers: SmallVec<[u64; 2 + SLIDING_SLICES]> = (0..length).map(number).collect();
        match (charge.limit.algorithm, numbers.get(1..)?) {
            (Algorithm::TokenBucket | Algorithm::LeakyBucket, &[stamp, units, drops]) => {
                let drops = u128::from(units) * u128::from(charge.limit.period.length())
                    + u128::from(drops);
                Some(State::Level(Level { stamp, drops }))
            }
            (Algorithm::FixedWindow, &[end, count]) => {
                Some(State::Slices(Slices::single(end, count)))
            }
            (Algorithm::SlidingWindow, &[end, ref counts @ ..]) => {
                Some(State::Slices(Slices { end, counts: counts.try_into().ok()? }))
            }
            _ => None,
        }
    };
    order.charges.iter().map(decode_one).collect()
}
