//! `/api/rules`: the loaded rules, a page at a time.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::exchange::{JsonBody, Search};
use super::rule_summary::RuleSummary;
use crate::limiter::Limiter;
use crate::rules::Rule;
use crate::runtime::background;

const PAGE_SIZE: usize = 25;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    search: Search,
    offset: usize,
}

#[derive(Serialize)]
pub struct Page {
    matching: usize,
    page_size: usize,
    rules: Vec<RuleSummary>,
}

pub async fn search(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(query): JsonBody<Query>,
) -> Json<Page> {
    Json(background::run(move || page(&limiter, &query)).await)
}

fn page(limiter: &Limiter, query: &Query) -> Page {
    let is_found = |rule: &&Rule| {
        let names = rule.limits().iter().flat_map(|limit| &limit.name);
        query.search.finds(names.chain([&rule.domain, &rule.path, &rule.origin.source]))
    };
    let active = limiter.active();
    let found: Vec<_> =
        active.iter().flat_map(|active| active.rules.rules()).filter(is_found).collect();
    let shown = found.iter().skip(query.offset).take(PAGE_SIZE);
    Page {
        matching: found.len(),
        page_size: PAGE_SIZE,
        rules: shown.map(|&rule| rule.into()).collect(),
    }
}
