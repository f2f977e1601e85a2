//! The pages that upstream's users and tools read.

use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;

use crate::background;
use crate::limiter::Limiter;
use crate::rules::{Policy, RuleSet};

/// Served on `--admin` without a token: paths have their secrets masked.
pub fn routes(limiter: Arc<Limiter>) -> Router {
    Router::new().route("/rlconfig", get(rlconfig)).with_state(limiter)
}

async fn rlconfig(State(limiter): State<Arc<Limiter>>) -> String {
    background::run(move || limiter.active().map(|active| dump(&active.rules)).unwrap_or_default())
        .await
}

fn dump(rules: &RuleSet) -> String {
    let mut text = String::new();
    for rule in rules.rules() {
        let mut line = |unit: &str, count: u64| {
            let _ = writeln!(
                text,
                "{}.{}: unit={unit} requests_per_unit={count}, shadow_mode: {}, quota_mode: {}",
                rule.domain, rule.path, rule.shadow, rule.quota
            );
        };
        match &rule.policy {
            Policy::Exempt => {}
            Policy::Unlimited { .. } => line("UNKNOWN", 0),
            Policy::Limits(limits) => {
                for limit in limits.iter().map(|limit| limit.limit) {
                    line(&limit.period.to_string().to_uppercase().replace(' ', "_"), limit.count);
                }
            }
        }
    }
    text
}
