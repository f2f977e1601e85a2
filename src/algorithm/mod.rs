//! The algorithms as pure functions of a limit, a state, the time and a cost.
//!
//! Two primitives cover them: a [`Level`] that drains at the rate (both buckets), and counts in
//! [`Slices`] of time (both windows, and requests in flight). [`settle`] decides one request
//! across all of its buckets.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod bucket;
mod calendar;
mod charge;
mod lease;
mod level;
mod limit;
mod offences;
mod period;
mod reports;
mod settle;
mod slices;
#[cfg(test)]
mod tests;
mod zone;

pub use bucket::State;
pub(crate) use bucket::{Bucket, Shortfall};
pub use calendar::Calendar;
pub(crate) use calendar::Grid;
pub(crate) use charge::{Action, Assumed, Charge, Extra, Reporting, Role, link_twins};
pub(crate) use lease::{LAPSED_LIFE, Lease, Leasing};
pub(crate) use level::Level;
pub use limit::{Algorithm, Kind, Limit, MAX_COUNT};
pub(crate) use offences::{Escalation, MAX_BLOCK_STEPS, Offences};
pub(crate) use period::DAY;
pub use period::{Period, Unit};
pub use reports::OpenReports;
pub(crate) use settle::{
    ASK_AGAIN_IN, Outcome, Settlement, USUAL_CHARGES, offences, settle, settle_refused,
};
pub use slices::Slices;
pub(crate) use slices::{SLIDING_SLICES, sliding_step};

/// A span of time, or an instant counted from the Unix epoch. Lua's doubles hold either exactly.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;

/// Longer waits saturate here (about 71 years), so that an instant plus a wait stays exact in Lua.
pub(crate) const MAX_WAIT: Micros = 1 << 51;

/// An instant on two clocks. State lives on the steady one, so a step of the wall clock neither
/// frees nor locks a bucket; the wall clock only places the end of a new fixed window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub steady: Micros,
    pub wall: Micros,
}

impl Now {
    /// An instant on which both clocks agree.
    pub const fn at(time: Micros) -> Self {
        Self { steady: time, wall: time }
    }
}
