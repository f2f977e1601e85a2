//! A blocking HTTP client for which every status is an answer.

use http::{HeaderMap, Request};
use ureq::{Agent, AsSendBody};

use super::wait::PATIENCE;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

#[track_caller]
pub fn get(url: &str) -> Reply {
    send("GET", url, &[], "")
}

/// `None` while nothing answers at `url`.
pub fn try_get(url: &str) -> Option<Reply> {
    try_send(Request::get(url).body(()).unwrap()).ok()
}

#[track_caller]
pub fn post_json(url: &str, body: &serde_json::Value) -> Reply {
    send("POST", url, &[("content-type", "application/json")], &body.to_string())
}

#[track_caller]
pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let start = Request::builder().method(method).uri(url);
    let head = headers.iter().fold(start, |head, (name, value)| head.header(*name, *value));
    let reply = if body.is_empty() {
        try_send(head.body(()).unwrap())
    } else {
        try_send(head.body(body).unwrap())
    };
    reply.unwrap_or_else(|error| panic!("{method} {url}: {error}"))
}

/// Sends any request on a connection of its own.
pub fn try_send(request: Request<impl AsSendBody>) -> Result<Reply, ureq::Error> {
    try_send_by(&agent(), request)
}

/// A client that keeps its connection from one request to the next.
pub fn agent() -> Agent {
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .timeout_global(Some(PATIENCE));
    config.build().into()
}

pub fn try_send_by(agent: &Agent, request: Request<impl AsSendBody>) -> Result<Reply, ureq::Error> {
    let (head, mut body) = agent.run(request)?.into_parts();
    let body = body.with_config().limit(u64::MAX).lossy_utf8(true).read_to_string()?;
    Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
}
