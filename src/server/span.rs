//! A call's trace span. It holds nothing from a descriptor: any value may be a credential.

use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::trace::{Span as _, Status};
pub(crate) use opentelemetry_sdk::trace::Span;

use crate::descriptor::text::escaped;
use crate::limiter::{Applied, Decision, Error, Request};
use crate::telemetry::traces::Tracer;

const NAME: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// `None` for a call that is not sampled.
pub(super) fn start(tracer: &Tracer, request: &Request, headers: &HeaderMap) -> Option<Box<Span>> {
    let mut span = Some(tracer.server_span(NAME, headers)).filter(Span::is_recording)?;
    span.set_attributes([
        KeyValue::new("ratelimit.domain", escaped(&request.domain)),
        KeyValue::new("ratelimit.descriptors", request.descriptors.len() as i64),
    ]);
    Some(Box::new(span))
}

pub(super) fn describe(span: &mut Span, decision: &Result<Decision, Error>) {
    let decision = match decision {
        Ok(decision) => decision,
        Err(error) => return span.set_status(Status::error(error.to_string())),
    };
    span.set_attribute(KeyValue::new("ratelimit.result", decision.result().name()));
    if let Some(Applied { series, reason: Some(reason), .. }) = decision.culprit() {
        span.set_attributes([
            KeyValue::new("ratelimit.rule", series.name.rule.clone()),
            KeyValue::new("ratelimit.reason", reason.name()),
        ]);
    }
    if decision.delay > 0 {
        span.set_attribute(KeyValue::new("ratelimit.delay_us", decision.delay as i64));
    }
}
