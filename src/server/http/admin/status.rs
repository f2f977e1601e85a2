//! `/api/status`: the state of this process, in a reply of fixed size.

use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::algorithm::MILLISECOND;
use crate::limiter::Limiter;
use crate::runtime::background;
use crate::telemetry::series::Ruling;

/// Tells this process from the one before a restart, whose counts may be the same.
static INSTANCE: LazyLock<String> = LazyLock::new(|| format!("{:016x}", fastrand::u64(..)));

pub(super) async fn report(State(limiter): State<Arc<Limiter>>) -> Json<Value> {
    Json(background::run(move || status(&limiter)).await)
}

fn status(limiter: &Limiter) -> Value {
    let (metrics, table, active) = (limiter.metrics(), limiter.store().table(), limiter.active());
    let requests: Value = Ruling::OF_REQUESTS
        .iter()
        .map(|&ruling| (ruling.name(), metrics.requests(ruling).get()))
        .collect();
    let unmatched = || active.iter().flat_map(|active| active.unmatched());
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "instance": *INSTANCE,
        "time_ms": limiter.clock().now().steady / MILLISECOND,
        "shadow": limiter.options().shadow,
        "requests": requests,
        "unknown_domain": metrics.unknown_domain.get(),
        "unmatched": unmatched().map(|(_, count)| count).sum::<u64>(),
        "rules": {
            "count": active.as_ref().map_or(0, |active| active.rules.rules().len()),
            "domains": unmatched().count(),
            "loads": metrics.reloads.ok.get(),
            "reload_error": limiter.reload_error(),
        },
        "store": limiter.store().health().name(),
        "store_problem": limiter.store().problem(),
        "table": {
            "keys": table.keys(),
            "max_keys": table.max_keys(),
            "evicted": table.evictions.exhausted.get() + table.evictions.other.get(),
            "evicted_exhausted": table.evictions.exhausted.get(),
        },
        "held": limiter.held_calls(),
        "max_held": limiter.options().max_held,
    })
}
