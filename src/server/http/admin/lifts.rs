//! `/api/lifts`, `/api/lift` and `/api/revoke`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::exchange::{Failure, JsonBody, Reply, Subject, rules_in_force};
use crate::algorithm::{MILLISECOND, Micros};
use crate::descriptor::DescriptorId;
use crate::descriptor::pairs::Pairs;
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
    descriptor: Option<Pairs>,
    #[serde(rename = "for")]
    duration: Option<String>,
    reason: Option<String>,
}

enum Target {
    Id(DescriptorId),
    Named(Subject),
}

impl Change {
    fn target(&self) -> Result<Target, Failure> {
        match (&self.id, self.domain.clone(), self.descriptor.clone()) {
            (Some(id), None, None) => id
                .parse()
                .map(Target::Id)
                .map_err(|_| Failure::bad_request("an id is 32 hex digits")),
            (None, Some(domain), Some(pairs)) => Ok(Target::Named(Subject { domain, pairs })),
            _ => Err(Failure::bad_request("give either `domain` and `descriptor`, or `id`")),
        }
    }
}

async fn resolve(
    limiter: &Limiter,
    target: Target,
    lasts: Duration,
    reason: String,
) -> Result<Setting, Failure> {
    let (client, Subject { domain, pairs: Pairs(entries) }) = match target {
        Target::Id(id) => (Some(id), refused_client(limiter, id)?),
        Target::Named(subject) => (None, subject),
    };
    let (wanted, lasts) = (Wanted::Lift, Some(lasts));
    let change =
        clients::Change { domain, entries, client, wanted, lasts, reason, is_imported: false };
    Ok(limiter.clients().resolve(&rules_in_force(limiter)?.rules, &change).await?)
}

pub(super) async fn list(State(limiter): State<Arc<Limiter>>) -> Json<LiftList> {
    let (lifts, now) = (limiter.clients().lifts(), limiter.clients().now());
    Json(LiftList { lifts: lifts.iter().map(|lift| LiftSummary::new(lift, now)).collect() })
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

/// An id reaches clients that a descriptor cannot: very long ones, and those with their own limit.
fn refused_client(limiter: &Limiter, id: DescriptorId) -> Result<Subject, Failure> {
    let client = limiter
        .recent()
        .refused
        .top(usize::MAX, limiter.clock().now().steady)
        .into_iter()
        .find(|client| client.id == id);
    let client = client.ok_or(Failure::not_found("no recently refused client has this id"))?;
    Ok(Subject { domain: client.series.name.domain.to_string(), pairs: Pairs(client.entries) })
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
