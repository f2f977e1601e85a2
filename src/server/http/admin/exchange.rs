//! What the API's routes share: bounded JSON bodies, the things they name, and errors.

use std::fmt::Display;
use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::response::{IntoResponse, Response};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::descriptor::Entry;
use crate::descriptor::pairs::Pairs;
use crate::limiter::{self, Active, Descriptor, Limiter, clients::ClientError};
use crate::server::messages::request::BODY_TIMEOUT;

/// Room for the largest header that Envoy passes on, with every byte escaped.
pub const MAX_BODY: usize = 1 << 20;
/// Each word is looked for in every rule.
const MAX_SEARCH_WORDS: usize = 8;

pub type Reply<Content> = Result<Json<Content>, Failure>;

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    cause: String,
    /// Of the item at fault, in a call that has a list.
    index: Option<usize>,
}

impl Failure {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), index: None }
    }

    pub fn at(self, index: usize) -> Self {
        Self { index: Some(index), ..self }
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn no_limit() -> Self {
        Self::not_found("no limit applies to this descriptor; explain shows why")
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
pub struct JsonBody<Content>(pub Content);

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

/// A descriptor in its domain.
pub struct Subject {
    pub domain: String,
    pub pairs: Pairs,
}

impl Subject {
    pub fn descriptor(&self, limiter: &Limiter) -> Result<Descriptor, Failure> {
        refuse_a_mask(limiter, &self.domain, &self.pairs.0)?;
        Ok(self.pairs.0.clone().into())
    }
}

/// A mask would name some other client, and the call would seem to work.
pub fn refuse_a_mask(limiter: &Limiter, domain: &str, entries: &[Entry]) -> Result<(), Failure> {
    match rules_in_force(limiter)?.rules.holds_a_mask(domain.as_bytes(), entries) {
        true => Err(Failure::bad_request("this is the mask of a secret; give the value itself")),
        false => Ok(()),
    }
}

/// Words that must all appear, in any letter case.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub struct Search(Vec<String>);

impl From<String> for Search {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().take(MAX_SEARCH_WORDS).map(folded).collect())
    }
}

/// A rule's path writes `plan=pro,org` as `plan_pro.org`, and either finds the other.
fn folded(text: &str) -> String {
    text.to_lowercase().replace('=', "_").replace(',', ".")
}

impl Search {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finds(&self, fields: impl IntoIterator<Item: AsRef<str>>) -> bool {
        if self.is_empty() {
            return true;
        }
        let fields: Vec<_> = fields.into_iter().map(|field| folded(field.as_ref())).collect();
        self.0.iter().all(|word| fields.iter().any(|field| field.contains(word)))
    }
}

pub fn at_most<Item>(most: usize, items: &[Item], noun: &str) -> Result<(), Failure> {
    let too_many = || Failure::bad_request(format!("a call takes at most {most} {noun}"));
    (items.len() <= most).then_some(()).ok_or_else(too_many)
}

pub fn rules_in_force(limiter: &Limiter) -> Result<Arc<Active>, Failure> {
    Ok(limiter.active().ok_or(limiter::Error::NoRules)?)
}
