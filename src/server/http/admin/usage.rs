//! `/api/usage`: how much of each limit some clients have used. It changes nothing.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::bucket_state::BlockState;
use super::exchange::{Failure, JsonBody, Reply, at_most, descriptor, rules_in_force};
use super::fields::timestamp;
use super::rule_summary::period_of;
use crate::limiter::clients::{Effect, require_domain};
use crate::limiter::{BucketUsage, Limiter};

/// In one call.
pub(crate) const MAX_DESCRIPTORS: usize = 1_000;
/// Few enough that decisions do not queue behind them in the store, nor health checks here.
const READS_AT_ONCE: usize = 25;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Query {
    domain: String,
    descriptors: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct UsageList {
    /// In the order of the descriptors.
    pub usage: Vec<ClientUsage>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ClientUsage {
    /// With secrets masked.
    pub descriptor: String,
    pub is_blocked: bool,
    pub is_lifted: bool,
    pub limits: Vec<LimitUsage>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LimitUsage {
    pub name: Option<String>,
    /// For each period or in flight at once, with this client's set limit and grants.
    pub limit: u64,
    /// `None` for a limit on requests in flight, and so is `resets_at`.
    pub period: Option<String>,
    pub algorithm: String,
    pub used: u64,
    pub remaining: u64,
    pub resets_at: Option<String>,
    #[serde(flatten)]
    pub blocks: Option<BlockState>,
}

pub(super) async fn read(
    State(limiter): State<Arc<Limiter>>,
    JsonBody(Query { domain, descriptors }): JsonBody<Query>,
) -> Reply<UsageList> {
    at_most(MAX_DESCRIPTORS, &descriptors, "descriptors")?;
    require_domain(&rules_in_force(&limiter)?.rules, &domain)?;
    let mut usage = Vec::new();
    for chunk in descriptors.chunks(READS_AT_ONCE) {
        let reads =
            (usage.len()..).zip(chunk).map(|(at, text)| read_one(&limiter, &domain, text, at));
        usage.extend(try_join_all(reads.collect::<Vec<_>>()).await?);
        tokio::task::yield_now().await;
    }
    Ok(Json(UsageList { usage }))
}

async fn read_one(
    limiter: &Limiter,
    domain: &str,
    text: &str,
    index: usize,
) -> Result<ClientUsage, Failure> {
    let pairs = text.parse().map_err(|cause| Failure::bad_request(cause).at(index))?;
    let descriptor = descriptor(limiter, domain, pairs).map_err(|failure| failure.at(index))?;
    let buckets = limiter.inspect(domain.as_bytes(), &descriptor).await?;
    let settings = limiter.settings_for(domain.as_bytes(), &descriptor)?;
    let has = |effect| settings.iter().any(|setting| setting.effect == Some(effect));
    Ok(ClientUsage {
        descriptor: limiter.mask(domain.as_bytes(), &descriptor.entries).to_string(),
        is_blocked: has(Effect::Block) || buckets.iter().any(BucketUsage::is_blocking),
        is_lifted: has(Effect::Lift),
        limits: buckets.iter().map(LimitUsage::from).collect(),
    })
}

impl From<&BucketUsage> for LimitUsage {
    fn from(bucket: &BucketUsage) -> Self {
        let period = period_of(&bucket.limit);
        Self {
            name: bucket.name.as_deref().map(Into::into),
            limit: bucket.limit.share_of(bucket.limit.count),
            algorithm: bucket.limit.algorithm.name().into(),
            used: bucket.in_use,
            remaining: bucket.remaining,
            resets_at: period.is_some().then(|| timestamp(bucket.resets_at)),
            period,
            blocks: BlockState::of(bucket),
        }
    }
}
