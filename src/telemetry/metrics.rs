//! Every metric's name and meaning, and the handles that record them.

use std::sync::Arc;

use metrics::{Counter, Gauge, Histogram};

use super::by_rule;
use super::latency::{self, Latencies};
use super::page::Page;
use super::registry::Registry;
use super::series::{Ruling, Series, Tally};
use crate::rules::OnStoreFailure;

const DECISION_SECONDS: &str = "tollbar_decision_duration_seconds";
const PACING_SECONDS: &str = "tollbar_pacing_delay_seconds";
const STORE_SECONDS: &str = "tollbar_store_duration_seconds";
const BATCH_SIZE: &str = "tollbar_store_batch_size";
const PACING_BUCKETS: [f64; 11] = [0.0, 0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
const BATCH_BUCKETS: [f64; 8] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0];
/// The name and help of each counter whose series come and go with the rules.
pub(super) const RULE_COUNTERS: [(&str, &str); 5] = [
    ("tollbar_decisions_total", "Descriptors decided by a rule."),
    ("tollbar_refusals_total", "Refusals, shadow ones included."),
    ("tollbar_hits_total", "Summed costs asked of a rule."),
    ("tollbar_near_limit_total", "Admitted hits above the near-limit ratio."),
    ("tollbar_unmatched_total", "Descriptors that no limit applies to."),
];
/// With more series than this, those that have counted nothing are left out of a scrape.
const MAX_IDLE_SERIES: usize = 1_000;

/// How a call can fail.
#[derive(Debug, Default)]
pub struct Errors {
    pub invalid_request: Tally,
    pub no_rules: Tally,
    pub store: Tally,
    pub accept: Tally,
    pub connection: Tally,
}

/// The whole process's metrics. Those that upstream's names also report are [`Tally`]s.
pub struct Metrics {
    registry: Registry,
    /// Indexed by [`Ruling`], of which a whole request is never `Lifted`.
    requests: [Tally; 3],
    pub unknown_domain: Tally,
    pub errors: Errors,
    pub reloads_ok: Tally,
    pub reloads_failed: Tally,
    pub decision_duration: Histogram,
    decision_latencies: Arc<Latencies>,
    pub hold_delay: Histogram,
    pub proxy_delay: Histogram,
    pub connections: Gauge,
    pub snapshots_ok: Counter,
    pub snapshots_failed: Counter,
}

#[derive(Clone)]
pub struct StoreMetrics {
    pub duration: Histogram,
    pub batch_size: Histogram,
    pub timeout: Counter,
    pub connection: Counter,
    pub reply: Counter,
    pub overload: Counter,
    pub remembered_refusals: Counter,
    /// Indexed by [`OnStoreFailure`].
    pub degraded: [Counter; 4],
}

/// What the limiter holds at the moment of a scrape.
#[derive(Debug, Default)]
pub struct Readings {
    pub series: Vec<Arc<Series>>,
    pub unmatched: Vec<(Arc<str>, u64)>,
    pub rules: usize,
    pub rules_stale: bool,
    pub keys: usize,
    pub max_keys: usize,
    pub evicted_exhausted: u64,
    pub evicted_other: u64,
    pub held: usize,
    pub max_held: usize,
    pub lifts: usize,
    pub store_up: Option<bool>,
}

impl Readings {
    pub fn shows_idle(&self) -> bool {
        self.series.len() <= MAX_IDLE_SERIES
    }

    pub fn shown_series(&self) -> impl Iterator<Item = &Series> {
        let all = self.series.iter().map(Arc::as_ref);
        all.filter(|series| self.shows_idle() || !series.is_unused())
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new(&[
            (STORE_SECONDS, &latency::BOUNDS[2..]),
            (PACING_SECONDS, &PACING_BUCKETS),
            (BATCH_SIZE, &BATCH_BUCKETS),
        ]);
        registry
            .gauge("tollbar_build_info", "Always 1.", &[("version", env!("CARGO_PKG_VERSION"))])
            .set(1);
        let pacing = |mode| {
            registry.histogram(
                PACING_SECONDS,
                "Delays given by leaky buckets.",
                &[("pacing", mode)],
            )
        };
        let snapshots = |result| {
            registry.counter(
                "tollbar_snapshots_total",
                "Writes of the state file.",
                &[("result", result)],
            )
        };
        let decision_latencies = Arc::<Latencies>::default();
        Self {
            requests: Default::default(),
            unknown_domain: Tally::default(),
            errors: Errors::default(),
            reloads_ok: Tally::default(),
            reloads_failed: Tally::default(),
            decision_duration: Histogram::from_arc(decision_latencies.clone()),
            decision_latencies,
            hold_delay: pacing("hold"),
            proxy_delay: pacing("proxy"),
            connections: registry.gauge(
                "tollbar_connections",
                "Open connections on all listeners.",
                &[],
            ),
            snapshots_ok: snapshots("ok"),
            snapshots_failed: snapshots("error"),
            registry,
        }
    }
}

