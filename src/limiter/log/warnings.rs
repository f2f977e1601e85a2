//! Warnings about callers whose settings do not suit a rule. Each is written once for a rule.

use crate::algorithm::{Limit, Micros};
use crate::limiter::pacing::HOLD_MARGIN;
use crate::limiter::request::LeaseCall;
use crate::rules::durations::in_words;
use crate::telemetry::series::Series;

#[cold]
pub(crate) fn short_timeout(series: &Series, limit: &Limit, timeout: Micros) {
    series.timeout_warning.call_once(|| {
        let slots = u128::from(limit.in_whole_limit(limit.own_size()));
        let queue = slots * u128::from(limit.period.length()) / u128::from(limit.count.max(1));
        let needed = Micros::try_from(queue).unwrap_or(Micros::MAX).saturating_add(*HOLD_MARGIN.end());
        tracing::warn!(
            domain = &*series.name.domain,
            rule = &*series.name.rule,
            "the caller waits only {}, so calls that fit this rule's queue are refused; raise `timeout` \
             in Envoy's rate limit filter to {}, or set `pacing: proxy`",
            in_words(timeout),
            in_words(needed),
        );
    });
}

#[cold]
pub(crate) fn missing_id(series: &Series, limit: &Limit) {
    series.missing_id_warning.call_once(|| {
        tracing::warn!(
            domain = &*series.name.domain,
            rule = &*series.name.rule,
            "a call without the header {} took a place, which stays taken for the whole lease of {}; \
             have Envoy send the request's id in it, and in {} when the request ends",
            LeaseCall::ACQUIRE_HEADER,
            in_words(limit.period.length()),
            LeaseCall::RELEASE_HEADER,
        );
    });
}
