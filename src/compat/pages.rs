//! The pages that upstream's users and tools read.

use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, Uri};

use crate::algorithm::Algorithm;
use crate::compat::stats::dots::Paths;
use crate::compat::stats::mapper::Mapper;
use crate::compat::stats::{counters, prometheus};
use crate::limiter::Limiter;
use crate::rules::{Policy, RuleSet};
use crate::server::http::long_text::{PLAIN, PROMETHEUS, respond};
use crate::telemetry::Exposition;

pub(crate) fn routes(limiter: Arc<Limiter>, sanitize_dots: bool) -> Router {
    let for_stats = limiter.clone();
    Router::new()
        .route("/rlconfig", get(move || rlconfig(limiter, sanitize_dots)))
        .route("/stats", get(move || stats(for_stats, sanitize_dots)))
}

/// Our own metrics are here too, because Envoy Gateway has only this port scraped.
pub(crate) fn prometheus_routes(
    limiter: Arc<Limiter>,
    path: String,
    mapper: Mapper,
    sanitize_dots: bool,
) -> Router {
    let mapper = Arc::new(mapper);
    // A route would give a meaning to braces and colons in the path.
    Router::new().fallback(get(move |uri: Uri| async move {
        if uri.path() != path {
            return StatusCode::NOT_FOUND.into_response();
        }
        respond(PROMETHEUS, move || {
            let mut page = Exposition::default();
            prometheus::write(&mapper, &limiter, sanitize_dots, &mut page);
            page.0 + &limiter.scrape()
        })
        .await
    }))
}

async fn stats(limiter: Arc<Limiter>, sanitize_dots: bool) -> Response {
    respond(PLAIN, move || {
        counters(&limiter, sanitize_dots)
            .iter()
            .map(|(name, count)| format!("{name}: {count}\n"))
            .collect()
    })
    .await
}

async fn rlconfig(limiter: Arc<Limiter>, sanitize_dots: bool) -> Response {
    respond(PLAIN, move || {
        limiter.active().iter().map(|active| dump(&active.rules, sanitize_dots)).collect()
    })
    .await
}

fn dump(rules: &RuleSet, sanitize_dots: bool) -> String {
    let mut text = String::new();
    let paths = sanitize_dots.then(|| Paths::of(rules));
    for rule in rules.rules() {
        let undotted = paths.as_ref().map(|it| it.without_inner_dots(&rule.domain, &rule.path));
        let path = undotted.as_deref().unwrap_or(&rule.path);
        let mut line = |unit: &str, count: u64| {
            let _ = writeln!(
                text,
                "{}.{path}: unit={unit} requests_per_unit={count}, shadow_mode: {}, quota_mode: {}",
                rule.domain, rule.shadow, rule.quota
            );
        };
        match &rule.policy {
            Policy::Exempt => {}
            Policy::Unlimited { .. } => line("UNKNOWN", 0),
            Policy::Limits(limits) => {
                for limit in limits.iter().map(|limit| limit.limit) {
                    let unit = match limit.algorithm {
                        Algorithm::Concurrent => "IN_FLIGHT".into(),
                        _ => limit.period.to_string().to_uppercase().replace(' ', "_"),
                    };
                    line(&unit, limit.count);
                }
            }
        }
    }
    text
}
