//! A bucket's state in 24 bytes, with what sweeping and eviction must know without the rules.

use crate::algorithm::{Bucket, Level, Limit, Micros, Now, Slices, State};

/// `used` for a full bucket. Debt doubles it.
const FULL: f32 = 32_767.0;

/// With its 16-byte key, a slot must fit 40 bytes for a million keys to stay under 100 MB.
#[derive(Debug)]
pub enum Slot {
    Level {
        exhausted: u8,
        used: u16,
        lasts: f32,
        stamp: Micros,
        drops: u64,
    },
    Count {
        exhausted: u8,
        used: u16,
        touched: u32,
        end: Micros,
        count: u64,
    },
    /// Sliding windows, and levels that need more than 64 bits.
    Boxed {
        exhausted: u8,
        used: u16,
        touched: u32,
        fresh_at: Micros,
        state: Box<State>,
    },
}

const _: () = assert!(size_of::<Slot>() == 24);

/// What a state means under its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub fresh_at: Micros,
    /// The fraction in use, in units of 1/[`FULL`]. A level's falls evenly to 0 at `fresh_at`.
    pub used: u16,
    /// For how many 255ths of the time until `fresh_at` the bucket admits nothing.
    pub exhausted: u8,
}

impl Summary {
    #[inline]
    pub fn new(state: &State, limit: &Limit, fresh_at: Micros) -> Self {
        let room = limit.in_whole_limit(limit.room()).max(1) as f32;
        let (in_use, exhausted) = match state {
            State::Level(level) => {
                let drops = u64::try_from(level.drops)
                    .map_or_else(|_| level.drops as f32, |drops| drops as f32);
                let in_use = drops / limit.period.length() as f32;
                (in_use, 1.0 - (room - limit.replicas as f32) / in_use)
            }
            State::Slices(slices) => {
                let in_use = slices.total() as f32;
                (in_use, if in_use >= room { 1.0 } else { 0.0 })
            }
        };
        // Casts saturate, and turn the NaN of an empty level into 0.
        Self {
            fresh_at,
            used: (in_use / room * FULL) as u16,
            exhausted: (exhausted * 255.0 + 0.99) as u8,
        }
    }

    pub fn at(state: &State, limit: &Limit, now: Now) -> Self {
        Self::new(state, limit, now.steady + Bucket::new(limit, Some(state), now).fresh_in())
    }
}

impl Slot {
    /// `touched` orders equally used windows by age; a level's stamp already does.
    #[inline]
    pub fn new(state: &State, summary: Summary, touched: u32) -> Self {
        let Summary { fresh_at, used, exhausted } = summary;
        match *state {
            State::Level(Level { stamp, drops }) if drops <= u64::MAX.into() => {
                let lasts = (fresh_at.saturating_sub(stamp) as f32).next_up();
                Self::Level { exhausted, used, lasts, stamp, drops: drops as u64 }
            }
            State::Slices(Slices { end, counts })
                if fresh_at == end && counts[1..].iter().all(|&count| count == 0) =>
            {
                Self::Count { exhausted, used, touched, end, count: counts[0] }
            }
            _ => Self::Boxed { exhausted, used, touched, fresh_at, state: Box::new(*state) },
        }
    }

    #[inline]
    pub fn state(&self) -> State {
        match *self {
            Self::Level { stamp, drops, .. } => State::Level(Level { stamp, drops: drops.into() }),
            Self::Count { end, count, .. } => State::Slices(Slices::single(end, count)),
            Self::Boxed { ref state, .. } => **state,
        }
    }

    pub fn summary(&self) -> Summary {
        let (exhausted, used, fresh_at) = match *self {
            Self::Level { exhausted, used, lasts, stamp, .. } => {
                (exhausted, used, stamp + lasts as Micros)
            }
            Self::Count { exhausted, used, end, .. } => (exhausted, used, end),
            Self::Boxed { exhausted, used, fresh_at, .. } => (exhausted, used, fresh_at),
        };
        Summary { fresh_at, used, exhausted }
    }

    /// How far a level has drained towards fresh, from 0 to 1. Counts stay whole until they lapse.
    fn drained(&self, now: Micros) -> f64 {
        let fresh_at = self.summary().fresh_at;
        let stamp = match self {
            _ if now >= fresh_at => return 1.0,
            Self::Level { stamp, .. } => *stamp,
            Self::Boxed { state, .. } if let State::Level(level) = **state => level.stamp,
            _ => return 0.0,
        };
        now.saturating_sub(stamp) as f64 / fresh_at.saturating_sub(stamp).max(1) as f64
    }

    pub fn is_exhausted(&self, now: Micros) -> bool {
        self.drained(now) * 255.0 < f64::from(self.summary().exhausted)
    }

    /// The lowest goes first from a full table: the least used, then the longest untouched.
    pub fn worth(&self, now: Micros, touches: u32) -> u128 {
        let used = (f64::from(self.summary().used) + 1.0) * (1.0 - self.drained(now));
        let age = match *self {
            Self::Level { .. } => 0,
            Self::Count { touched, .. } | Self::Boxed { touched, .. } => {
                touches.wrapping_sub(touched)
            }
        };
        // The bits of non-negative floats sort as the floats do.
        u128::from(used.to_bits()) << 32 | u128::from(!age)
    }
}
