//! `/api/status`: the state of this process, in a reply of fixed size.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::algorithm::MILLISECOND;
use crate::limiter::Limiter;
use crate::runtime::background;
use crate::telemetry::series::Ruling;

pub async fn report(State(limiter): State<Arc<Limiter>>) -> Json<Value> {
    Json(background::run(move || status(&limiter)).await)
}

fn status(limiter: &Limiter) -> Value {
    let (readings, metrics) = (limiter.readings(), limiter.metrics());
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time_ms": limiter.clock().now().steady / MILLISECOND,
        "shadow": limiter.options().shadow,
        "requests": {
            "ok": metrics.requests(Ruling::Ok).get(),
            "over_limit": metrics.requests(Ruling::OverLimit).get(),
            "shadow": metrics.requests(Ruling::Shadow).get(),
        },
        "unknown_domain": metrics.unknown_domain.get(),
        "unmatched": readings.unmatched.iter().map(|(_, count)| count).sum::<u64>(),
        "rules": {
            "count": readings.rules,
            "domains": readings.unmatched.len(),
            "loads": metrics.reloads_ok.get(),
            "reload_error": limiter.reload_error(),
        },
        "store": readings.store_up.map_or("memory", |is_up| if is_up { "up" } else { "down" }),
        "table": {
            "keys": readings.keys,
            "max_keys": readings.max_keys,
            "evicted": readings.evicted_exhausted + readings.evicted_other,
            "evicted_exhausted": readings.evicted_exhausted,
        },
        "held": readings.held,
        "max_held": readings.max_held,
    })
}
