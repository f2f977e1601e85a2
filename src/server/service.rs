//! `ShouldRateLimit`, whichever listener it came in on.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;
use tonic::Status;

use super::{AnswerOptions, answer, call};
use crate::limiter::{Error, Limiter};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};

/// A hold that a slow store has pushed back still ends this long before the caller's deadline.
const LAST_MOMENT: Duration = Duration::from_millis(3);

pub struct Service {
    pub limiter: Arc<Limiter>,
    pub answer_options: AnswerOptions,
}

impl Service {
    #[inline]
    pub async fn decide(
        &self,
        message: RateLimitRequest,
        headers: &HeaderMap,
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
