//! The routes of `--admin`.

use std::sync::Arc;

use axum::Router;

use super::listener::Endpoint;
use crate::limiter::Limiter;

/// `endpoint` is where the listener is bound.
pub fn routes(_limiter: Arc<Limiter>, _endpoint: &Endpoint, _token: Option<String>) -> Router {
    Router::new()
}
