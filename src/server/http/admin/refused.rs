//! `/api/refused`: the clients that this process refuses most, or would but for a shadow mode.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::exchange::JsonBody;
use super::search::{Query, Search};
use crate::algorithm::MILLISECOND;
use crate::limiter::Limiter;
use crate::limiter::recent::{MostRefused, RefusedClient, start_of};
use crate::rules::RuleSet;
use crate::runtime::background;

/// In each list.
const MAX_CLIENTS: usize = 50;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lists {
    pub clients: Vec<ClientSummary>,
    /// More than `clients` has, if that is cut.
    pub matching: usize,
    pub shadow_clients: Vec<ClientSummary>,
    pub shadow_matching: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ClientSummary {
    pub id: String,
    pub domain: String,
    pub rule: String,
    pub reason: String,
    /// Unmasked, so the command line never reads it.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    descriptor: Option<String>,
    pub masked: String,
    /// The subnet or pattern that the refusals are counted for.
    pub shared_as: Option<String>,
    /// Whether `descriptor` is only the start.
    pub is_cut: bool,
    pub is_lifted: bool,
    pub refusals: u64,
    pub last_refused_ms_ago: u64,
}

pub(super) async fn list(limiter: State<Arc<Limiter>>) -> Json<Lists> {
    search(limiter, JsonBody(Query::default())).await
}

pub(super) async fn search(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(query): JsonBody<Query>,
) -> Json<Lists> {
    Json(background::run(move || lists(&limiter, &query.search)).await)
}

fn lists(limiter: &Limiter, search: &Search) -> Lists {
    let Some(active) = limiter.active() else { return Lists::default() };
    let describe = |client: &RefusedClient| ClientSummary::new(limiter, &active.rules, client);
    let found = |list: &MostRefused| {
        let mut clients = list.all(limiter.clock().now().steady);
        clients.retain(|client| search.is_empty() || describe(client).is_found_by(search));
        (clients.iter().take(MAX_CLIENTS).map(describe).collect(), clients.len())
    };
    let (clients, matching) = found(&limiter.recent().refused);
    let (shadow_clients, shadow_matching) = found(&limiter.recent().shadowed);
    Lists { clients, matching, shadow_clients, shadow_matching }
}

impl ClientSummary {
    fn new(limiter: &Limiter, rules: &RuleSet, client: &RefusedClient) -> Self {
        let (kept, refusal) = (&client.item.descriptor, &client.item.refusal);
        let name = &refusal.series.name;
        let start = start_of(&kept.entries);
        Self {
            id: client.key.to_string(),
            domain: name.domain.to_string(),
            rule: name.rule.to_string(),
            reason: refusal.reason.name().into(),
            descriptor: Some(start.to_string()),
            masked: start_of(&kept.masked(rules, name.domain.as_bytes()).0).to_string(),
            shared_as: client.item.shared_as.as_ref().map(ToString::to_string),
            is_cut: kept.is_cut || start.0 != kept.entries,
            is_lifted: limiter.clients().terms(client.key).is_lifted,
            refusals: client.times,
            last_refused_ms_ago: limiter.clock().now().steady.saturating_sub(client.last)
                / MILLISECOND,
        }
    }

    fn is_found_by(&self, search: &Search) -> bool {
        let names = [&self.domain, &self.rule, &self.reason, &self.masked];
        search.finds(names.into_iter().chain(&self.descriptor).chain(&self.shared_as))
    }
}
