//! Says in the log when limits are not being shared, with the cause and the cure.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::metrics::{Miss, StoreMetrics};

const LOG_EVERY: Duration = Duration::from_secs(60);
/// How long after its last miss the store still counts as slow.
const SLOW_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Notice {
    /// The misses of each kind that the log has told of.
    logged: [u64; Miss::ALL.len()],
    last_logged: Option<Instant>,
    /// The number of all misses, and when it was seen to grow.
    last_miss: Option<(u64, Instant)>,
}

impl Notice {
    /// Call about once a second. `replicas` is `None` if they could not be counted.
    pub fn update(&mut self, metrics: &StoreMetrics, replicas: Option<u32>) {
        let misses = metrics.misses.each_ref().map(|misses| misses.get());
        let total = misses.iter().sum();
        if total > self.last_miss.map_or(0, |(seen, _)| seen) {
            self.last_miss = Some((total, Instant::now()));
        }
        if misses == self.logged || self.last_logged.is_some_and(|at| at.elapsed() < LOG_EVERY) {
            return;
        }
        let new = |miss: Miss| misses[miss as usize] - self.logged[miss as usize];
        let calls: u64 = Miss::ALL.map(new).iter().sum();
        let (cause, cure) = explain(Miss::ALL.into_iter().max_by_key(|&miss| new(miss)));
        tracing::warn!(calls, cause, cure, replicas, "limits are not being shared");
        if replicas.is_none() {
            tracing::warn!(
                "the replicas could not be counted, so this one admits each limit in full; set --replicas"
            );
        }
        (self.logged, self.last_logged) = (misses, Some(Instant::now()));
    }

    pub fn has_recent_miss(&self) -> bool {
        self.last_miss.is_some_and(|(_, at)| at.elapsed() < SLOW_FOR)
    }
}

fn explain(commonest: Option<Miss>) -> (&'static str, &'static str) {
    match commonest {
        Some(Miss::Timeout) => (
            "the store answers too late for the caller's timeout",
            "raise `timeout` in Envoy's rate limit filter, or use a nearer or less busy store",
        ),
        Some(Miss::Overload) => (
            "calls come faster than the store can take them",
            "give the store more CPU, or use a Cluster",
        ),
        Some(Miss::Connection | Miss::Reply) | None => (
            "the store cannot be reached, or refuses to write",
            "see the last \"cannot use the store\" line of this log",
        ),
    }
}
