//! Envoy's protobuf messages, which gRPC and `/json` both carry, to and from the service's types.

mod current_limit;
pub(crate) mod limit_headers;
pub mod request;
pub mod response;

use std::sync::Arc;

use http::HeaderMap;
use tonic::{Code, Status};

use super::service::{Answering, Decided, Service};
use crate::limiter::Request;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use response::AnswerOptions;

/// The service, in terms of those messages.
pub struct Responder {
    pub service: Arc<Service>,
    pub options: AnswerOptions,
}

impl Responder {
    #[inline]
    pub fn decide(&self, message: RateLimitRequest, headers: HeaderMap) -> Answering {
        self.service.decide(request::read(message, &headers), headers)
    }

    #[inline]
    pub fn answer(&self, decided: &Decided) -> Result<RateLimitResponse, Status> {
        let decision = decided.decision.as_ref().map_err(|&error| response::failure(error))?;
        if self.options.echo_request {
            return Ok(response::write(decision, &self.masked(&decided.request), &self.options));
        }
        Ok(response::write(decision, &decided.request, &self.options))
    }

    /// Counts a call that is turned away before it is a request.
    pub(crate) fn count_rejected(&self, status: &Status) {
        let errors = &self.service.limiter.metrics().errors;
        // Until it is decided, only the memory budget makes a call UNAVAILABLE.
        match status.code() {
            Code::Unavailable => errors.memory.add(1),
            _ => errors.invalid_request.add(1),
        }
    }

    /// What is echoed ends up in Envoy's access log.
    fn masked(&self, request: &Request) -> Request {
        let mut masked = request.clone();
        for descriptor in &mut masked.descriptors {
            descriptor.entries = self.service.limiter.mask(&request.domain, &descriptor.entries).0;
        }
        masked
    }
}
