//! Who may call the API, and what a browser may do with its replies.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};
use subtle::ConstantTimeEq;

use super::exchange::Failure;
use crate::net::Endpoint;

const CONFINEMENT: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Kept as hashes, so that comparing gives away not even a token's length.
#[derive(Clone)]
pub struct Tokens {
    admin: blake3::Hash,
    read: Option<blake3::Hash>,
}

impl Tokens {
    pub fn new(admin: &str, read: Option<&str>) -> Self {
        Self { admin: hash(admin), read: read.map(hash) }
    }
}

fn hash(token: &str) -> blake3::Hash {
    blake3::hash(token.trim().as_bytes())
}

/// What a route lets its caller do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Read,
    /// Change something, or see secrets.
    Operate,
}

#[derive(Clone)]
pub(super) enum Access {
    Tokens(Tokens),
    /// No token, and only this machine can connect.
    Local,
    /// No token, and others can connect.
    Closed,
}

impl Access {
    pub(super) fn new(endpoint: &Endpoint, tokens: Option<Tokens>) -> Self {
        tokens
            .map_or(if endpoint.is_reachable() { Self::Closed } else { Self::Local }, Self::Tokens)
    }

    fn check(&self, headers: &HeaderMap, need: Need) -> Result<(), Failure> {
        let forbidden = |cause| Err(Failure::new(StatusCode::FORBIDDEN, cause));
        match self {
            // A browser never adds a bearer token by itself, so another site has none to send.
            Self::Tokens(tokens) => check_token(tokens, headers, need),
            Self::Closed => forbidden(
                "the admin listener is not on loopback, so it needs a token: \
                 start the server with --admin-token or --admin-token-file",
            ),
            Self::Local if !text(headers, "host").is_some_and(cannot_be_rebound) => forbidden(
                "without a token, the admin API answers only to localhost or an IP address: \
                 use one, or start the server with --admin-token",
            ),
            Self::Local if is_from_another_site(headers) => {
                forbidden("the admin API does not answer other websites")
            }
            Self::Local => Ok(()),
        }
    }
}

pub(crate) async fn admit(
    State((access, need)): State<(Access, Need)>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    access.check(request.headers(), need)?;
    Ok(next.run(request).await)
}

pub(crate) async fn confine(mut response: Response) -> Response {
    for (name, value) in CONFINEMENT {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // A header that is present but unreadable must not count as absent.
    headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or_default())
}

fn check_token(tokens: &Tokens, headers: &HeaderMap, need: Need) -> Result<(), Failure> {
    let unauthorized = |cause| Failure::new(StatusCode::UNAUTHORIZED, cause);
    let (_, given) = text(headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| unauthorized("the admin token is required"))?;
    let given = hash(given);
    let is_given = |token: &blake3::Hash| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    match (is_given(&tokens.admin), tokens.read.as_ref().is_some_and(is_given), need) {
        (true, ..) | (_, true, Need::Read) => Ok(()),
        (_, true, Need::Operate) => Err(Failure::new(
            StatusCode::FORBIDDEN,
            "the read token changes nothing and shows no secrets: use the admin token",
        )),
        (false, false, _) => Err(unauthorized("the admin token is wrong")),
    }
}

/// A website can point its own name at loopback, but it cannot be served from these.
/// The port is left free, because tunnels change it.
fn cannot_be_rebound(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

/// Browsers set these two headers, and pages cannot. Other clients send neither.
pub(crate) fn is_from_another_site(headers: &HeaderMap) -> bool {
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host"))
    };
    match text(headers, "sec-fetch-site") {
        Some(site) => !matches!(site, "same-origin" | "none"),
        None => text(headers, "origin").is_some_and(|origin| !is_own(origin)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_token_only_local_listeners_are_open() {
        let access = |endpoint: &str| Access::new(&endpoint.parse().unwrap(), None);
        for local in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "unix:admin.sock"] {
            assert!(matches!(access(local), Access::Local), "{local}");
        }
        for reachable in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(matches!(access(reachable), Access::Closed), "{reachable}");
        }
    }
}
