//! The routes of `--http`: `/json`, `/healthcheck` and `/metrics`.

use std::error::Error;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{any, get};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::sync::watch;
use tonic::{Code, Status};

use super::admin::is_from_another_site;
use super::{json, long_text};
use crate::server::memory::Exhausted;
use crate::server::messages::request::{BODY_TIMEOUT, MAX_MESSAGE, too_large, too_slow};
use crate::server::messages::{Responder, response};
use crate::server::service::Decided;

/// `Err` says why the process should get no traffic.
pub(crate) type Health = Result<(), &'static str>;

const JSON_IS_OFF: &str = "/json is off because gRPC callers need a client certificate, and it \
                           asks for none; --open-json (TOLLBAR_OPEN_JSON=true) turns it on\n";

pub(crate) fn routes(
    responder: Arc<Responder>,
    health: watch::Receiver<Health>,
    serves_json: bool,
) -> Router {
    let healthcheck = move || {
        std::future::ready(match *health.borrow() {
            Ok(()) => (StatusCode::OK, "OK"),
            Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
        })
    };
    // As in envoyproxy/ratelimit, the body is decided whatever the method.
    let json = if serves_json { any(decide) } else { any((StatusCode::FORBIDDEN, JSON_IS_OFF)) };
    Router::new()
        .route("/json", json)
        .route("/healthcheck", get(healthcheck))
        .route("/metrics", get(metrics))
        .with_state(responder)
}

async fn metrics(State(responder): State<Arc<Responder>>) -> Response {
    let limiter = responder.service.limiter.clone();
    long_text::respond(long_text::PROMETHEUS, move || limiter.scrape()).await
}

async fn decide(State(responder): State<Arc<Responder>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    // A form on any website could otherwise spend or refund through the operator's browser.
    if is_from_another_site(&head.headers) {
        return (StatusCode::FORBIDDEN, "/json does not answer other websites\n").into_response();
    }
    let answer = async {
        let message = read(body, &head.headers).await.and_then(|body| json::read_request(&body));
        let message = message.inspect_err(|status| responder.count_rejected(status))?;
        reply(&responder, &responder.decide(message, head.headers).wait().await)
    };
    answer.await.unwrap_or_else(|status| {
        let code = match status.code() {
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
            Code::DeadlineExceeded => StatusCode::REQUEST_TIMEOUT,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        (code, format!("{}\n", status.message())).into_response()
    })
}

async fn read(body: Body, headers: &HeaderMap) -> Result<bytes::Bytes, Status> {
    let declared = headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: u64| length > MAX_MESSAGE as u64) {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_MESSAGE)).await;
    read.map_err(|_| too_slow())?.map_err(|error| {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        if causes.any(|cause| cause.is::<Exhausted>()) { Exhausted.into() } else { too_large() }
    })
}

fn reply(responder: &Responder, decided: &Decided) -> Result<Response, Status> {
    let decision = decided.decision.as_ref().map_err(|&error| response::failure(error))?;
    let body = json::write_response(&responder.answer(decided)?)
        .map_err(|error| Status::internal(error.to_string()))?;
    let code = if decision.is_refused() { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    let headers = AppendHeaders(response::client_headers(decision, &responder.options));
    Ok((code, [(CONTENT_TYPE, HeaderValue::from_static("application/json"))], headers, body)
        .into_response())
}
