//! Envoy's protobuf messages, which gRPC and `/json` both carry, to and from the service's types.

pub mod request;
pub mod response;

use std::sync::Arc;

use http::HeaderMap;
use tonic::Status;

use super::service::{Answering, Decided, Service};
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
        Ok(response::write(decision, &decided.request, &self.options))
    }
}
