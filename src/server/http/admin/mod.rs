//! The routes of `--admin`: the page, and the JSON API that it and the command line call.

pub(crate) mod bucket_state;
mod buckets;
pub(crate) mod changes;
mod client;
mod exchange;
pub(crate) mod explanation;
pub(crate) mod fields;
mod guard;
pub(crate) mod lifts;
pub(crate) mod listing;
mod page;
pub(crate) mod refused;
pub(crate) mod rule_summary;
mod rules;
mod search;
pub(crate) mod setting_summary;
mod standing;
mod state;
mod status;
mod traffic;
pub(crate) mod unmatched;
pub(crate) mod usage;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};

use crate::limiter::Limiter;
use crate::net::Endpoint;
pub(crate) use exchange::MAX_BODY;
use guard::{Access, Need};
pub(crate) use guard::{Tokens, is_from_another_site};
use traffic::Traffic;

/// `endpoint` is where the listener is bound.
pub fn routes(limiter: Arc<Limiter>, endpoint: &Endpoint, tokens: Option<Tokens>) -> Router {
    let traffic = Arc::new(Traffic::new(limiter.clone()));
    let unmatched = Arc::new(unmatched::Report::new(limiter.clone()));
    // Whatever takes a value or a search is a POST, because URLs end up in histories and logs.
    let reading = Router::new()
        .route("/api/status", get(status::report))
        .route("/api/traffic", post(traffic::busiest).with_state(traffic))
        .route("/api/rules", post(rules::search))
        .route("/api/explain", post(buckets::explain))
        .route("/api/usage", post(usage::read))
        .route("/api/lifts", get(lifts::list))
        .route("/api/clients/list", post(listing::list))
        .with_state(limiter.clone());
    let operating = Router::new()
        // It only reads, but it shows secrets unmasked.
        .route("/api/refused", get(refused::list).post(refused::search))
        // No rule marks a secret under a misspelt key or domain.
        .route("/api/unmatched", get(unmatched::list).with_state(unmatched))
        .route("/api/reset", post(buckets::reset))
        .route("/api/lift", post(lifts::lift))
        .route("/api/revoke", post(lifts::revoke))
        .route("/api/clients/set", post(changes::set))
        .route("/api/clients/remove", post(changes::remove))
        .with_state(limiter);
    behind(operating, Access::new(endpoint, tokens.clone()), Need::Operate)
        .merge(guarded(reading, endpoint, tokens))
        .merge(page::routes())
        .route_layer(map_response(guard::confine))
}

/// Keeps `routes` for those who may read. They must change nothing, and mask secrets.
pub(crate) fn guarded(routes: Router, endpoint: &Endpoint, tokens: Option<Tokens>) -> Router {
    behind(routes, Access::new(endpoint, tokens), Need::Read)
}

fn behind(routes: Router, access: Access, need: Need) -> Router {
    routes.route_layer(from_fn_with_state((access, need), guard::admit))
}
