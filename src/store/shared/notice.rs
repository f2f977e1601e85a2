//! Says in the log when limits are not being shared, with the cause and the cure.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::Problem;
use crate::store::metrics::{Miss, StoreMetrics};
use crate::store::redis::Faults;

const LOG_EVERY: Duration = Duration::from_secs(60);
/// How long after its last miss the store still counts as slow.
const SLOW_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Notice {
    /// The misses of each kind at the last update.
    seen: [u64; Miss::ALL.len()],
    /// Why calls last missed the store, and when.
    latest: Option<(Problem, Instant)>,
    unlogged_calls: u64,
    last_logged: Option<Instant>,
}

impl Notice {
    /// Call about once a second. `replicas` is `None` if they could not be counted.
    pub(super) fn update(
        &mut self,
        metrics: &StoreMetrics,
        faults: &Faults,
        replicas: Option<u32>,
    ) {
        let misses = metrics.misses.each_ref().map(|misses| misses.get());
        let seen = std::mem::replace(&mut self.seen, misses);
        let new = |miss: Miss| misses[miss as usize] - seen[miss as usize];
        let kinds = Miss::ALL.into_iter().filter(|&miss| new(miss) > 0);
        if let Some(commonest) = kinds.max_by_key(|&miss| new(miss)) {
            self.latest = Some((explain(commonest, faults), Instant::now()));
            self.unlogged_calls += Miss::ALL.map(new).iter().sum::<u64>();
        }

        let is_due =
            self.unlogged_calls > 0 && self.last_logged.is_none_or(|at| at.elapsed() >= LOG_EVERY);
        let Some((Problem { cause, cure }, _)) = self.latest.as_ref().filter(|_| is_due) else {
            return;
        };
        let calls = std::mem::take(&mut self.unlogged_calls);
        tracing::warn!(calls, cause, cure, replicas, "limits are not being shared");
        if replicas.is_none() {
            tracing::warn!(
                "the replicas could not be counted, so this one admits each limit in full; set --replicas"
            );
        }
        self.last_logged = Some(Instant::now());
    }

    /// Set while the store counts as slow.
    pub(crate) fn recent_problem(&self) -> Option<&Problem> {
        self.latest.as_ref().filter(|(_, at)| at.elapsed() < SLOW_FOR).map(|(problem, _)| problem)
    }
}

fn explain(miss: Miss, faults: &Faults) -> Problem {
    let problem = |cause: &str, cure| Problem { cause: cause.into(), cure };
    match miss {
        Miss::Timeout => problem(
            "the store answers too late for the caller's timeout",
            "raise `timeout` in Envoy's rate limit filter, or use a nearer or less busy store",
        ),
        Miss::Overload => problem(
            "calls come faster than the store can take them",
            "give the store more CPU, or use a Cluster",
        ),
        Miss::Connection | Miss::Reply => faults.latest().unwrap_or_else(|| {
            problem("the store could not be used for a moment", "see the store's own log")
        }),
    }
}
