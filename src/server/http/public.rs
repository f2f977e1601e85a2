//! The routes of `--http`: `/json`, `/healthcheck` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use tokio::sync::watch;
use tonic::{Code, Status};

use super::admin::is_from_another_site;
use super::{json, long_text};
use crate::server::messages::request::{BODY_TIMEOUT, MAX_MESSAGE, too_large, too_slow};
use crate::server::messages::{Responder, response};
use crate::server::service::Decided;

/// `Err` says why the process should get no traffic.
pub type Health = Result<(), &'static str>;

pub fn routes(responder: Arc<Responder>, health: watch::Receiver<Health>) -> Router {
    let healthcheck = move || {
        std::future::ready(match *health.borrow() {
            Ok(()) => (StatusCode::OK, "OK"),
            Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
        })
    };
    Router::new()
        .route("/json", post(decide))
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
        let message = read(body).await.and_then(|body| json::read_request(&body));
        let message = message.inspect_err(|_| responder.service.count_malformed())?;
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

async fn read(body: Body) -> Result<bytes::Bytes, Status> {
    if http_body::Body::size_hint(&body).lower() > MAX_MESSAGE as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_MESSAGE)).await;
    read.map_err(|_| too_slow())?.map_err(|_| too_large())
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
