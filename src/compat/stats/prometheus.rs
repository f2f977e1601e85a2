//! Upstream's stats in the Prometheus text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use metrics_exporter_prometheus::formatting::{sanitize_label_key, sanitize_metric_name};

use super::mapper::{Kind, Mapped, Mapper};
use super::{RESPONSE_TIME, counters};
use crate::telemetry::metrics::{Metrics, Readings};
use crate::telemetry::page::Page;

const HELP: &str = "As envoyproxy/ratelimit reports it.";
const MILLISECONDS: f64 = 1_000.0;

/// It takes a while with many rules, so keep it off the workers.
pub fn render(mapper: &Mapper, metrics: &Metrics, readings: &Readings, page: &mut Page) {
    // Stats that map to the same name and labels add up.
    let mut families = BTreeMap::<String, BTreeMap<String, u64>>::new();
    for (stat, count) in counters(metrics, readings).into_iter() {
        if let Some(mapped) = mapper.map(&stat, Kind::Counter).filter(|it| !it.name.is_empty()) {
            let family = families.entry(sanitize_metric_name(&mapped.name)).or_default();
            let total = family.entry(labels(&mapped).join(",")).or_default();
            *total = total.wrapping_add(count);
        }
    }
    for (name, family) in families {
        let _ = writeln!(page.end(), "# HELP {name} {HELP}\n# TYPE {name} counter");
        for (labels, count) in family {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(page.end(), "{name}{labels} {count}");
        }
    }
    if let Some(timer) = mapper.map(RESPONSE_TIME, Kind::Timer) {
        let (name, per_second) = (sanitize_metric_name(&timer.name), MILLISECONDS * timer.scale);
        *page.end() +=
            &metrics.decision_latencies().render(&name, HELP, &labels(&timer), per_second);
    }
}

/// Prometheus takes an empty label for a missing one, and would see the series twice.
fn labels(mapped: &Mapped) -> Vec<String> {
    let label = |(name, value): &(String, String)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{}=\"{value}\"", sanitize_label_key(name))
    };
    mapped.labels.iter().filter(|(_, value)| !value.is_empty()).map(label).collect()
}
