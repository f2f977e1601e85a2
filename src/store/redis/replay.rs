//! Repeats in Rust what `settle.lua` did with a batch, starting from the values that it found. That
//! gives each request its waits and states, which the script is spared, and checks its verdicts.

use bytes::Buf;
use smallvec::SmallVec;

use super::batch::{Batch, Entry, Mode};
use super::reply::Settled;
use crate::algorithm::{
    Algorithm, Kind, Level, Limit, Micros, Now, SLIDING_SLICES, Slices, State, settle,
    settle_refused,
};
use crate::store::charges::States;

pub(super) struct Replay<'a> {
    now: Now,
    verdicts: &'a [u8],
    key_indices: &'a [u32],
    /// One for each of the batch's keys.
    values: Vec<Value<'a>>,
    /// The verdicts so far on which the script and Rust differ.
    pub disagreements: u64,
}

/// A stored value is read by the first charge on it, which knows what kind it is.
enum Value<'a> {
    Stored(&'a [u8]),
    Read(Option<State>),
}

impl<'a> Replay<'a> {
    /// `None` if the reply is malformed.
    pub(super) fn new(mut reply: &'a [u8], batch: &'a Batch, entries: usize) -> Option<Self> {
        let now = Now::at(reply.try_get_f64_le().ok()? as Micros);
        let verdicts = reply.split_off(..entries)?;
        let mut values = Vec::with_capacity(batch.keys.len() + 2);
        for _ in 0..rmp::decode::read_array_len(&mut reply).ok()? {
            // A missing key's value is `false`, which is one byte too.
            let length = rmp::decode::read_str_len(&mut reply).unwrap_or(0);
            values.push(Value::Stored(reply.split_off(..length as usize)?));
        }
        values.drain(..values.len().checked_sub(batch.keys.len())?);
        Some(Self { now, verdicts, key_indices: &batch.key_indices, values, disagreements: 0 })
    }

    /// Call once for each of the batch's entries, in their order.
    pub(crate) fn next_entry(
        &mut self,
        Entry { charges, mode, keeps_before, .. }: &Entry,
    ) -> Option<Box<Settled>> {
        let indices = self.key_indices.split_off(..charges.keys.len())?;
        let mut states = States::from_elem(None, indices.len());
        for charge in &charges.list {
            for (at, kind) in charge.states() {
                states[at] = match self.values[indices[at] as usize] {
                    Value::Stored(value) => decode(value, kind, &charge.limit, self.now.steady),
                    Value::Read(state) => state,
                };
            }
        }
        let before = if *keeps_before { states.clone() } else { States::new() };
        let settlement = match mode {
            Mode::Settle => settle(&charges.list, &mut states, self.now),
            _ => settle_refused(&charges.list, &mut states, self.now),
        };
        self.disagreements +=
            u64::from(settlement.admitted != (*self.verdicts.split_off_first()? == 1));
        if *mode != Mode::Peek {
            // Backwards, since a key that is named twice has its state at the first index.
            for (&index, state) in indices.iter().zip(&states).rev() {
                self.values[index as usize] = Value::Read(state.filter(|_| *mode != Mode::Reset));
            }
        }
        Some(Box::new(Settled { settlement, states, before, now: self.now }))
    }
}

/// A value of the wrong shape is fresh, as in the script.
fn decode(value: &[u8], kind: Kind, limit: &Limit, now: Micros) -> Option<State> {
    let (doubles, []) = value.get(1..)?.as_chunks() else { return None };
    // Anything above this is not ours, and could overflow a sum.
    let number = |&bytes| (f64::from_le_bytes(bytes) as u64).min(1 << 56);
    let numbers: SmallVec<[u64; 2 + SLIDING_SLICES]> =
        doubles.iter().take(3 + SLIDING_SLICES).map(number).collect();
    let (&[written, anchor], rest) = numbers.split_first_chunk()?;
    // If the clock went back, the state moves with it.
    let anchor = anchor.saturating_sub(written.saturating_sub(now));
    Some(match kind {
        Kind::Bucket(Algorithm::TokenBucket | Algorithm::LeakyBucket) => {
            let [units, drops] = <[u64; 2]>::try_from(rest).ok()?.map(u128::from);
            State::Level(Level {
                stamp: anchor,
                drops: units * u128::from(limit.period.length()) + drops,
            })
        }
        Kind::Bucket(Algorithm::FixedWindow) | Kind::Lease | Kind::Offences => {
            let [count] = rest.try_into().ok()?;
            State::Slices(Slices::single(anchor, count))
        }
        Kind::Bucket(Algorithm::SlidingWindow | Algorithm::Concurrent) | Kind::OpenReports => {
            State::Slices(Slices { end: anchor, counts: rest.try_into().ok()? })
        }
    })
}
