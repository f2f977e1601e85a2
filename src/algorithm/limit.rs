//! A limit's parameters, and the sizes that follow from them.

use std::fmt;

use super::{Calendar, Grid, Micros, Period};

/// The largest count, burst or queue. Sums of a few of these stay exact in Lua's doubles.
pub const MAX_COUNT: u64 = 1 << 50;

/// The numbers are part of stored keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    TokenBucket = 0,
    LeakyBucket = 1,
    FixedWindow = 2,
    SlidingWindow = 3,
    /// Requests in flight. The limit's count is the places, and its period the lease.
    Concurrent = 4,
}

impl Algorithm {
    /// Those that limit a rate, among which a rule chooses with `algorithm`.
    pub const ALL: [Self; 4] =
        [Self::TokenBucket, Self::LeakyBucket, Self::FixedWindow, Self::SlidingWindow];

    pub const fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindow => "sliding_window",
            Self::Concurrent => "concurrent",
        }
    }

    /// Whether it counts in [`Slices`](super::Slices), and so has no burst or queue.
    pub(crate) const fn is_window(self) -> bool {
        matches!(self, Self::FixedWindow | Self::SlidingWindow | Self::Concurrent)
    }

    /// Whether its counts lapse a slice at a time.
    pub(crate) const fn slides(self) -> bool {
        matches!(self, Self::SlidingWindow | Self::Concurrent)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// What a stored key holds. A new kind of state gets a variant here, and every place that must
/// learn about it then stops compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The usage of a limit.
    Bucket(Algorithm),
    /// The looks at one bucket that wait for their report.
    OpenReports,
    /// One request's place in a bucket.
    Lease,
    /// How often a bucket has refused its client, and until when that is blocked.
    Offences,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub algorithm: Algorithm,
    /// Units per period, at most [`MAX_COUNT`]. 0 refuses everything.
    pub count: u64,
    pub period: Period,
    /// A token bucket's burst or a leaky bucket's queue. `None` follows `count`.
    pub size: Option<u64>,
    /// This process enforces one in this many parts of the limit.
    pub replicas: u32,
    /// Only a fixed window follows it.
    pub calendar: Calendar,
}

impl Limit {
    pub const fn new(algorithm: Algorithm, count: u64, period: Period) -> Self {
        Self { algorithm, count, period, size: None, replicas: 1, calendar: Calendar::DEFAULT }
    }

    /// `None` for requests in flight, whose `period` is a lease and must not be read as a rate's.
    #[inline]
    pub(crate) fn rate_period(&self) -> Option<Period> {
        (self.algorithm != Algorithm::Concurrent).then_some(self.period)
    }

    /// The boundaries of a fixed window, for clocks that read about `wall`.
    #[inline]
    pub fn grid(&self, wall: Micros) -> Grid {
        self.calendar.grid(self.period, wall)
    }

    /// This process's part of `amount`: rounded down, but not from something to nothing.
    pub(crate) fn share_of(&self, amount: u64) -> u64 {
        match self.replicas {
            1 => amount,
            replicas => (amount / u64::from(replicas)).max(amount.min(1)),
        }
    }

    /// States are kept in terms of the whole limit, so one of N replicas records each unit N times.
    /// That divides rates exactly, and lets a replica carry on from a shared store's state.
    pub(crate) fn in_whole_limit(&self, units: u64) -> u64 {
        units.saturating_mul(self.replicas.into())
    }

    /// This process's part of the burst, the queue or the window's count.
    pub(crate) fn own_size(&self) -> u64 {
        self.share_of(self.size.unwrap_or(self.count))
    }

    /// How many calls of cost 1 a fresh bucket admits at once.
    pub fn room(&self) -> u64 {
        match self.algorithm {
            _ if self.count == 0 => 0,
            Algorithm::LeakyBucket => self.own_size() + 1,
            _ => self.own_size(),
        }
    }

    /// The largest cost that can ever be admitted. A leaky bucket's queue counts only the slots
    /// ahead of a call, so without a bound one huge cost would close it for years.
    pub(crate) fn capacity(&self) -> u64 {
        match self.algorithm {
            Algorithm::LeakyBucket if self.count > 0 => self.own_size() + self.share_of(self.count),
            _ => self.room(),
        }
    }

    /// The most that may be in use for `need` more to fit, or `None` if it never fits.
    pub(crate) fn most_in_use(&self, need: u64) -> Option<u64> {
        if self.count == 0 || need > self.capacity() {
            return None;
        }
        // A leaky bucket's queue counts the slots ahead of a call, not the call's own.
        Some(
            self.room() - if self.algorithm == Algorithm::LeakyBucket { need.min(1) } else { need },
        )
    }

    /// A charge adds nothing above this: debt is capped at one extra capacity.
    pub(crate) fn ceiling(&self) -> u64 {
        2 * self.capacity()
    }

    /// A level that a larger limit filled counts as at most this, or lowering a limit could lock
    /// clients out for years. It takes a whole period to drain to where a call fits, by which time
    /// the larger limit has refilled too, so switching between the two gains nothing.
    pub(crate) fn max_level(&self) -> u64 {
        self.ceiling().max(self.room() + self.count.div_ceil(self.replicas.into()))
    }
}
