//! What `settle.lua` is sent and what it returns. The script's heading has the layout.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::algorithm::{
    Action, Algorithm, Charge, Kind, Level, Micros, Reporting, Role, SLIDING_SLICES, Slices, State,
    sliding_step,
};
use crate::runtime::clock::Clock;
use crate::store::charges::{Charges, States};

pub const SCRIPT: &str = include_str!("settle.lua");
pub static SCRIPT_HASH: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// A request names its list of charges in one byte. The server does nothing else during a script
/// call, and takes under a millisecond for this many.
pub const MAX_BATCH: usize = 128;
const HEADING_BYTES: usize = 17;
const CHARGE_BYTES: usize = 67;
/// Keys outlive their use by this many milliseconds, which covers rounding.
const EXTRA_LIFE: f64 = 2.0;
/// A manual clock can run slower than the server's, which expires the keys.
const EXTRA_LIFE_ON_A_MANUAL_CLOCK: f64 = 3_600_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Check and charge.
    Settle,
    /// Change nothing.
    Peek,
    /// Apply only what a refused request would: reports, overdrafts and refunds. Once the server's
    /// clock has reached `until`, change nothing.
    Refused { until: Micros },
    /// Delete the keys.
    Reset,
}

/// The script's two arguments. Equal lists of charges are sent and unpacked once.
pub struct Batch<'a> {
    lists: Vec<u8>,
    /// For each request, the number of its list, from 1.
    requests: Vec<u8>,
    numbers: HashMap<&'a [u8], u8>,
}

impl<'a> Batch<'a> {
    /// With no `manual_time`, the server's clock rules.
    pub fn new(manual_time: Option<Micros>, routing_keys: u8) -> Self {
        let times = manual_time
            .map_or([0.0, EXTRA_LIFE], |time| [time as f64, EXTRA_LIFE_ON_A_MANUAL_CLOCK]);
        let lists = [times.map(f64::to_le_bytes).as_flattened(), &[routing_keys]].concat();
        Self { lists, requests: Vec::new(), numbers: HashMap::default() }
    }

    /// At most [`MAX_BATCH`] times.
    pub fn push(&mut self, charges: &'a [u8]) {
        let next = self.numbers.len() as u8 + 1;
        self.requests.push(*self.numbers.entry(charges).or_insert_with(|| {
            self.lists.extend_from_slice(charges);
            next
        }));
    }

    pub fn arguments(&self) -> (&[u8], &[u8]) {
        (&self.lists, &self.requests)
    }
}

/// A request's charges without their keys. Requests with the same rules and costs have the same.
pub type EncodedCharges = SmallVec<[u8; HEADING_BYTES + CHARGE_BYTES]>;

/// Each charge comes with the age of the slice that a window applies it to.
pub fn encode<'a>(
    charges: impl ExactSizeIterator<Item = (&'a Charge, usize)>,
    keys: usize,
    mode: Mode,
    clock: &Clock,
) -> EncodedCharges {
    let (mode, until) = match mode {
        Mode::Settle => (0, 0),
        Mode::Peek => (1, 0),
        Mode::Refused { until } => (2, until),
        Mode::Reset => (3, 0),
    };
    let mut encoded = smallvec![0; HEADING_BYTES + CHARGE_BYTES * charges.len()];
    let mut packed = &mut encoded[..];
    packed.put_u8(mode);
    packed.put_u32_le(charges.len() as u32);
    packed.put_u32_le(keys as u32);
    packed.put_f64_le(until as f64);
    for (charge, age) in charges {
        encode_charge(&mut packed, charge, age, clock);
    }
    encoded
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
    let sizes = match limit.algorithm {
        Algorithm::FixedWindow => {
            let grid = limit.grid(clock.now().wall);
            [grid.step, grid.origin, 0, 0]
        }
        Algorithm::SlidingWindow => [sliding_step(limit), 0, age as u64, 0],
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            [limit.period.length(), limit.count, charge.max_delay, limit.max_level()]
        }
    };
    packed.put_f64_le(charge.cost as f64);
    packed.put_f64_le(limit.most_in_use(charge.need).map_or(-1.0, |most| most as f64));
    packed.put_f64_le(limit.ceiling() as f64);
    sizes.into_iter().for_each(|size| packed.put_f64_le(size as f64));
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
}

/// One request's part of the script's reply.
pub struct Found {
    pub now: Micros,
    pub admitted: bool,
    /// What its keys held before its own charges.
    values: SmallVec<[u8; 104]>,
}

/// Splits the script's reply among its requests.
pub struct Reply<'a> {
    now: Micros,
    verdicts: &'a [u8],
    values: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn new(mut reply: &'a [u8], requests: usize) -> Option<Self> {
        let now = reply.try_get_f64_le().ok()? as Micros;
        let (verdicts, values) = reply.split_at_checked(requests)?;
        Some(Self { now, verdicts, values })
    }

    pub fn next_request(&mut self, keys: usize) -> Option<Found> {
        let mut length = 0;
        for _ in 0..keys {
            length += 1 + 8 * usize::from(*self.values.get(length)?);
        }
        let values = SmallVec::from_slice(self.values.split_off(..length)?);
        Some(Found { now: self.now, admitted: *self.verdicts.split_off_first()? == 1, values })
    }
}

impl Found {
    /// A value of the wrong shape is fresh, as in the script.
    pub fn states(&self, charges: &Charges) -> States {
        let mut values = &self.values[..];
        let decode = |at: usize| {
            let length = usize::from(values.get_u8());
            // Anything above this is not ours, and could overflow a sum.
            let number = |_| (values.get_f64_le() as u64).min(1 << 56);
            let numbers: SmallVec<[u64; 2 + SLIDING_SLICES]> = (0..length).map(number).collect();
            let (&[_written, anchor], rest) = numbers.split_first_chunk()?;
            Some(match charges.kind(at) {
                Kind::Bucket(Algorithm::TokenBucket | Algorithm::LeakyBucket) => {
                    let [units, drops] = <[u64; 2]>::try_from(rest).ok()?.map(u128::from);
                    let period = u128::from(charges.list[at].limit.period.length());
                    State::Level(Level { stamp: anchor, drops: units * period + drops })
                }
                Kind::Bucket(Algorithm::FixedWindow) => {
                    let [count] = rest.try_into().ok()?;
                    State::Slices(Slices::single(anchor, count))
                }
                Kind::Bucket(Algorithm::SlidingWindow) | Kind::OpenReports => {
                    State::Slices(Slices { end: anchor, counts: rest.try_into().ok()? })
                }
            })
        };
        (0..charges.keys.len()).map(decode).collect()
    }
}
