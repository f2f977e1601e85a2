//! What processes use, from Linux's `/proc`, and the usual `process_*` metrics of this one.

use std::fmt::Display;
use std::fs;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::Exposition;

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub virtual_bytes: u64,
    pub threads: u64,
    pub started_after_boot: Duration,
}

/// `process` is a name in `/proc`. `None` once the process has gone, and on other systems.
pub(crate) fn usage_of(process: impl Display) -> Option<Usage> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // Fields are numbered as in proc_pid_stat(5). The second, the name, may hold spaces.
    let after_name = stat.rsplit_once(')')?.1;
    let field = |number: usize| after_name.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let time = |ticks| Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32;
    let (user_ticks, system_ticks, resident_pages) = (field(14)?, field(15)?, field(24)?);
    Some(Usage {
        cpu: time(user_ticks + system_ticks),
        resident_bytes: resident_pages * rustix::param::page_size() as u64,
        virtual_bytes: field(23)?,
        threads: field(20)?,
        started_after_boot: time(field(22)?),
    })
}

/// In seconds since 1970.
fn boot_time() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}

/// Leaves out what the system does not tell.
pub(super) fn write(page: &mut Exposition) {
    let Some(usage) = usage_of("self") else { return };
    page.counter("process_cpu_seconds_total", "User and system CPU time.")
        .value(usage.cpu.as_secs_f64());
    let started = boot_time().map(|boot| boot + usage.started_after_boot.as_secs());
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Memory in use.", Some(usage.resident_bytes)),
        ("process_virtual_memory_bytes", "Address space reserved.", Some(usage.virtual_bytes)),
        ("process_threads", "Threads.", Some(usage.threads)),
        ("process_start_time_seconds", "When the process started, as Unix time.", started),
        ("process_open_fds", "Open file descriptors.", open_files),
        ("process_max_fds", "The limit on file descriptors.", getrlimit(Resource::Nofile).current),
    ] {
        if let Some(value) = value {
            page.gauge(name, help).value(value);
        }
    }
}
