//! The looks at one bucket that wait for their report.
//!
//! They are counted in slices of time, so that each lapses by its own age, in fixed space.

use super::{Micros, SECOND, SLIDING_SLICES, Slices, State};

/// Longer than nearly any response takes.
const REPORT_LIFE: Micros = 15 * 60 * SECOND;
/// Looks that fall in one slice of this length lapse together.
pub(crate) const REPORT_STEP: Micros = REPORT_LIFE / SLIDING_SLICES as u64;

pub struct OpenReports(Slices);

impl OpenReports {
    pub fn new(stored: Option<&State>, now: Micros) -> Self {
        let kept = match stored {
            Some(State::Slices(slices)) => slices.shifted(REPORT_STEP, now),
            _ => None,
        };
        Self(kept.unwrap_or(Slices::single(now + REPORT_STEP, 0)))
    }

    pub fn count(&self) -> u64 {
        self.0.total()
    }

    /// When the newest lapses.
    pub fn fresh_at(&self) -> Micros {
        self.0.end + (SLIDING_SLICES as u64 - 1) * REPORT_STEP
    }

    pub(super) fn open(stored: &mut Option<State>, now: Micros) {
        let Self(mut slices) = Self::new(stored.as_ref(), now);
        slices.counts[0] += 1;
        *stored = Some(State::Slices(slices));
    }

    /// Returns whether one was open. The newest goes first, so that looks which are never reported
    /// grow old and lapse.
    pub(super) fn close(stored: &mut Option<State>, now: Micros) -> bool {
        let Self(mut slices) = Self::new(stored.as_ref(), now);
        let open = slices.total();
        if open > 0 {
            slices.remove(1);
            *stored = (open > 1).then_some(State::Slices(slices));
        }
        open > 0
    }
}
