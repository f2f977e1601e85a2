//! `/api/clients/set` and `/api/clients/remove`, for every kind of setting.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::client::{Client, Target};
use super::exchange::{Failure, JsonBody, Reply, at_most, rules_in_force};
use super::fields::{Fields, MAX_END_DRIFT, parse_id};
use super::setting_summary::SettingSummary;
use crate::limiter::Limiter;
use crate::limiter::clients::{Added, Difference, Setting};
use crate::rules::RuleSet;

/// In one call.
pub(crate) const MAX_CHANGES: usize = 2_000;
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
    /// The refused client that every change is for, whatever its `descriptor` says.
    refused_id: Option<String>,
    /// What the earlier calls of one dry run would add.
    #[serde(default)]
    added_before: Added,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Results {
    /// In the order of the changes.
    pub results: Vec<ChangeResult>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ChangeResult {
    pub outcome: ChangeOutcome,
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setting: Option<Box<SettingSummary>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeOutcome {
    Added,
    Changed,
    Unchanged,
    /// Its `until` has passed, so it was left out.
    Expired,
}

impl ChangeOutcome {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Unchanged => "unchanged",
            Self::Expired => "expired",
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    ids: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Removed {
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
        let setting = resolve(&limiter, &active.rules, fields, &batch).await;
        let setting = setting.map_err(|failure| failure.at(index))?;
        let summary = |setting| Box::new(SettingSummary::new(setting, limiter.clock().now()));
        results.push(ChangeResult {
            // It stays so for those without a setting.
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
        true => clients.differences(&settings, batch.added_before)?,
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
    &Batch { is_imported, ref refused_id, .. }: &Batch,
) -> Result<Option<Setting>, Failure> {
    let (clients, now) = (limiter.clients(), limiter.clock().now());
    // An exported row stands for its setting, though a masked or cut descriptor may match no rule.
    let as_listed = |client| {
        let mut same = clients.of(client).into_iter().find(|it| fields.are_those_of(it, now))?;
        same.is_imported = is_imported;
        Some(same)
    };
    if let Some(same) = fields.parse_identity().map_err(Failure::bad_request)?.and_then(as_listed) {
        return Ok(Some(same));
    }
    let Some(mut change) = fields.change(now, is_imported).map_err(Failure::bad_request)? else {
        return Ok(None);
    };
    let target = match refused_id {
        Some(id) => Some(Target::id(id)?),
        // An import must not depend on who was refused lately.
        None if is_imported || change.client.is_some() => None,
        None => Some(Target::Named(change.domain.clone(), change.entries.clone())),
    };
    if let Some(target) = target {
        Client::find(limiter, target)?.apply_to(limiter, &mut change)?;
    }
    let mut setting = clients.resolve(rules, &change).await?;
    // An `until` that only rounding has moved is no change.
    if fields.until.is_some()
        && let Some(old) = clients.of(setting.id.client).iter().find(|old| old.id == setting.id)
        && old.until.abs_diff(setting.until) <= MAX_END_DRIFT
    {
        setting.until = old.until;
    }
    Ok(Some(setting))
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
