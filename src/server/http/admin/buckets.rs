//! One descriptor's rule and buckets: `/api/explain` and `/api/reset`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::exchange::{Failure, JsonBody, Reply, Subject, rules_in_force};
use super::explanation::Explanation;
use crate::limiter::Limiter;
use crate::runtime::background;

pub async fn explain(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(subject): JsonBody<Subject>,
) -> Reply<Explanation> {
    let active = rules_in_force(&limiter)?;
    let from_rules = {
        let (active, subject) = (active.clone(), subject.clone());
        move || Explanation::new(&active.rules, &subject.domain, &subject.pairs)
    };
    let mut explanation = background::run(from_rules).await;
    explanation.add_state(&limiter, &active.rules, &subject).await;
    Ok(Json(explanation))
}

pub async fn reset(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(subject): JsonBody<Subject>,
) -> Reply<Value> {
    match limiter.reset(subject.domain.as_bytes(), &subject.descriptor(&limiter)?).await? {
        0 => Err(Failure::no_limit()),
        buckets => Ok(Json(json!({ "buckets": buckets }))),
    }
}
