//! Watches whether a server may drop keys before their time, and whether it does.
//!
//! INFO goes over a connection of its own, because an ACL may deny it and a proxy may hang up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redis::InfoDict;
use tokio::time::{Instant, sleep};

use super::connect::{Connection, Kind};
use super::context::Context;
use crate::net::Address;

const LOOK_EVERY: Duration = Duration::from_secs(10);
/// A server that will not tell is asked less and less often, down to this.
const MAX_PAUSE: Duration = Duration::from_secs(10 * 60);
const LOG_EVERY: Duration = Duration::from_secs(60);

pub(crate) const CAUSE: &str = "the store evicts keys when it is full, which frees their clients";
pub(crate) const CURE: &str = "set its maxmemory-policy to noeviction, and give it enough memory";

/// Keeps `can_evict` current, and counts evictions. It never returns.
pub(super) async fn watch(context: &Context, server: &Address, can_evict: &AtomicBool) {
    let (mut connection, mut pause) = (None, LOOK_EVERY);
    let (mut last_total, mut unlogged, mut next_log) = (None, 0, Instant::now());
    loop {
        if let Ok(info) = info(context, server, &mut connection).await {
            // All our keys expire, so the `volatile-` policies drop them too.
            let policy = info.get::<String>("maxmemory_policy").filter(|policy| {
                policy != "noeviction" && info.get::<u64>("maxmemory").is_some_and(|it| it > 0)
            });
            if !can_evict.swap(policy.is_some(), Relaxed) && policy.is_some() {
                tracing::warn!(%server, policy, cure = CURE, "{CAUSE}");
            }
            let total = info.get::<u64>("evicted_keys");
            let evicted = total.zip(last_total).map_or(0, |(new, old)| new.saturating_sub(old));
            context.metrics.evicted_keys.add(evicted);
            unlogged += evicted;
            if unlogged > 0 && next_log <= Instant::now() {
                tracing::warn!(%server, keys = unlogged, cure = CURE, "the store has evicted keys");
                (unlogged, next_log) = (0, Instant::now() + LOG_EVERY);
            }
            (last_total, pause) = (total, LOOK_EVERY);
        } else {
            pause = (2 * pause).min(MAX_PAUSE);
        }
        sleep(pause).await;
    }
}

async fn info(
    context: &Context,
    server: &Address,
    kept: &mut Option<Connection>,
) -> anyhow::Result<InfoDict> {
    let mut connection = context.reuse_or_dial(kept.take(), server, Kind::Data).await?;
    let info = redis::cmd("INFO").query_async(&mut *connection).await?;
    *kept = Some(connection);
    Ok(info)
}
