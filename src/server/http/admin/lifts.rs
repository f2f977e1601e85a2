//! `/api/lifts`, `/api/lift` and `/api/revoke`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::client::{Client, Naming, Target};
use super::exchange::{Failure, JsonBody, Reply, rules_in_force};
use super::listing::outage_warning;
use crate::algorithm::{MILLISECOND, Micros};
use crate::limiter::Limiter;
use crate::limiter::clients::{self, Labels, Setting, SettingId, Wanted};
use crate::rules::durations::{self, in_words, rounded_up};

#[derive(Debug, Serialize, Deserialize)]
pub struct LiftNote {
    pub domain: String,
    pub descriptor: String,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LiftSummary {
    pub id: String,
    #[serde(flatten)]
    pub note: LiftNote,
    pub left_ms: u64,
    /// The same in words.
    pub left: String,
}

impl LiftSummary {
    pub fn new(lift: &Setting, now: Micros) -> Self {
        let Labels { domain, descriptor, reason, .. } = lift.labels();
        let note = LiftNote {
            domain: domain.into(),
            descriptor: descriptor.into(),
            reason: reason.into(),
        };
        let left = lift.until.saturating_sub(now);
        Self {
            id: lift.id.to_string(),
            note,
            left_ms: left / MILLISECOND,
            left: in_words(rounded_up(left)),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LiftList {
    pub lifts: Vec<LiftSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Revoked {
    pub id: String,
}

/// Names a descriptor, or an id. Only a new lift has the last two fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Change {
    id: Option<String>,
    domain: Option<String>,
    descriptor: Option<String>,
    #[serde(rename = "for")]
    duration: Option<String>,
    reason: Option<String>,
}

impl Change {
    fn target(&self) -> Result<Target, Failure> {
        let [id, domain, descriptor] = [&self.id, &self.domain, &self.descriptor].map(Clone::clone);
        Naming { id, domain, descriptor }.target()
    }
}

async fn resolve(
    limiter: &Limiter,
    target: Target,
    lasts: Duration,
    reason: String,
) -> Result<Setting, Failure> {
    let (domain, entries, client, is_imported) = Default::default();
    let (wanted, lasts) = (Wanted::Lift, Some(lasts));
    let mut change =
        clients::Change { domain, entries, client, wanted, lasts, reason, is_imported };
    Client::find(limiter, target)?.address(limiter, &mut change)?;
    Ok(limiter.clients().resolve(&rules_in_force(limiter)?.rules, &change).await?)
}

pub(super) async fn list(State(limiter): State<Arc<Limiter>>) -> Json<LiftList> {
    let (lifts, now) = (limiter.clients().lifts(), limiter.clients().now());
    let lifts = lifts.iter().map(|lift| LiftSummary::new(lift, now)).collect();
    Json(LiftList { lifts, warning: outage_warning(&limiter) })
}

pub(super) async fn lift(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(change): JsonBody<Change>,
) -> Reply<LiftSummary> {
    let left = durations::parse(change.duration.as_deref().unwrap_or_default())
        .map_err(|cause| Failure::bad_request(format!("`for`: {cause}")))?;
    let lift = resolve(&limiter, change.target()?, left, change.reason.unwrap_or_default()).await?;
    limiter.clients().set(vec![lift.clone()]).await?;
    Ok(Json(LiftSummary::new(&lift, limiter.clients().now())))
}

pub(super) async fn revoke(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(change): JsonBody<Change>,
) -> Reply<Revoked> {
    let id = match change.target()? {
        Target::Id(client) => SettingId::of_lift(client),
        // A lift has the same id however long it lasts.
        named => resolve(&limiter, named, Duration::from_secs(1), String::new()).await?.id,
    };
    if !limiter.clients().remove(&[id]).await?.is_empty() {
        Ok(Json(Revoked { id: id.to_string() }))
    } else {
        Err(Failure::not_found("no such lift is in force"))
    }
}
