//! The metrics of the whole process.

use super::series::Ruling;
use super::{Counter, Exposition, Histogram, LATENCY_BOUNDS, labels, logs, process};

const PACING_BOUNDS: &[f64] = &[0.0, 0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

/// How a call or a connection can fail.
#[derive(Debug, Default)]
pub struct Errors {
    pub invalid_request: Counter,
    pub no_rules: Counter,
    pub store: Counter,
    pub accept: Counter,
    pub connection: Counter,
    /// Calls turned away and connections closed to keep within the listeners' memory budget.
    pub memory: Counter,
}

#[derive(Debug, Default)]
pub struct Attempts {
    pub ok: Counter,
    pub failed: Counter,
}

pub struct Metrics {
    requests: [Counter; Ruling::ALL.len()],
    pub unknown_domain: Counter,
    pub errors: Errors,
    pub reloads: Attempts,
    pub snapshots: Attempts,
    pub decision_duration: Histogram,
    pub hold_delay: Histogram,
    pub proxy_delay: Histogram,
    pub connections_opened: Counter,
    pub connections_closed: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Default::default(),
            unknown_domain: Counter::default(),
            errors: Errors::default(),
            reloads: Attempts::default(),
            snapshots: Attempts::default(),
            decision_duration: Histogram::new(LATENCY_BOUNDS),
            hold_delay: Histogram::new(PACING_BOUNDS),
            proxy_delay: Histogram::new(PACING_BOUNDS),
            connections_opened: Counter::default(),
            connections_closed: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn requests(&self, verdict: Ruling) -> &Counter {
        &self.requests[verdict as usize]
    }

    pub fn write(&self, page: &mut Exposition) {
        page.gauge("tollbar_build_info", "Always 1.")
            .by("version", [(env!("CARGO_PKG_VERSION"), 1)]);
        let requests =
            Ruling::OF_REQUESTS.map(|ruling| (ruling.name(), self.requests(ruling).get()));
        page.counter("tollbar_requests_total", "Calls answered.").by("result", requests);
        page.counter("tollbar_unknown_domain_total", "Calls for a domain that has no rules.")
            .value(self.unknown_domain.get());
        let errors = [
            ("invalid_request", self.errors.invalid_request.get()),
            ("no_rules", self.errors.no_rules.get()),
            ("store", self.errors.store.get()),
            ("accept", self.errors.accept.get()),
            ("connection", self.errors.connection.get()),
            ("memory", self.errors.memory.get()),
        ];
        page.counter("tollbar_errors_total", "Calls and connections that failed.")
            .by("kind", errors);
        for (name, help, Attempts { ok, failed }) in [
            ("tollbar_reloads_total", "Attempts to load rules.", &self.reloads),
            ("tollbar_snapshots_total", "Writes of the state file.", &self.snapshots),
        ] {
            page.counter(name, help).by("result", [("ok", ok.get()), ("error", failed.get())]);
        }
        page.counter("tollbar_log_lines_lost_total", "Log lines that standard error did not take.")
            .value(logs::lost_lines());
        let closed = self.connections_closed.get();
        page.gauge("tollbar_connections", "Open connections on all listeners.")
            .value(self.connections_opened.get().saturating_sub(closed));

        page.histogram(
            "tollbar_decision_duration_seconds",
            "Time to decide a call, without pacing.",
        )
        .distribution(&labels([]), &self.decision_duration, 1.0);
        let mut delays =
            page.histogram("tollbar_pacing_delay_seconds", "Delays given by leaky buckets.");
        delays.distribution(&labels([("pacing", "hold")]), &self.hold_delay, 1.0);
        delays.distribution(&labels([("pacing", "proxy")]), &self.proxy_delay, 1.0);
        process::write(page);
    }
}
