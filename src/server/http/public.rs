//! The routes of `--http`: `/json`, `/healthcheck` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use tokio::sync::watch;
use tonic::{Code, Status};

use super::admin::is_from_another_site;
use super::{json, long_text};
use crate::proto::rls::RateLimitResponse;
use crate::proto::rls::rate_limit_response::Code as Answer;
use crate::server::messages::request::{BODY_TIMEOUT, MAX_MESSAGE, too_large, too_slow};
use crate::server::service::Service;

/// `Err` says why the process should get no traffic.
pub type Health = Result<(), &'static str>;

pub fn routes(service: Arc<Service>, health: watch::Receiver<Health>) -> Router {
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
        .with_state(service)
}

async fn metrics(State(service): State<Arc<Service>>) -> Response {
    let limiter = service.limiter.clone();
    long_text::respond(long_text::PROMETHEUS, move |page| {
        limiter.metrics().render(&limiter.readings(), page)
    })
    .await
}

async fn decide(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    // A form on any website could otherwise spend or refund through the operator's browser.
    if is_from_another_site(&head.headers) {
        return (StatusCode::FORBIDDEN, "/json does not answer other websites\n").into_response();
    }
    let answer = async {
        let message = read(body).await.and_then(|body| json::read_request(&body));
        service.decide(message.map_err(|status| service.refuse(status))?, head.headers).wait().await
    };
    match answer.await {
        Ok(response) => reply(&response),
        Err(status) => {
            let code = match status.code() {
                Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
                Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
                Code::DeadlineExceeded => StatusCode::REQUEST_TIMEOUT,
                _ => StatusCode::BAD_REQUEST,
            };
            (code, format!("{}\n", status.message())).into_response()
        }
    }
}

async fn read(body: Body) -> Result<bytes::Bytes, Status> {
    if http_body::Body::size_hint(&body).lower() > MAX_MESSAGE as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_MESSAGE)).await;
    read.map_err(|_| too_slow())?.map_err(|_| too_large())
}

fn reply(answer: &RateLimitResponse) -> Response {
    let Ok(body) = json::write_response(answer) else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let code = if answer.overall_code() == Answer::OverLimit {
        StatusCode::TOO_MANY_REQUESTS
    } else {
        StatusCode::OK
    };
    let mut response = (code, [(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body)
        .into_response();
    for header in &answer.response_headers_to_add {
        if let (Ok(name), Ok(value)) =
            (HeaderName::try_from(&header.key), HeaderValue::try_from(&header.value))
        {
            response.headers_mut().append(name, value);
        }
    }
    response
}
