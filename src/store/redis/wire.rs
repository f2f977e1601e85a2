//! What `settle.lua` is sent and what it returns, and the names of keys.

use std::io::Write;
use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use foldhash::HashMap;
use redis::{Cmd, RedisWrite};
use smallvec::{SmallVec, smallvec};

use crate::algorithm::{
    Action, Algorithm, Charge, Level, Micros, Role, SLIDING_SLICES, Slices, State, sliding_step,
};
use crate::descriptor::{BucketId, DescriptorId};
use crate::runtime::clock::Clock;
use crate::store::{Order, States};

pub const SCRIPT: &str = include_str!("settle.lua");
pub static SCRIPT_HASH: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// Changes with the layout of keys or values.
const KEY_VERSION: &str = "tollbar:v1:";
const ORDER_BYTES: usize = 21;
const CHARGE_BYTES: usize = 55;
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

    /// Writes the key straight into `command`.
    pub fn add_bucket(&self, command: &mut Cmd, bucket: BucketId) {
        let mut suffix = [b'{'; 34];
        suffix[1..17].copy_from_slice(&hex(bucket.0[0]));
        suffix[17] = b'}';
        suffix[18..].copy_from_slice(&hex(bucket.0[1]));
        let mut key = command.writer_for_next_arg();
        // Writing to memory cannot fail.
        let _ = key.write_all(&self.0).and_then(|()| key.write_all(&suffix));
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

/// The script's two arguments. Each form is sent and unpacked once, however many orders have it.
pub struct Batch<'a> {
    forms: Vec<u8>,
    /// For each order, the number of an earlier form, or 0 for the next new one.
    orders: Vec<u8>,
    numbers: HashMap<&'a [u8], u8>,
}

impl<'a> Batch<'a> {
    /// With no `manual_time`, the server's clock rules.
    pub fn new(manual_time: Option<Micros>) -> Self {
        let header = manual_time
            .map_or([0.0, EXTRA_LIFE], |time| [time as f64, EXTRA_LIFE_ON_A_MANUAL_CLOCK]);
        let forms = header.map(f64::to_le_bytes).concat();
        Self { forms, orders: Vec::new(), numbers: HashMap::default() }
    }

    pub fn push(&mut self, form: &'a [u8]) {
        let number = self.numbers.get(form).copied();
        self.orders.push(number.unwrap_or(0));
        if number.is_none() {
            self.forms.extend_from_slice(form);
            if let Ok(number) = u8::try_from(self.numbers.len() + 1) {
                self.numbers.insert(form, number);
            }
        }
    }

    pub fn arguments(&self) -> (&[u8], &[u8]) {
        (&self.forms, &self.orders)
    }
}

/// An order without its keys. Orders for the same rules and costs have the same one.
pub type Form = SmallVec<[u8; ORDER_BYTES + CHARGE_BYTES]>;

pub fn encode(order: &Order, mode: Mode, clock: &Clock) -> Form {
    encode_aged(order.charges.iter().map(|charge| (charge, 0)), mode, clock)
}

/// Each charge comes with the age of the slice that a window counts it in.
pub fn encode_aged<'a>(
    charges: impl ExactSizeIterator<Item = (&'a Charge, usize)>,
    mode: Mode,
    clock: &Clock,
) -> Form {
    let (mode, leaves_in, lapses) = match mode {
        Mode::Settle { leaves_in } => (0, leaves_in, Micros::MAX),
        Mode::Peek => (1, 0, Micros::MAX),
        Mode::Refused => (2, 0, Micros::MAX),
        Mode::GiveBack { lapses } => (2, 0, lapses),
    };
    let mut form = smallvec![0; ORDER_BYTES + CHARGE_BYTES * charges.len()];
    let mut packed = &mut form[..];
    packed.put_u8(mode);
    packed.put_u32_le(charges.len() as u32);
    packed.put_f64_le(leaves_in as f64);
    packed.put_f64_le(lapses as f64);
    for (charge, age) in charges {
        encode_charge(&mut packed, charge, age, clock);
    }
    form
}

#[inline]
fn encode_charge(packed: &mut &mut [u8], charge: &Charge, age: usize, clock: &Clock) {
    let limit = &charge.limit;
    packed.put_u8(limit.algorithm as u8);
    packed.put_u8(match charge.action {
        Action::Take => 0,
        Action::Overdraw => 1,
        Action::Refund => 2,
    });
    // The last two differ between buckets and windows.
    let sizes = match limit.algorithm {
        Algorithm::FixedWindow => {
            let grid = limit.period.grid(clock.now().wall);
            [grid.step, grid.origin, 0]
        }
        Algorithm::SlidingWindow => [sliding_step(limit), 0, age as u64],
        _ => [limit.period.length(), limit.count, charge.max_delay],
    };
    packed.put_f64_le(charge.cost as f64);
    packed.put_f64_le(limit.most_in_use(charge.need).map_or(-1.0, |most| most as f64));
    packed.put_f64_le(limit.ceiling() as f64);
    sizes.into_iter().for_each(|size| packed.put_f64_le(size as f64));
    packed.put_u8(charge.paces.into());
    packed.put_i32_le(match charge.role {
        Role::Required => -1,
        Role::Optional => -2,
        Role::Quota(group) => group.into(),
    });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_is_sent_once_while_there_are_numbers_left() {
        let forms: Vec<_> = (0..300_u16).map(u16::to_le_bytes).collect();
        let mut batch = Batch::new(None);
        let header = batch.forms.len();
        forms.iter().chain(&forms).for_each(|form| batch.push(form));
        let numbers: Vec<u8> = [0; 300].into_iter().chain(1..=255).chain([0; 45]).collect();
        assert_eq!(batch.orders, numbers);
        assert_eq!(batch.forms[header..], [forms.concat(), forms[255..].concat()].concat());
    }
}
