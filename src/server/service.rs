//! `ShouldRateLimit`, whichever listener it came in on.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::trace::{self, Span};
use tokio::time::Instant;
use tonic::Status;

use super::{AnswerOptions, answer, call};
use crate::limiter::{Applied, Decision, Error, Limiter};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::telemetry::traces::Tracer;
use crate::text::escaped;

/// A hold that a slow store has pushed back still ends this long before the caller's deadline.
const LAST_MOMENT: Duration = Duration::from_millis(3);
const SPAN_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub struct Service {
    pub limiter: Arc<Limiter>,
    pub answer_options: AnswerOptions,
    pub tracer: Option<Tracer>,
}

impl Service {
    #[inline]
    pub async fn decide(
        &self,
        message: RateLimitRequest,
        headers: &HeaderMap,
    ) -> Result<RateLimitResponse, Status> {
        match &self.tracer {
            None => self.answer(message, headers, |_| {}).await,
            // Boxed, so that untraced calls do not carry a span's room.
            Some(tracer) => Box::pin(self.answer_traced(tracer, message, headers)).await,
        }
    }

    /// A span holds nothing from a descriptor: any value may be a credential or personal data.
    async fn answer_traced(
        &self,
        tracer: &Tracer,
        message: RateLimitRequest,
        headers: &HeaderMap,
    ) -> Result<RateLimitResponse, Status> {
        let mut span = tracer.server_span(SPAN_NAME, headers);
        if !span.is_recording() {
            return self.answer(message, headers, |_| {}).await;
        }
        span.set_attributes([
            KeyValue::new("ratelimit.domain", escaped(&message.domain)),
            KeyValue::new("ratelimit.descriptors", message.descriptors.len() as i64),
        ]);
        let answer = self.answer(message, headers, |decision| describe(&mut span, decision)).await;
        if let Err(status) = &answer {
            span.set_status(trace::Status::error(status.message().to_owned()));
        }
        answer
    }

    #[inline]
    async fn answer(
        &self,
        message: RateLimitRequest,
        headers: &HeaderMap,
        observe: impl FnOnce(&Decision),
    ) -> Result<RateLimitResponse, Status> {
        let started = Instant::now();
        let request = call::request(message, headers);
        let decision = self.limiter.decide(&request).await.map_err(|error| match error {
            Error::NoRules | Error::Store => Status::unavailable(error.to_string()),
            _ => Status::invalid_argument(error.to_string()),
        })?;
        let response = answer::response(&decision, &request, &self.answer_options);
        let took = started.elapsed();
        self.limiter.metrics().decision_duration.record(took);
        observe(&decision);
        if decision.hold > 0 {
            let deadline = request.timeout.map_or(Duration::MAX, Duration::from_micros);
            let slot = (took + Duration::from_micros(decision.hold))
                .min(deadline.saturating_sub(LAST_MOMENT));
            Box::pin(tokio::time::sleep_until(started + slot)).await;
        }
        Ok(response)
    }

    /// Counts a request that is turned away before it is decoded.
    pub fn refuse(&self, status: Status) -> Status {
        self.limiter.metrics().errors.invalid_request.add(1);
        status
    }
}

fn describe(span: &mut impl Span, decision: &Decision) {
    span.set_attribute(KeyValue::new("ratelimit.result", decision.verdict.name()));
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
