//! A key's state and its summary in 24 bytes.

use super::Summary;
use crate::algorithm::{Level, Micros, SLIDING_SLICES, Slices, State};

/// With its 16-byte key, a slot must fit 40 bytes for a million keys to stay under 100 MB.
///
/// `touched` orders equally used windows by age; a level's stamp already does.
#[derive(Debug)]
pub(super) enum Slot {
    /// It is fresh `lasts` after its stamp.
    Level { exhausted: u8, limit_tag: u16, lasts: f32, stamp: Packed, drops: u64 },
    /// A fixed window, which is fresh at its end.
    Count { exhausted: u8, limit_tag: u16, touched: u32, end: Packed, count: u64 },
    /// A sliding window or open reports with one slice in use. `slice` is its count, and below that
    /// its age in [`AGE_BITS`].
    Slice { exhausted: u8, limit_tag: u16, touched: u32, end: Packed, lasts: f32, slice: u32 },
    /// Several slices, or numbers too large for the others.
    Boxed { exhausted: u8, limit_tag: u16, touched: u32, fresh_at: Packed, state: Box<State> },
}

const _: () = assert!(size_of::<Slot>() == 24);

const AGE_BITS: u32 = 4;
const _: () = assert!(SLIDING_SLICES <= 1 << AGE_BITS);

/// From the top: a time in 53 bits, `has_refused` in one, and `in_use` in ten.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packed(u64);

impl Packed {
    const REFUSED: u64 = 1 << 10;
    const TIME_SHIFT: u32 = 11;
    /// In the year 2255.
    const MAX_TIME: Micros = u64::MAX >> Self::TIME_SHIFT;
    /// `in_use` keeps its float's exponent and four more bits, so it is exact up to 32, and at most
    /// 6% low from 1/256 to 2^56.
    const IN_USE_SHIFT: u32 = 19;
    const LEAST_IN_USE: u32 = (1.0_f32 / 256.0).to_bits();

    #[inline]
    fn new(time: Micros, summary: Summary) -> Self {
        let in_use =
            summary.in_use.to_bits().saturating_sub(Self::LEAST_IN_USE) >> Self::IN_USE_SHIFT;
        let refused = if summary.has_refused { Self::REFUSED } else { 0 };
        Self(time << Self::TIME_SHIFT | refused | u64::from(in_use).min(Self::REFUSED - 1))
    }

    fn time(self) -> Micros {
        self.0 >> Self::TIME_SHIFT
    }

    fn has_refused(self) -> bool {
        self.0 & Self::REFUSED != 0
    }

    fn in_use(self) -> f32 {
        let in_use = (self.0 % Self::REFUSED) as u32;
        f32::from_bits((in_use << Self::IN_USE_SHIFT) + Self::LEAST_IN_USE)
    }
}

/// The lowest goes first among a limit's buckets: those that never refused, then the least used,
/// then the longest untouched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Worth(u128);

impl Slot {
    #[inline]
    pub(super) fn new(state: &State, summary: Summary, touched: u32) -> Self {
        let Summary { fresh_at, exhausted, limit_tag, .. } = summary;
        let pack = |time| Packed::new(time, summary);
        match *state {
            State::Level(Level { stamp, drops })
                if stamp <= Packed::MAX_TIME && drops <= u64::MAX.into() =>
            {
                let (lasts, drops) = (rounded_up(fresh_at.saturating_sub(stamp)), drops as u64);
                return Self::Level { exhausted, limit_tag, lasts, stamp: pack(stamp), drops };
            }
            State::Slices(ref slices @ Slices { end, ref counts }) if end <= Packed::MAX_TIME => {
                let age = counts.iter().position(|&count| count > 0).unwrap_or(0);
                let (count, is_alone) = (counts[age], counts[age] == slices.total());
                if is_alone && age == 0 && fresh_at == end {
                    return Self::Count { exhausted, limit_tag, touched, end: pack(end), count };
                }
                if is_alone && fresh_at >= end && count <= (u32::MAX >> AGE_BITS).into() {
                    let (end, lasts) = (pack(end), rounded_up(fresh_at - end));
                    let slice = (count as u32) << AGE_BITS | age as u32;
                    return Self::Slice { exhausted, limit_tag, touched, end, lasts, slice };
                }
            }
            _ => {}
        }
        let fresh_at = pack(fresh_at.min(Packed::MAX_TIME));
        Self::Boxed { exhausted, limit_tag, touched, fresh_at, state: Box::new(*state) }
    }

