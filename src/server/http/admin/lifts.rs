//! `/api/lifts`, `/api/lift` and `/api/revoke`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::client::{Client, Naming, Target};
use super::exchange::{Failure, JsonBody, Reply, outage_warning, rules_in_force};
use crate::algorithm::{MILLISECOND, Micros};
use crate::limiter::Limiter;
use crate::limiter::clients::{Change, Labels, Setting, SettingId, Wanted};
use crate::rules::durations::{self, in_words, rounded_up};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LiftSummary {
    pub id: String,
    pub domain: String,
    pub descriptor: String,
    pub reason: String,
    pub left_ms: u64,
    /// The same in words.
    pub left: String,
}

impl LiftSummary {
    pub(crate) fn new(lift: &Setting, now: Micros) -> Self {
        let Labels { domain, descriptor, reason, .. } = lift.labels();
        let left = lift.until.saturating_sub(now);
        Self {
            id: lift.id.to_string(),
            domain: domain.into(),
            descriptor: descriptor.into(),
            reason: reason.into(),
            left_ms: left / MILLISECOND,
            left: in_words(rounded_up(left)),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LiftList {
    pub lifts: Vec<LiftSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Revoked {
    pub id: String,
}

/// Names a descriptor, or an id. Only a new lift has the last two fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Body {
    id: Option<String>,
    domain: Option<String>,
    descriptor: Option<String>,
    #[serde(rename = "for")]
    duration: Option<String>,
    reason: Option<String>,
}

impl Body {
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
    let (domain, entries, client) = Default::default();
    let (wanted, lasts, is_imported) = (Wanted::Lift, Some(lasts), false);
    let mut change = Change { domain, entries, client, wanted, lasts, reason, is_imported };
    Client::find(limiter, target)?.apply_to(limiter, &mut change)?;
    Ok(limiter.clients().resolve(&rules_in_force(limiter)?.rules, &change).await?)
}

pub(super) async fn list(State(limiter): State<Arc<Limiter>>) -> Json<LiftList> {
    let (lifts, now) = (limiter.clients().lifts(), limiter.clients().now());
    let lifts = lifts.iter().map(|lift| LiftSummary::new(lift, now)).collect();
    Json(LiftList { lifts, warning: outage_warning(&limiter) })
}

pub(super) async fn lift(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(body): JsonBody<Body>,
) -> Reply<LiftSummary> {
    let left = durations::parse(body.duration.as_deref().unwrap_or_default())
        .map_err(|cause| Failure::bad_request(format!("`for`: {cause}")))?;
    let lift = resolve(&limiter, body.target()?, left, body.reason.unwrap_or_default()).await?;
    limiter.clients().set(vec![lift.clone()]).await?;
    Ok(Json(LiftSummary::new(&lift, limiter.clients().now())))
}

pub(super) async fn revoke(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(body): JsonBody<Body>,
) -> Reply<Revoked> {
    let id = match body.target()? {
        Target::Id(client) => SettingId::of_lift(client),
        // A lift has the same id however long it lasts.
        named => resolve(&limiter, named, Duration::from_secs(1), String::new()).await?.id,
    };
    let removed = limiter.clients().remove(&[id]).await?.pop();
    removed.ok_or(Failure::not_found("no such lift is in force"))?;
    Ok(Json(Revoked { id: id.to_string() }))
}
