//! One key of the table as bytes.

use bytes::{Buf, BufMut, TryGetError};

use super::{LoadError, Version};
use crate::algorithm::{Level, Micros, SLIDING_SLICES, Slices, State};
use crate::descriptor::BucketId;
use crate::store::memory::summary::{Summary, UNKNOWN_LIMIT};

/// Bounds on what a file may claim, which keep the algorithms' sums from overflowing.
const MAX_TIME: Micros = 1 << 60;
const MAX_COUNT: u64 = 1 << 56;
const MAX_DROPS: u128 = 1 << 120;

impl From<TryGetError> for LoadError {
    fn from(_: TryGetError) -> Self {
        Self::Damaged("a record is cut short")
    }
}

/// What follows a record's summary. One byte says which.
enum Shape {
    Level,
    /// Counts in this many slices of time: a window, places, open reports, a lease or offences.
    Slices {
        length: usize,
    },
}

impl From<Shape> for u8 {
    fn from(shape: Shape) -> Self {
        match shape {
            Shape::Level => 0,
            Shape::Slices { length } => length as u8,
        }
    }
}

impl TryFrom<u8> for Shape {
    type Error = LoadError;

    fn try_from(byte: u8) -> Result<Self, LoadError> {
        match byte.into() {
            0 => Ok(Self::Level),
            length @ 1..=SLIDING_SLICES => Ok(Self::Slices { length }),
            _ => Err(LoadError::Damaged("a record is of an unknown kind")),
        }
    }
}

pub(super) fn put(block: &mut Vec<u8>, bucket: BucketId, state: &State, summary: Summary) {
    bucket.0.iter().for_each(|&word| block.put_u64_le(word));
    block.put_u64_le(summary.fresh_at);
    block.put_u16_le(summary.limit_tag);
    block.put_f32_le(summary.in_use);
    block.put_u8(summary.has_refused.into());
    block.put_u8(summary.exhausted);
    match state {
        State::Level(level) => {
            block.put_u8(Shape::Level.into());
            block.put_u64_le(level.stamp);
            block.put_u128_le(level.drops);
        }
        State::Slices(slices) => {
            let length = slices.counts.iter().rposition(|&count| count > 0).unwrap_or(0) + 1;
            block.put_u8(Shape::Slices { length }.into());
            block.put_u64_le(slices.end);
            slices.counts[..length].iter().for_each(|&count| block.put_u64_le(count));
        }
    }
}

pub(super) fn get(
    block: &mut &[u8],
    version: Version,
) -> Result<(BucketId, State, Summary), LoadError> {
    let bucket = BucketId([block.try_get_u64_le()?, block.try_get_u64_le()?]);
    let fresh_at = get_time(block)?;
    let (limit_tag, in_use, has_refused) = match version {
        // It has the fraction in use, not the units. This keeps their order, and counts each as used.
        Version::One => (UNKNOWN_LIMIT, 2.0 + f32::from(block.try_get_u16_le()?), false),
        Version::Two => (block.try_get_u16_le()?, block.try_get_f32_le()?, block.try_get_u8()? > 0),
    };
    let exhausted = block.try_get_u8()?;
    let summary = Summary { fresh_at, in_use, exhausted, has_refused, limit_tag };
    let (shape, anchor) = (block.try_get_u8()?.try_into()?, get_time(block)?);
    let state = match shape {
        Shape::Level => {
            let drops = at_most(block.try_get_u128_le()?, MAX_DROPS)?;
            State::Level(Level { stamp: anchor, drops })
        }
        Shape::Slices { length } => {
            let mut counts = [0; SLIDING_SLICES];
            for count in &mut counts[..length] {
                *count = at_most(block.try_get_u64_le()?, MAX_COUNT)?;
            }
            State::Slices(Slices { end: anchor, counts })
        }
    };
    Ok((bucket, state, summary))
}

pub(crate) fn get_time(block: &mut &[u8]) -> Result<Micros, LoadError> {
    at_most(block.try_get_u64_le()?, MAX_TIME)
}

fn at_most<Number: Ord>(number: Number, most: Number) -> Result<Number, LoadError> {
    if number <= most { Ok(number) } else { Err(LoadError::Damaged("a number is out of range")) }
}
