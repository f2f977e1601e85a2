//! `/api/clients/set` and `/api/clients/remove`, for every kind of setting.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::exchange::{Failure, JsonBody, Reply, at_most, rules_in_force};
use super::fields::{Fields, MAX_END_DRIFT, SettingSummary};
use crate::descriptor::text::{escaped, is_a_mask};
use crate::limiter::Limiter;
use crate::limiter::clients::{Change, Difference, Labels, Setting, SettingId};
use crate::rules::RuleSet;

/// In one call.
pub const MAX_CHANGES: usize = 2_000;
/// Health checks share this thread, and get a turn after this many changes.
const CHANGES_PER_TURN: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Batch {
    changes: Vec<Fields>,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    is_imported: bool,
    /// Leaves `setting` out of each result.
    #[serde(default)]
    brief: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Results {
    /// In the order of the changes.
    pub results: Vec<ChangeResult>,
}

#[derive(Serialize, Deserialize)]
pub struct ChangeResult {
    pub outcome: ChangeOutcome,
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setting: Option<Box<SettingSummary>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeOutcome {
    Added,
    Changed,
    Unchanged,
    /// Its `until` has passed, so it was left out.
    Expired,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    ids: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Removed {
    /// Those that were in force.
    pub removed: Vec<SettingSummary>,
}

pub(super) async fn set(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(batch): JsonBody<Batch>,
) -> Reply<Results> {
    at_most(MAX_CHANGES, &batch.changes, "changes")?;
    let (active, clients) = (rules_in_force(&limiter)?, limiter.clients());
    if batch.dry_run {
        // Writing nothing takes in other replicas' changes, so that no stale row passes as unchanged.
        clients.set(Vec::new()).await?;
    }
    let (mut settings, mut results) = (Vec::new(), Vec::new());
    for (index, fields) in batch.changes.iter().enumerate() {
        let setting = resolve(&limiter, &active.rules, fields, batch.is_imported).await;
        let setting = setting.map_err(|failure| failure.at(index))?;
        let summary = |setting| Box::new(SettingSummary::new(setting, limiter.clock().now()));
        results.push(ChangeResult {
            outcome: ChangeOutcome::Expired,
            id: setting.as_ref().map(|setting| setting.id.to_string()),
            setting: setting.as_ref().filter(|_| !batch.brief).map(summary),
        });
        settings.extend(setting);
        if (index + 1) % CHANGES_PER_TURN == 0 {
            tokio::task::yield_now().await;
        }
    }
    let differences = match batch.dry_run {
        true => settings.iter().map(|setting| clients.difference(setting)).collect(),
        false => clients.set(settings).await?,
    };
    for (result, difference) in results.iter_mut().filter(|it| it.id.is_some()).zip(differences) {
        result.outcome = match difference {
            Difference::Added => ChangeOutcome::Added,
            Difference::Changed => ChangeOutcome::Changed,
            Difference::Unchanged => ChangeOutcome::Unchanged,
        };
    }
    Ok(Json(Results { results }))
}

/// `None` if it has expired.
async fn resolve(
    limiter: &Limiter,
    rules: &RuleSet,
    fields: &Fields,
    is_imported: bool,
) -> Result<Option<Setting>, Failure> {
    let (clients, now) = (limiter.clients(), limiter.clock().now());
    // A descriptor that is masked or cut short may no longer lead to its rule.
    let as_listed = |client| {
        let mut same = clients.of(client).into_iter().find(|it| fields.describe(it, now))?;
        same.is_imported = is_imported;
        Some(same)
    };
    if let Some(same) = fields.client().map_err(Failure::bad_request)?.and_then(as_listed) {
        return Ok(Some(same));
    }
    let Some(change) = fields.change(now, is_imported).map_err(Failure::bad_request)? else {
        return Ok(None);
    };
    let mut setting = clients.resolve(rules, &change).await?;
    if fields.until.is_some()
        && let Some(old) = clients.of(setting.id.client).iter().find(|old| old.id == setting.id)
        && old.until.abs_diff(setting.until) <= MAX_END_DRIFT
    {
        setting.until = old.until;
    }
    Ok(Some(if change.client.is_some() { masked_once(rules, &change, &setting) } else { setting }))
}

/// Masking a mask would make a restored setting look like another client's.
fn masked_once(rules: &RuleSet, change: &Change, setting: &Setting) -> Setting {
    let mut shown = rules.mask(change.domain.as_bytes(), &change.entries);
    for (shown, given) in shown.0.iter_mut().zip(&change.entries) {
        if is_a_mask(&given.value) {
            shown.clone_from(given);
        }
    }
    let descriptor = &escaped(shown.to_string().as_bytes());
    let labels = Labels { descriptor, ..setting.labels() };
    let mut relabelled = Setting::new(setting.id, setting.effect, setting.until, labels);
    relabelled.is_imported = setting.is_imported;
    relabelled
}

pub(super) fn parse_id(text: &str) -> Result<SettingId, Failure> {
    let id = text.parse().ok().filter(|id: &SettingId| id.to_string().eq_ignore_ascii_case(text));
    id.ok_or_else(|| Failure::bad_request("this is not the id of a setting, as the list shows it"))
}

pub(super) async fn remove(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(Removal { ids }): JsonBody<Removal>,
) -> Reply<Removed> {
    at_most(MAX_CHANGES, &ids, "ids")?;
    let ids = ids.iter().enumerate().map(|(index, id)| parse_id(id).map_err(|it| it.at(index)));
    let mut ids = ids.collect::<Result<Vec<_>, _>>()?;
    ids.sort_unstable();
    ids.dedup();
    let (removed, now) = (limiter.clients().remove(&ids).await?, limiter.clock().now());
    Ok(Json(Removed { removed: removed.iter().map(|it| SettingSummary::new(it, now)).collect() }))
}
