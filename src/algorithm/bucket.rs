//! One bucket at one instant: what it admits, what is left, and how long to wait.

use super::level::drops;
use super::{ASK_AGAIN_IN, Algorithm, Level, Limit, Micros, Now, Slices};

/// What a store keeps for a bucket. A bucket with no state is fresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Level(Level),
    Slices(Slices),
}

impl State {
    /// The same state on another clock, which reads `to` when this state's clock reads `from`.
    #[must_use]
    pub fn moved(mut self, from: Micros, to: Micros) -> Self {
        let (Self::Level(Level { stamp: anchor, .. }) | Self::Slices(Slices { end: anchor, .. })) =
            &mut self;
        *anchor = (*anchor + to).saturating_sub(from);
        self
    }
}

/// Why a bucket has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    Limit,
    QueueFull,
    /// The slot lies further off than the caller can wait.
    TooLate,
    /// All places for requests in flight are held.
    Concurrent,
    /// The client is blocked for an offence.
    Blocked,
    /// The shared store cannot be asked.
    Store,
}

/// A state brought up to `now` under a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket<'a> {
    limit: &'a Limit,
    now: Micros,
    state: State,
}

impl<'a> Bucket<'a> {
    #[inline(always)]
    pub(crate) fn new(limit: &'a Limit, stored: Option<&State>, now: Now) -> Self {
        let state = match (limit.algorithm.is_window(), stored) {
            (false, Some(State::Level(level))) => State::Level(level.advanced(limit, now.steady)),
            (false, _) => State::Level(Level::empty(now.steady)),
            (true, Some(State::Slices(slices))) => State::Slices(slices.advanced(limit, now)),
            (true, _) => State::Slices(Slices::empty(limit, now)),
        };
        Self { limit, now: now.steady, state }
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    fn is_leaky(&self) -> bool {
        self.limit.algorithm == Algorithm::LeakyBucket
    }

    #[inline]
    fn until_in_use(&self, units: u64) -> Micros {
        match &self.state {
            State::Level(level) => level.until(self.limit, self.now, drops(self.limit, units)),
            State::Slices(slices) => slices.until(self.limit, self.now, units),
        }
    }

    /// Why `need` units do not fit now, for a caller who accepts a slot up to `max_delay` away.
    #[inline]
    pub(crate) fn shortfall(&self, need: u64, max_delay: Micros) -> Option<Shortfall> {
        let Some(most) = self.limit.most_in_use(need) else {
            return Some(Shortfall::Limit);
        };
        let fits = match &self.state {
            State::Level(level) => level.ahead(self.limit, self.now) <= drops(self.limit, most),
            State::Slices(slices) => slices.total() <= self.limit.in_whole_limit(most),
        };
        match (fits, self.limit.algorithm) {
            (true, _) => (self.slot_in() > max_delay).then_some(Shortfall::TooLate),
            (false, Algorithm::LeakyBucket) => Some(Shortfall::QueueFull),
            (false, Algorithm::Concurrent) => Some(Shortfall::Concurrent),
            (false, _) => Some(Shortfall::Limit),
        }
    }

    /// The exact time until [`Bucket::shortfall`] finds none, or `None` if no wait could help. For
    /// requests in flight it is a guess, since any of them may end at any moment.
    pub(crate) fn wait(&self, need: u64, max_delay: Micros) -> Option<Micros> {
        let until_room = self.until_in_use(self.limit.most_in_use(need)?);
        if self.limit.algorithm == Algorithm::Concurrent && until_room > 0 {
            return Some(ASK_AGAIN_IN);
        }
        Some(until_room.max(self.slot_in().saturating_sub(max_delay)))
    }

    /// The time until a leaky bucket's next free slot. Other algorithms never delay.
    pub(crate) fn slot_in(&self) -> Micros {
        if self.is_leaky() { self.fresh_in() } else { 0 }
    }

    pub(crate) fn fresh_in(&self) -> Micros {
        self.until_in_use(0)
    }

    /// The units in use, debt included, rounded up.
    #[inline]
    pub(crate) fn in_use(&self) -> u64 {
        match &self.state {
            State::Level(level) => {
                let units = level.ahead(self.limit, self.now).div_ceil(drops(self.limit, 1));
                units.try_into().unwrap_or(u64::MAX)
            }
            State::Slices(slices) => slices.total().div_ceil(self.limit.replicas.into()),
        }
    }

    /// How many more calls of cost 1 fit now.
    #[inline]
    pub(crate) fn remaining(&self) -> u64 {
        self.limit.room().saturating_sub(self.in_use())
    }
}

/// Records `cost` in a bucket's stored state.
#[inline(always)]
pub(super) fn take(limit: &Limit, stored: &mut Option<State>, cost: u64, now: Now) {
    if matches!(stored, Some(State::Level(level)) if level.is_held_by_larger_limit(limit, now.steady))
    {
        return;
    }
    let mut state = Bucket::new(limit, stored.as_ref(), now).state;
    match &mut state {
        State::Level(level) => level.add(limit, cost),
        State::Slices(slices) => slices.add(limit, cost),
    }
    *stored = Some(state);
}

/// Gives `cost` back, never past full. A leaky bucket frees no slot: calls behind it would clump.
pub(super) fn refund(limit: &Limit, stored: &mut Option<State>, cost: u64, now: Now) {
    match stored {
        // It is not drained first: under a faster limit, that would give back more than the cost.
        Some(State::Level(level)) if limit.algorithm == Algorithm::TokenBucket => {
            level.remove(limit, cost);
        }
        Some(State::Slices(slices)) => {
            *slices = slices.advanced(limit, now);
            slices.remove(limit.in_whole_limit(cost));
        }
        _ => {}
    }
}
