//! Our counters under upstream's names. Calls pay nothing for this: names are made when read.

pub(super) mod dots;
pub(crate) mod mapper;
pub(crate) mod prometheus;
pub(crate) mod statsd;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::limiter::Limiter;
use crate::telemetry::by_rule;
use crate::telemetry::series::{Ruling, SeriesName};

/// The one timer, in milliseconds.
const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";
const RULES: &str = "ratelimit.service.rate_limit";

/// Totals since the start, by dotted name.
pub(crate) type Counters = BTreeMap<String, u64>;

/// `sanitize_dots` keeps each key and value in one segment of a name.
pub(crate) fn counters(limiter: &Limiter, sanitize_dots: bool) -> Counters {
    let metrics = limiter.metrics();
    let errors = &metrics.errors;
    let service_errors = errors.invalid_request.get() + errors.no_rules.get();
    let [ok, over, shadow, reports] = Ruling::OF_REQUESTS.map(|it| metrics.requests(it).get());
    let calls = ok + over + shadow + reports + service_errors + errors.store.get();
    let of_process = [
        ("ratelimit_server.ShouldRateLimit.total_requests", calls),
        ("ratelimit.service.call.should_rate_limit.redis_error", limiter.store().missed_calls()),
        ("ratelimit.service.call.should_rate_limit.service_error", service_errors),
        ("ratelimit.service.config_load_success", metrics.reloads.ok.get()),
        ("ratelimit.service.config_load_error", metrics.reloads.failed.get()),
        ("ratelimit.service.global_shadow_mode", shadow),
        // Upstream names each unknown domain, which lets callers add series without end.
        ("ratelimit.service.rate_limit.unknown.domain_not_found", metrics.unknown_domain.get()),
    ];
    let mut counters: Counters = of_process.map(|(name, count)| (name.into(), count)).into();

    let active = limiter.active().filter(|_| sanitize_dots);
    let paths = active.as_ref().map(|active| dots::Paths::of(&active.rules));
    for series in by_rule::shown(&limiter.all_series()) {
        let SeriesName { domain, path, .. } = &series.name;
        let undotted = paths.as_ref().map(|paths| paths.without_inner_dots(domain, path));
        let rule = stat_name(&format!("{domain}.{}", undotted.as_deref().unwrap_or(path)));
        let [ok, over, shadow, lifted, reported] = Ruling::ALL.map(|ruling| series.hits(ruling));
        // A refused look has no cost, and must still move the count that alerts watch.
        let over = over.max(series.decisions(Ruling::OverLimit));
        for (stat, count) in [
            ("total_hits", series.total_hits()),
            ("within_limit", ok.wrapping_add(reported)),
            ("over_limit", over.wrapping_add(shadow).wrapping_add(lifted)),
            ("near_limit", series.near_limit.get()),
            ("shadow_mode", shadow),
        ] {
            let total = counters.entry(format!("{RULES}.{rule}.{stat}")).or_default();
            *total = total.wrapping_add(count);
        }
    }
    counters
}

/// Without StatsD's separators, and with each IPv4 address kept in one segment.
fn stat_name(text: &str) -> String {
    static IPV4: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}").expect("the pattern is valid"));
    let text = text.replace(|it: char| it == ':' || it == '|' || it.is_control(), "_");
    IPV4.replace_all(&text, |address: &Captures| address[0].replace('.', "_")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_dots_of_addresses_are_replaced() {
        assert_eq!(stat_name("a.b_10.0.0.0/8.c_x:y|z\n.v1.2"), "a.b_10_0_0_0/8.c_x_y_z_.v1.2");
    }
}