impl Metrics {
    /// For a limiter that nobody scrapes: histograms would queue samples for ever.
    pub fn without_histograms() -> Self {
        let [decision_duration, hold_delay, proxy_delay] = [(); 3].map(|()| Histogram::noop());
        Self { decision_duration, hold_delay, proxy_delay, ..Self::default() }
    }

    pub fn requests(&self, verdict: Ruling) -> &Tally {
        &self.requests[verdict as usize % self.requests.len()]
    }

    /// What `decision_duration` has recorded.
    pub fn decision_latencies(&self) -> &Latencies {
        &self.decision_latencies
    }

    /// Registers the store's metrics, which a process without a store does not show.
    pub fn store(&self) -> StoreMetrics {
        let registry = &self.registry;
        let errors = |kind| {
            registry.counter(
                "tollbar_store_errors_total",
                "Store calls that failed.",
                &[("kind", kind)],
            )
        };
        let degraded = |policy: OnStoreFailure| {
            let help = "Limits decided without the store.";
            registry.counter("tollbar_degraded_decisions_total", help, &[("policy", policy.name())])
        };
        StoreMetrics {
            duration: registry.histogram(STORE_SECONDS, "Round trips to the store.", &[]),
            batch_size: registry.histogram(BATCH_SIZE, "Requests in one script call.", &[]),
            timeout: errors("timeout"),
            connection: errors("connection"),
            reply: errors("reply"),
            overload: errors("overload"),
            remembered_refusals: registry.counter(
                "tollbar_remembered_refusals_total",
                "Refusals repeated without asking the store.",
                &[],
            ),
            degraded: OnStoreFailure::ALL.map(degraded),
        }
    }

    pub fn upkeep(&self) {
        self.registry.upkeep();
    }

    /// The Prometheus text. It takes a while with many rules, so keep it off the workers.
    pub fn render(&self, readings: &Readings, page: &mut Page) {
        let scrape = Registry::new(&[]);
        self.add_process(&scrape, readings);
        let help = "Time to decide a call, without pacing.";
        *page.end() += &self.decision_latencies.render(DECISION_SECONDS, help, &[], 1.0);
        *page.end() += &self.registry.render();
        *page.end() += &scrape.render();
        by_rule::render(readings, page);
    }

    fn add_process(&self, scrape: &Registry, readings: &Readings) {
        let by_label = |name, help, label, values: &[(&str, u64)]| {
            for (value, count) in values {
                scrape.counter(name, help, &[(label, value)]).absolute(*count);
            }
        };
        let requests = [Ruling::Ok, Ruling::OverLimit, Ruling::Shadow]
            .map(|verdict| (verdict.name(), self.requests(verdict).get()));
        by_label("tollbar_requests_total", "Calls answered.", "result", &requests);
        let errors = [
            ("invalid_request", self.errors.invalid_request.get()),
            ("no_rules", self.errors.no_rules.get()),
            ("store", self.errors.store.get()),
            ("accept", self.errors.accept.get()),
            ("connection", self.errors.connection.get()),
        ];
        by_label("tollbar_errors_total", "Calls and connections that failed.", "kind", &errors);
        let reloads = [("ok", self.reloads_ok.get()), ("error", self.reloads_failed.get())];
        by_label("tollbar_reloads_total", "Attempts to load rules.", "result", &reloads);
        let evictions =
            [("exhausted", readings.evicted_exhausted), ("other", readings.evicted_other)];
        by_label(
            "tollbar_evictions_total",
            "Buckets dropped from a full table.",
            "bucket",
            &evictions,
        );
        (scrape.counter(
            "tollbar_unknown_domain_total",
            "Calls for a domain that has no rules.",
            &[],
        ))
        .absolute(self.unknown_domain.get());

        let store_up = readings
            .store_up
            .map(|up| ("tollbar_store_up", "1 while every store server answers.", up.into()));
        let gauges = [
            ("tollbar_keys", "Buckets in the table.", readings.keys),
            ("tollbar_max_keys", "The table's cap.", readings.max_keys),
            ("tollbar_held_calls", "Calls waiting for a leaky bucket's slot.", readings.held),
            ("tollbar_max_held_calls", "The cap on held calls.", readings.max_held),
            ("tollbar_rules", "Rules in force.", readings.rules),
            (
                "tollbar_rules_stale",
                "1 while the latest rules could not be loaded.",
                readings.rules_stale.into(),
            ),
            ("tollbar_lifts", "Lifts in force.", readings.lifts),
        ];
        for (name, help, value) in gauges.into_iter().chain(store_up) {
            scrape.gauge(name, help, &[]).set(value as f64);
        }
    }
}
