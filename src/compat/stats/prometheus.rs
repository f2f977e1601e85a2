//! Upstream's stats in the Prometheus text format.

use std::collections::BTreeMap;

use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::sanitize_metric_name;

use super::mapper::{Kind, Mapper};
use super::{RESPONSE_TIME, counters};
use crate::limiter::Limiter;
use crate::telemetry::{self, Exposition};

const HELP: &str = "As envoyproxy/ratelimit reports it.";
const MILLISECONDS: f64 = 1_000.0;

/// It takes a while with many rules, so keep it off the workers.
pub(crate) fn write(
    mapper: &Mapper,
    limiter: &Limiter,
    sanitize_dots: bool,
    page: &mut Exposition,
) {
    let map = |stat: &str, kind| {
        let mut mapped = mapper.map(stat, kind).filter(|mapped| !mapped.name.is_empty())?;
        // Prometheus takes an empty label for a missing one, and would see the series twice.
        mapped.labels.retain(|(_, value)| !value.is_empty());
        Some(mapped)
    };
    // Stats that map to the same name and labels add up.
    let mut families = BTreeMap::<String, BTreeMap<_, u64>>::new();
    for (stat, count) in counters(limiter, sanitize_dots) {
        if let Some(mapped) = map(&stat, Kind::Counter) {
            let family = families.entry(sanitize_metric_name(&mapped.name)).or_default();
            let total = family.entry(mapped.labels).or_default();
            *total = total.wrapping_add(count);
        }
    }
    for (name, samples) in families {
        let mut family = page.counter(&name, HELP);
        samples.iter().for_each(|(pairs, count)| family.sample(&labels(pairs), None, count));
    }
    if let Some(timer) = map(RESPONSE_TIME, Kind::Timer) {
        let (durations, scale) = (&limiter.metrics().decision_duration, MILLISECONDS * timer.scale);
        page.histogram(&sanitize_metric_name(&timer.name), HELP).distribution(
            &labels(&timer.labels),
            durations,
            scale,
        );
    }
}

fn labels(pairs: &[(String, String)]) -> LabelSet {
    telemetry::labels(pairs.iter().map(|(name, value)| (&**name, &**value)))
}
