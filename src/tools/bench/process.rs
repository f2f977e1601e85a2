//! CPU time and memory of processes during a run.

use std::time::{Duration, Instant};

use anyhow::Context;

use crate::telemetry::process::{Usage, usage_of};

const THIS_THREAD: &str = "thread-self";

/// Measures the generator's thread and the watched processes from a starting point.
pub(super) struct Meter {
    since: Instant,
    generator: Option<Usage>,
    watched: Vec<(u32, Usage)>,
}

impl Meter {
    pub(super) fn start(pids: &[u32]) -> anyhow::Result<Self> {
        let watch = |&pid: &u32| {
            let usage = usage_of(pid).with_context(|| format!("no process {pid} in /proc"))?;
            Ok((pid, usage))
        };
        let watched = pids.iter().map(watch).collect::<anyhow::Result<_>>()?;
        Ok(Self { since: Instant::now(), generator: usage_of(THIS_THREAD), watched })
    }

    pub(super) fn restart(&mut self) {
        self.since = Instant::now();
        self.generator = usage_of(THIS_THREAD);
        for (pid, usage) in &mut self.watched {
            *usage = usage_of(pid).unwrap_or(*usage);
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    pub(crate) fn generator_cpu(&self) -> Option<Duration> {
        Some(usage_of(THIS_THREAD)?.cpu.saturating_sub(self.generator?.cpu))
    }

    /// The CPU time used so far and the memory held now, by the processes that still run.
    pub(super) fn watched(&self) -> impl Iterator<Item = (u32, Usage)> {
        self.watched.iter().filter_map(|&(pid, before)| {
            let now = usage_of(pid)?;
            Some((pid, Usage { cpu: now.cpu.saturating_sub(before.cpu), ..now }))
        })
    }
}
