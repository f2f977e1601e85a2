//! tollbar behind a real Envoy that runs the files in `deploy/`, and in front of real grpcurl.

mod grpcurl;
mod limits;
mod pacing;
mod recipes;
mod replicas;
mod resilience;

use crate::support::{Backend, Envoy, EnvoyConfig, Tollbar, repo_file};

/// Envoy's count of calls that got no usable answer.
const FAILED_CHECKS: &str = "cluster.app.ratelimit.error";

/// A backend, one tollbar, and Envoy in front of both.
struct Stack {
    envoy: Envoy,
    tollbar: Tollbar,
    backend: Backend,
}

impl Stack {
    fn start(rules: &str) -> Self {
        Self::start_with(rules, |_| {})
    }

    fn start_with(rules: &str, adjust: impl FnOnce(&mut EnvoyConfig)) -> Self {
        let (backend, tollbar) = (Backend::start(), Tollbar::start(rules));
        let mut config = EnvoyConfig::deployed(backend.address(), &[tollbar.grpc_address()]);
        adjust(&mut config);
        Self { envoy: config.start(), tollbar, backend }
    }
}

fn shipped_rules() -> String {
    repo_file("deploy/envoy/rules.yaml")
}

/// Rules with one limit, on each value of `key`.
fn limit_on(key: &str, limit: &str) -> String {
    format!("{{ domain: edge, descriptors: [{{ key: {key}, rate_limit: {{ {limit} }} }}] }}")
}
