//! `ShouldRateLimit`, whichever listener it came in on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::HeaderMap;
use tokio::time::Instant;
use tonic::Status;

use super::messages::response::AnswerOptions;
use super::messages::{request, response};
use super::span;
use crate::limiter::{Decision, Error, Limiter, Request};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::telemetry::traces::Tracer;

/// A hold that a slow store has pushed back still ends this long before the caller's deadline.
const LAST_MOMENT: Duration = Duration::from_millis(3);

pub type Answer = Result<RateLimitResponse, Status>;

/// Most calls need no future, and building one would cost a tenth of their time.
pub enum Answering {
    Now(Answer),
    Later(BoxFuture<'static, Answer>),
}

impl Answering {
    pub async fn wait(self) -> Answer {
        match self {
            Self::Now(answer) => answer,
            Self::Later(answer) => answer.await,
        }
    }
}

pub struct Service {
    pub limiter: Arc<Limiter>,
    pub answer_options: AnswerOptions,
    pub tracer: Option<Tracer>,
}

/// A call from its arrival until it is decided.
struct Call {
    request: Request,
    started: Instant,
    span: Option<Box<span::Span>>,
}

impl Service {
    #[inline]
    pub fn decide(self: &Arc<Self>, message: RateLimitRequest, headers: HeaderMap) -> Answering {
        let started = Instant::now();
        let request = request::read(message, &headers);
        let span = self.tracer.as_ref().and_then(|tracer| span::start(tracer, &request, &headers));
        let call = Call { request, started, span };
        if !self.limiter.has_store() {
            let decision = self.limiter.decide_in_memory(&call.request, || drop(headers));
            return self.answer(call, decision);
        }
        let service = self.clone();
        Answering::Later(Box::pin(async move {
            let decision = service.limiter.decide(&call.request).await;
            service.answer(call, decision).wait().await
        }))
    }

    #[inline]
    fn answer(&self, mut call: Call, mut decision: Result<Decision, Error>) -> Answering {
        if let Some(span) = &mut call.span {
            span::describe(span, &decision);
        }
        let decision = match &mut decision {
            Ok(decision) => decision,
            Err(error @ (Error::NoRules | Error::Store)) => {
                return Answering::Now(Err(Status::unavailable(error.to_string())));
            }
            Err(error) => return Answering::Now(Err(Status::invalid_argument(error.to_string()))),
        };
        let response = response::write(decision, &call.request, &self.answer_options);
        let took = call.started.elapsed();
        self.limiter.metrics().decision_duration.record(took);
        if decision.hold == 0 {
            return Answering::Now(Ok(response));
        }
        let deadline = call.request.timeout.map_or(Duration::MAX, Duration::from_micros);
        let hold =
            (took + Duration::from_micros(decision.hold)).min(deadline.saturating_sub(LAST_MOMENT));
        let (slot, until_then) = (call.started + hold, (decision.permit.take(), call.span));
        Answering::Later(Box::pin(async move {
            tokio::time::sleep_until(slot).await;
            drop(until_then);
            Ok(response)
        }))
    }

    /// Counts a request that is turned away before it is decoded.
    pub fn refuse(&self, status: Status) -> Status {
        self.limiter.metrics().errors.invalid_request.add(1);
        status
    }
}
