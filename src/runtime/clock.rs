//! The time, real or set by hand.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

// The same as the standard one, except that it follows a test's paused time.
use tokio::time::Instant;

use crate::algorithm::{MILLISECOND, Micros, Now};

/// Smaller differences are the noise of reading two clocks, and would only blur window boundaries.
const SMALLEST_STEP: Micros = 100 * MILLISECOND;

/// Steady time starts at the wall clock's reading and never steps.
#[derive(Debug)]
pub struct Clock {
    /// `None` for a manual clock.
    started: Option<Instant>,
    base: AtomicU64,
    wall_ahead: AtomicI64,
}

impl Clock {
    pub fn system() -> Self {
        Self::system_from(wall_time())
    }

    /// A running clock that reads `time` now.
    pub fn system_from(time: Micros) -> Self {
        Self { started: Some(Instant::now()), ..Self::manual(time) }
    }

    /// A clock that stands still until it is [`set`](Self::set).
    pub fn manual(time: Micros) -> Self {
        Self { started: None, base: time.into(), wall_ahead: 0.into() }
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.started.is_none()
    }

    pub fn now(&self) -> Now {
        let steady = self.base.load(Relaxed) + self.started.map_or(0, |at| micros(at.elapsed()));
        Now { steady, wall: steady.saturating_add_signed(self.wall_ahead.load(Relaxed)) }
    }

    /// Moves a manual clock.
    pub fn set(&self, time: Micros) {
        self.base.store(time, Relaxed);
    }

    /// Notes what the wall clock reads now, in case it has stepped.
    pub fn follow_wall(&self, wall: Micros) {
        let now = self.now();
        if now.wall.abs_diff(wall) >= SMALLEST_STEP {
            self.wall_ahead.store(wall as i64 - now.steady as i64, Relaxed);
        }
    }
}

pub fn wall_time() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros)
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}
