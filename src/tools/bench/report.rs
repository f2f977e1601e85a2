//! Counting answers, and the report made from them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::Plan;
use super::messages::{CallResult, Failure};
use super::process::Meter;
use super::schedule::Call;

/// Latencies are kept to three digits, up to an hour.
const MAX_NANOS: u64 = 3_600_000_000_000;

/// The measured part of a run. A decision is a call answered OK or OVER_LIMIT.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// From the end of the warm-up to the last answer.
    pub seconds: f64,
    pub decisions_per_second: f64,
    pub ok: u64,
    pub over_limit: u64,
    pub errors: u64,
    pub errors_by_cause: BTreeMap<&'static str, u64>,
    /// Decisions that took longer than the timeout.
    pub late: u64,
    pub reconnects: u64,
    pub latency_us: Latency,
    /// 1.0 is a whole core. `None` where there is no `/proc`.
    pub generator_cpu_share: Option<f64>,
    pub generator_cpu_us_per_call: Option<f64>,
    /// The longest that the generator was kept from running while it polled for a due call.
    pub generator_stall_us: f64,
    /// Those of the plan's processes that were still running at the end.
    pub processes: Vec<ProcessUse>,
}

/// Of decisions, in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ProcessUse {
    pub pid: u32,
    pub cpu_share: f64,
    pub cpu_us_per_decision: f64,
    pub resident_bytes: u64,
}

impl Report {
    pub fn decisions(&self) -> u64 {
        self.ok + self.over_limit
    }

    /// Such as `3 never answered, 2 reset by the server`.
    pub fn error_causes(&self) -> String {
        let cause = |(cause, &count)| format!("{} {cause}", HumanCount(count));
        self.errors_by_cause.iter().map(cause).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = HumanCount(self.decisions_per_second.round() as u64);
        writeln!(out, "decisions/s  {rate} over {:.2} s", self.seconds)?;
        let [ok, over_limit, errors, late] =
            [self.ok, self.over_limit, self.errors, self.late].map(HumanCount);
        writeln!(out, "answers      {ok} OK, {over_limit} over limit, {errors} errors")?;
        if self.errors > 0 {
            writeln!(out, "errors       {}", self.error_causes())?;
        }
        let Latency { p50, p90, p99, p99_9, max } = self.latency_us;
        write!(out, "latency, ms")?;
        for (name, micros) in
            [("p50", p50), ("p90", p90), ("p99", p99), ("p99.9", p99_9), ("max", max)]
        {
            write!(out, "  {name} {:.3}", micros / 1e3)?;
        }
        writeln!(out, "\nlate         {late} past the timeout")?;
        if self.reconnects > 0 {
            writeln!(out, "reconnects   {}", self.reconnects)?;
        }
        if let Some((share, micros)) = self.generator_cpu_share.zip(self.generator_cpu_us_per_call)
        {
            writeln!(out, "generator    {:.0}% of a core, {micros:.2} µs a call", share * 100.0)?;
        }
        if self.generator_stall_us > 0.0 {
            writeln!(out, "own stall    {:.3} ms at most", self.generator_stall_us / 1e3)?;
        }
        for process in &self.processes {
            writeln!(
                out,
                "pid {:<8} {:.0}% of a core, {:.2} µs a decision, {} resident",
                process.pid,
                process.cpu_share * 100.0,
                process.cpu_us_per_decision,
                HumanBytes(process.resident_bytes)
            )?;
        }
        Ok(())
    }
}

pub(super) struct Measurements {
    pub reconnects: u64,
    warmup: Duration,
    timeout: Duration,
    over_limit: u64,
    late: u64,
    failures: BTreeMap<&'static str, u64>,
    nanos: Histogram<u64>,
    last_ending: Duration,
    longest_stall: Duration,
}

impl Measurements {
    pub(super) fn new(plan: &Plan) -> anyhow::Result<Self> {
        Ok(Self {
            reconnects: 0,
            warmup: plan.warmup,
            timeout: if plan.timeout.is_zero() { Duration::MAX } else { plan.timeout },
            over_limit: 0,
            late: 0,
            failures: BTreeMap::new(),
            nanos: Histogram::new_with_max(MAX_NANOS, 3)?,
            last_ending: Duration::ZERO,
            longest_stall: Duration::ZERO,
        })
    }

    pub(super) fn record(&mut self, call: Call, outcome: CallResult, now: Duration) {
        if !call.is_measured {
            return;
        }
        self.last_ending = now;
        if let CallResult::Failed(failure) = outcome {
            *self.failures.entry(failure.describe()).or_default() += 1;
            return;
        }
        let latency = now.saturating_sub(call.start);
        self.nanos.saturating_record(latency.as_nanos() as u64);
        self.over_limit += u64::from(outcome == CallResult::OverLimit);
        self.late += u64::from(latency > self.timeout);
    }

    /// Notes that the generator wanted to go on at `from`, and could at `to`.
    pub(crate) fn record_stall(&mut self, from: Duration, to: Duration) {
        if to > self.warmup {
            self.longest_stall = self.longest_stall.max(to - from);
        }
    }

    /// Of the `calls` that the run owed, those that were never recorded count as unanswered.
    pub(super) fn report(mut self, calls: u64, meter: &Meter) -> Report {
        let decisions = self.nanos.len();
        let errors = calls - decisions;
        let unanswered = errors - self.failures.values().sum::<u64>();
        if unanswered > 0 {
            self.failures.insert(Failure::Unanswered.describe(), unanswered);
        }
        let seconds = self.last_ending.saturating_sub(self.warmup).as_secs_f64();
        let micros_at = |quantile| self.nanos.value_at_quantile(quantile) as f64 / 1e3;
        let share = |cpu: Duration| cpu.div_duration_f64(meter.elapsed());
        let micros_each = |cpu: Duration, count: u64| cpu.as_secs_f64() * 1e6 / count.max(1) as f64;
        let generator_cpu = meter.generator_cpu();
        let processes = meter.watched().map(|(pid, usage)| ProcessUse {
            pid,
            cpu_share: share(usage.cpu),
            cpu_us_per_decision: micros_each(usage.cpu, decisions),
            resident_bytes: usage.resident_bytes,
        });
        Report {
            seconds,
            decisions_per_second: if seconds > 0.0 { decisions as f64 / seconds } else { 0.0 },
            ok: decisions - self.over_limit,
            over_limit: self.over_limit,
            errors,
            errors_by_cause: self.failures,
            late: self.late,
            reconnects: self.reconnects,
            latency_us: Latency {
                p50: micros_at(0.5),
                p90: micros_at(0.9),
                p99: micros_at(0.99),
                p99_9: micros_at(0.999),
                max: micros_at(1.0),
            },
            generator_cpu_share: generator_cpu.map(share),
            generator_cpu_us_per_call: generator_cpu.map(|cpu| micros_each(cpu, calls)),
            generator_stall_us: self.longest_stall.as_secs_f64() * 1e6,
            processes: processes.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_stall_after_the_warm_up_is_reported() {
        let plan = Plan { warmup: Duration::from_millis(100), ..Plan::default() };
        let mut measurements = Measurements::new(&plan).unwrap();
        for (from, to) in [(0, 90), (200, 207), (300, 301)] {
            measurements.record_stall(Duration::from_millis(from), Duration::from_millis(to));
        }
        let report = measurements.report(0, &Meter::start(&[]).unwrap());
        assert!(report.to_string().contains("own stall    7.000 ms at most"), "{report}");
    }
}
