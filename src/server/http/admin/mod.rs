//! The routes of `--admin`: the page, and the JSON API that it and the command line call.

mod buckets;
mod exchange;
pub mod explanation;
mod guard;
pub mod lifts;
mod page;
mod refused;
mod rules;
mod status;
mod traffic;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};

use crate::limiter::Limiter;
use crate::net::Endpoint;
use guard::Access;
pub use guard::is_from_another_site;
use traffic::Traffic;

/// `endpoint` is where the listener is bound.
pub fn routes(limiter: Arc<Limiter>, endpoint: &Endpoint, token: Option<String>) -> Router {
    let traffic = Arc::new(Traffic::new(limiter.clone()));
    // Whatever takes a value or a search is a POST, because URLs end up in histories and logs.
    let api = Router::new()
        .route("/api/status", get(status::report))
        .route("/api/traffic", post(traffic::busiest).with_state(traffic))
        .route("/api/rules", post(rules::search))
        .route("/api/refused", get(refused::list))
        .route("/api/explain", post(buckets::explain))
        .route("/api/reset", post(buckets::reset))
        .route("/api/lifts", get(lifts::list))
        .route("/api/lift", post(lifts::lift))
        .route("/api/revoke", post(lifts::revoke))
        .with_state(limiter);
    guarded(api, endpoint, token).merge(page::routes()).route_layer(map_response(guard::confine))
}

/// Keeps `routes` for those who may see descriptor values.
pub fn guarded(routes: Router, endpoint: &Endpoint, token: Option<String>) -> Router {
    routes.route_layer(from_fn_with_state(Access::new(endpoint, token), guard::admit))
}
