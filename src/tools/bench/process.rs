//! CPU time and memory of processes, from Linux's `/proc`.

use std::time::{Duration, Instant};

use anyhow::Context;

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    pub resident_bytes: u64,
}

/// `None` once the process has gone, and on other systems.
fn usage_of(process: impl std::fmt::Display) -> Option<Usage> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // Fields are numbered as in proc_pid_stat(5). The second, the name, may hold spaces.
    let after_name = stat.rsplit_once(')')?.1;
    let field = |number: usize| after_name.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let (user_ticks, system_ticks, resident_pages) = (field(14)?, field(15)?, field(24)?);
    let ticks_per_second = rustix::param::clock_ticks_per_second() as u32;
    Some(Usage {
        cpu: Duration::from_secs(user_ticks + system_ticks) / ticks_per_second,
        resident_bytes: resident_pages * rustix::param::page_size() as u64,
    })
}

const THIS_THREAD: &str = "thread-self";

/// Measures the generator's thread and the watched processes from a starting point.
pub struct Meter {
    since: Instant,
    generator: Option<Usage>,
    watched: Vec<(u32, Usage)>,
}

impl Meter {
    pub fn start(pids: &[u32]) -> anyhow::Result<Self> {
        let watch = |&pid: &u32| {
            let usage = usage_of(pid).with_context(|| format!("no process {pid} in /proc"))?;
            Ok((pid, usage))
        };
        let watched = pids.iter().map(watch).collect::<anyhow::Result<_>>()?;
        Ok(Self { since: Instant::now(), generator: usage_of(THIS_THREAD), watched })
    }

    pub fn restart(&mut self) {
        self.since = Instant::now();
        self.generator = usage_of(THIS_THREAD);
        for (pid, usage) in &mut self.watched {
            *usage = usage_of(pid).unwrap_or(*usage);
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    pub fn generator_cpu(&self) -> Option<Duration> {
        Some(usage_of(THIS_THREAD)?.cpu.saturating_sub(self.generator?.cpu))
    }

    /// The CPU time used so far and the memory held now, by the processes that still run.
    pub fn watched(&self) -> impl Iterator<Item = (u32, Usage)> {
        self.watched.iter().filter_map(|&(pid, before)| {
            let now = usage_of(pid)?;
            Some((pid, Usage { cpu: now.cpu.saturating_sub(before.cpu), ..now }))
        })
    }
}
