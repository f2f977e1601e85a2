//! `/api/refused`: the clients that this process refuses most.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::algorithm::MILLISECOND;
use crate::descriptor::pairs::Pairs;
use crate::limiter::Limiter;
use crate::limiter::recent::RefusedClient;
use crate::runtime::background;

const MAX_CLIENTS: usize = 50;

pub async fn list(State(limiter): State<Arc<Limiter>>) -> Json<Value> {
    Json(background::run(move || clients(&limiter)).await)
}

fn clients(limiter: &Limiter) -> Value {
    let (now, lifts) = (limiter.clock().now().steady, limiter.clients().lifts());
    let describe = |client: RefusedClient| {
        let pairs = Pairs(client.entries);
        json!({
            "id": client.id.to_string(),
            "domain": client.series.name.domain,
            "rule": client.series.name.rule,
            "descriptor": pairs.to_string(),
            "masked": limiter.mask(client.series.name.domain.as_bytes(), &pairs.0).to_string(),
            "is_cut": client.is_cut,
            "is_lifted": lifts.iter().any(|lift| lift.id.client == client.id),
            "refusals": client.refusals,
            "last_refused_ms_ago": now.saturating_sub(client.last_refused) / MILLISECOND,
        })
    };
    let clients: Value = limiter
        .recent()
        .refused
        .top(MAX_CLIENTS, limiter.clock().now().steady)
        .into_iter()
        .map(describe)
        .collect();
    json!({ "clients": clients })
}