    #[inline]
    pub(super) fn state(&self) -> State {
        match *self {
            Self::Level { stamp, drops, .. } => {
                State::Level(Level { stamp: stamp.time(), drops: drops.into() })
            }
            Self::Count { end, count, .. } => State::Slices(Slices::single(end.time(), count)),
            Self::Slice { end, slice, .. } => {
                let mut slices = Slices::single(end.time(), 0);
                slices.counts[slice as usize % (1 << AGE_BITS)] = (slice >> AGE_BITS).into();
                State::Slices(slices)
            }
            Self::Boxed { ref state, .. } => **state,
        }
    }

    #[inline]
    pub(super) fn summary(&self) -> Summary {
        let (exhausted, limit_tag, packed, lasts) = match *self {
            Self::Level { exhausted, limit_tag, stamp: packed, lasts, .. }
            | Self::Slice { exhausted, limit_tag, end: packed, lasts, .. } => {
                (exhausted, limit_tag, packed, lasts as Micros)
            }
            Self::Count { exhausted, limit_tag, end: packed, .. }
            | Self::Boxed { exhausted, limit_tag, fresh_at: packed, .. } => {
                (exhausted, limit_tag, packed, 0)
            }
        };
        let (in_use, has_refused) = (packed.in_use(), packed.has_refused());
        Summary { fresh_at: packed.time() + lasts, in_use, exhausted, has_refused, limit_tag }
    }

    /// How far a level has drained towards fresh, from 0 to 1. Counts stay whole until they lapse.
    fn drained(&self, now: Micros) -> f64 {
        let fresh_at = self.summary().fresh_at;
        let stamp = match self {
            _ if now >= fresh_at => return 1.0,
            Self::Level { stamp, .. } => stamp.time(),
            Self::Boxed { state, .. } if let State::Level(level) = **state => level.stamp,
            _ => return 0.0,
        };
        now.saturating_sub(stamp) as f64 / fresh_at.saturating_sub(stamp).max(1) as f64
    }

    pub(crate) fn is_exhausted(&self, now: Micros) -> bool {
        self.drained(now) * 255.0 < f64::from(self.summary().exhausted)
    }

    fn in_use(&self, now: Micros) -> f64 {
        f64::from(self.summary().in_use) * (1.0 - self.drained(now))
    }

    /// Whether it holds more than one call of cost 1 leaves behind.
    pub(crate) fn is_used(&self, now: Micros) -> bool {
        self.summary().has_refused || self.in_use(now) > 1.0
    }

    pub(crate) fn worth(&self, now: Micros, touches: u32) -> Worth {
        let age = match *self {
            Self::Level { .. } => 0,
            Self::Count { touched, .. }
            | Self::Slice { touched, .. }
            | Self::Boxed { touched, .. } => touches.wrapping_sub(touched),
        };
        // The bits of non-negative floats sort as the floats do.
        let (has_refused, in_use) = (self.summary().has_refused, self.in_use(now).to_bits());
        Worth(u128::from(has_refused) << 96 | u128::from(in_use) << 32 | u128::from(!age))
    }
}

/// A span that a float holds exactly stays as it is, or each refusal would lengthen a bucket's life.
#[inline]
fn rounded_up(span: Micros) -> f32 {
    let lost_bits = (Micros::BITS - span.leading_zeros()).saturating_sub(f32::MANTISSA_DIGITS);
    let lost = (1 << lost_bits) - 1;
    ((span + lost) & !lost) as f32
}
