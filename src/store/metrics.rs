//! The metrics of a shared store, which a process without one does not show.

use crate::rules::OnStoreFailure;
use crate::telemetry::{Counter, Exposition, Histogram, LATENCY_BOUNDS, labels};

const BATCH_BOUNDS: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0];

/// Why the store did not decide a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    Timeout,
    Connection,
    Reply,
    Overload,
}

impl Miss {
    pub(crate) const ALL: [Self; 4] =
        [Self::Timeout, Self::Connection, Self::Reply, Self::Overload];

    const fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Connection => "connection",
            Self::Reply => "reply",
            Self::Overload => "overload",
        }
    }
}

pub struct StoreMetrics {
    pub duration: Histogram,
    pub batch_size: Histogram,
    /// Indexed by [`Miss`].
    pub misses: [Counter; Miss::ALL.len()],
    /// Indexed by [`OnStoreFailure`].
    pub degraded: [Counter; OnStoreFailure::ALL.len()],
    pub remembered_refusals: Counter,
    pub disagreements: Counter,
    pub evicted_keys: Counter,
}

impl Default for StoreMetrics {
    fn default() -> Self {
        Self {
            // No round trip is as short as the first two.
            duration: Histogram::new(&LATENCY_BOUNDS[2..]),
            batch_size: Histogram::new(BATCH_BOUNDS),
            misses: Default::default(),
            degraded: Default::default(),
            remembered_refusals: Counter::default(),
            disagreements: Counter::default(),
            evicted_keys: Counter::default(),
        }
    }
}

impl StoreMetrics {
    pub fn missed_calls(&self) -> u64 {
        self.misses.iter().map(Counter::get).sum()
    }

    pub fn write(&self, page: &mut Exposition) {
        page.histogram("tollbar_store_duration_seconds", "Round trips to the store.").distribution(
            &labels([]),
            &self.duration,
            1.0,
        );
        page.histogram("tollbar_store_batch_size", "Requests in one script call.").distribution(
            &labels([]),
            &self.batch_size,
            1.0,
        );
        let misses = Miss::ALL.map(|miss| (miss.name(), self.misses[miss as usize].get()));
        page.counter("tollbar_store_errors_total", "Calls that the store did not decide.")
            .by("kind", misses);
        let degraded =
            OnStoreFailure::ALL.map(|policy| (policy.name(), self.degraded[policy as usize].get()));
        page.counter("tollbar_degraded_decisions_total", "Limits decided without the store.")
            .by("policy", degraded);
        page.counter("tollbar_remembered_refusals_total", "Refusals repeated without the store.")
            .value(self.remembered_refusals.get());
        page.counter("tollbar_store_disagreements_total", "Verdicts that the script got wrong.")
            .value(self.disagreements.get());
        page.counter("tollbar_store_evicted_keys_total", "Keys that a full store dropped.")
            .value(self.evicted_keys.get());
    }
}
