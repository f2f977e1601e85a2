//! What the API's routes share: bounded JSON bodies, the things they name, and errors.

use std::fmt::Display;
use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::response::{IntoResponse, Response};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::descriptor::pairs::Pairs;
use crate::limiter::clients::{ClientError, refuse_a_mask};
use crate::limiter::{self, Active, Descriptor, Limiter};
use crate::server::messages::request::BODY_TIMEOUT;
use crate::store::Health;

/// Room for the largest header that Envoy passes on, with every byte escaped.
pub(crate) const MAX_BODY: usize = 1 << 20;

pub(super) type Reply<Content> = Result<Json<Content>, Failure>;

#[derive(Debug)]
pub(super) struct Failure {
    status: StatusCode,
    cause: String,
    /// Of the item at fault, in a call that has a list.
    index: Option<usize>,
}

impl Failure {
    pub(super) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), index: None }
    }

    pub(super) fn at(self, index: usize) -> Self {
        Self { index: Some(index), ..self }
    }

    pub(crate) fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(crate) fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub(crate) fn conflict(cause: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }
}

impl From<limiter::Error> for Failure {
    fn from(error: limiter::Error) -> Self {
        match error {
            limiter::Error::NoRules | limiter::Error::Store => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
            }
            _ => Self::bad_request(error),
        }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        let status = match error {
            ClientError::Invalid(_) => StatusCode::BAD_REQUEST,
            ClientError::NotFound(_) => StatusCode::NOT_FOUND,
            ClientError::TooMany(_) | ClientError::NotDurable => StatusCode::CONFLICT,
            ClientError::Unchanged => StatusCode::SERVICE_UNAVAILABLE,
            ClientError::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut body = json!({ "error": self.cause });
        if let Some(index) = self.index {
            body["index"] = index.into();
        }
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// It must be declared as JSON, which another site's page cannot do without asking first.
pub(super) struct JsonBody<Content>(pub Content);

impl<Content: DeserializeOwned, State: Send + Sync> FromRequest<State> for JsonBody<Content> {
    type Rejection = Failure;

    async fn from_request(mut request: Request, state: &State) -> Result<Self, Failure> {
        DefaultBodyLimit::max(MAX_BODY).apply(&mut request);
        let read = tokio::time::timeout(BODY_TIMEOUT, Json::from_request(request, state)).await;
        let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
        let Json(content) = read.map_err(late)?.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Failure::new(status, "the body is larger than 1 MiB")
            }
            StatusCode::UNPROCESSABLE_ENTITY => Failure::bad_request(rejection.body_text()),
            status => Failure::new(status, rejection.body_text()),
        })?;
        Ok(Self(content))
    }
}

/// It fails for a descriptor that holds the mask of a secret.
pub(super) fn descriptor(
    limiter: &Limiter,
    domain: &str,
    Pairs(entries): Pairs,
) -> Result<Descriptor, Failure> {
    refuse_a_mask(&rules_in_force(limiter)?.rules, domain, &entries)?;
    Ok(entries.into())
}

pub(crate) fn at_most<Item>(most: usize, items: &[Item], noun: &str) -> Result<(), Failure> {
    let too_many = || Failure::bad_request(format!("a call takes at most {most} {noun}"));
    (items.len() <= most).then_some(()).ok_or_else(too_many)
}

pub(crate) fn rules_in_force(limiter: &Limiter) -> Result<Arc<Active>, Failure> {
    Ok(limiter.active().ok_or(limiter::Error::NoRules)?)
}

/// Without it, a replica that started during an outage would claim that nothing is in force.
pub(crate) fn outage_warning(limiter: &Limiter) -> Option<String> {
    let warning = "The store is down, so lifts and other settings cannot be read. This replica \
                   applies only those that it knew before.";
    (limiter.store().health() == Health::Down).then(|| warning.into())
}
