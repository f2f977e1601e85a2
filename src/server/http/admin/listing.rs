//! `/api/clients/list`: the settings in force, a page at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::exchange::{Failure, JsonBody, Reply, descriptor, outage_warning};
use super::fields::{parse_id, parse_kind};
use super::search::Search;
use super::setting_summary::SettingSummary;
use crate::descriptor::pairs::Pairs;
use crate::limiter::Limiter;
use crate::limiter::clients::{Labels, Setting, SettingKind};
use crate::runtime::background;

const MAX_PAGE_SIZE: usize = 1_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    domain: Option<String>,
    descriptor: Option<Pairs>,
    kind: Option<String>,
    limit: Option<String>,
    is_imported: Option<bool>,
    search: Search,
    /// The previous page's `next`.
    after: Option<String>,
    page_size: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Page {
    pub settings: Vec<SettingSummary>,
    /// `None` on the last page.
    pub next: Option<String>,
    /// Of each kind, whatever the filters.
    pub totals: BTreeMap<String, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

pub(super) async fn list(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(query): JsonBody<Query>,
) -> Reply<Page> {
    background::run(move || page(&limiter, &query)).await.map(Json)
}

fn page(limiter: &Limiter, query: &Query) -> Result<Page, Failure> {
    let size = query.page_size.unwrap_or(MAX_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&size) {
        return Err(Failure::bad_request(format!("`page_size` is from 1 to {MAX_PAGE_SIZE}")));
    }
    let after = query.after.as_deref().map(parse_id).transpose()?;
    let kind = query.kind.as_deref().map(parse_kind).transpose().map_err(Failure::bad_request)?;
    let is_found = |setting: &Setting| {
        let Labels { domain, descriptor, limit, grant, reason, .. } = setting.labels();
        let kind_name = setting.kind().map_or("", SettingKind::name);
        kind.is_none_or(|kind| setting.kind() == Some(kind))
            && query.is_imported.is_none_or(|wanted| wanted == setting.is_imported)
            && query.domain.as_ref().is_none_or(|wanted| wanted == domain)
            && query.limit.as_ref().is_none_or(|wanted| wanted == limit)
            && query.search.finds([kind_name, domain, descriptor, limit, grant, reason])
    };
    let mut found: Vec<_> = match (query.domain.clone(), query.descriptor.clone()) {
        (_, None) => limiter.clients().list(after, is_found).take(size + 1).collect(),
        (None, Some(_)) => return Err(Failure::bad_request("a `descriptor` needs its `domain`")),
        (Some(domain), Some(pairs)) => {
            let mut own =
                limiter.settings_for(domain.as_bytes(), &descriptor(limiter, &domain, pairs)?)?;
            own.retain(|setting| Some(setting.id) > after && is_found(setting));
            own.sort_unstable_by_key(|setting| setting.id);
            own
        }
    };
    let next = (found.len() > size).then(|| found[size - 1].id.to_string());
    found.truncate(size);
    let now = limiter.clock().now();
    let totals = SettingKind::ALL.map(|kind| (kind.name().into(), limiter.clients().count(kind)));
    let settings = found.iter().map(|setting| SettingSummary::new(setting, now)).collect();
    Ok(Page { settings, next, totals: totals.into(), warning: outage_warning(limiter) })
}
