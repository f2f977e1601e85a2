//! One descriptor's rule and buckets: `/api/explain` and `/api/reset`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::client::{Client, Naming};
use super::exchange::{Failure, JsonBody, Reply, rules_in_force};
use super::explanation::Explanation;
use crate::descriptor::pairs::Pairs;
use crate::limiter::Limiter;
use crate::limiter::clients::refuse_a_mask;
use crate::runtime::background;

pub(super) async fn explain(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(naming): JsonBody<Naming>,
) -> Reply<Explanation> {
    let active = rules_in_force(&limiter)?;
    let client = Client::find(&limiter, naming.target()?)?.require_whole()?;
    let from_rules = {
        let (active, domain) = (active.clone(), client.domain.clone());
        let pairs = Pairs(client.descriptor.entries.clone());
        move || Explanation::new(&active.rules, &domain, &pairs)
    };
    let mut explanation = background::run(from_rules).await;
    explanation.add_state(&limiter, &active.rules, &client).await;
    Ok(Json(explanation))
}

pub(super) async fn reset(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(naming): JsonBody<Naming>,
) -> Reply<Value> {
    let client = Client::find(&limiter, naming.target()?)?.require_whole()?;
    if client.identity(&limiter)?.is_none() {
        let rules = &rules_in_force(&limiter)?.rules;
        refuse_a_mask(rules, &client.domain, &client.descriptor.entries)?;
    }
    match limiter.reset(client.domain.as_bytes(), &client.descriptor).await? {
        0 => Err(Failure::not_found("no limit applies to this descriptor; explain shows why")),
        buckets => Ok(Json(json!({ "buckets": buckets }))),
    }
}
