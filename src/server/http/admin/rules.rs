//! `/api/rules`: the loaded rules, a page at a time.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::exchange::JsonBody;
use super::rule_summary::RuleSummary;
use super::search::Search;
use crate::descriptor::pairs::Pairs;
use crate::limiter::Limiter;
use crate::rules::{Found, MatchBudget, Rule, RuleSet};
use crate::runtime::background;

const PAGE_SIZE: usize = 25;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    search: String,
    offset: usize,
}

#[derive(Serialize)]
pub(super) struct Page {
    matching: usize,
    page_size: usize,
    rules: Vec<RuleSummary>,
}

pub(super) async fn search(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(query): JsonBody<Query>,
) -> Json<Page> {
    Json(background::run(move || page(&limiter, &query)).await)
}

/// First the rules that take `text` as a descriptor, and then those that have its words.
fn find<'a>(rules: &'a RuleSet, text: &str) -> Vec<&'a Rule> {
    let (mut taking, mut budget) = (Vec::new(), MatchBudget::default());
    if let Ok(Pairs(entries)) = text.trim().parse() {
        for domain in rules.domains() {
            if let Found::Rule(rule) = rules.find_within(domain, &entries, &mut budget) {
                taking.push(rule);
            }
        }
        taking.sort_by_key(|rule| rule.index);
    }
    let search = Search::from(text.to_owned());
    let has_the_words = |rule: &Rule| {
        let origin = rule.origin.to_string();
        let names = rule.limits().iter().flat_map(|it| it.name.as_deref());
        search.finds(names.chain([&*rule.domain, &rule.path, &origin]))
    };
    let others = rules.rules().iter().filter(|rule| {
        taking.binary_search_by_key(&rule.index, |it| it.index).is_err()
            && (search.is_empty() || has_the_words(rule))
    });
    taking.iter().copied().chain(others).collect()
}

fn page(limiter: &Limiter, query: &Query) -> Page {
    let active = limiter.active();
    let found = active.as_ref().map(|it| find(&it.rules, &query.search)).unwrap_or_default();
    let shown = found.iter().skip(query.offset).take(PAGE_SIZE);
    Page {
        matching: found.len(),
        page_size: PAGE_SIZE,
        rules: shown.map(|&rule| rule.into()).collect(),
    }
}
