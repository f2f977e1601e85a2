//! Replicas that restart, join or stall while Envoy depends on them.

use std::net::SocketAddr;

use serde_json::json;

use super::{FAILED_CHECKS, Stack, limit_on};
use crate::support::{
    Backend, Envoy, EnvoyConfig, Load, Signal, Tollbar, TollbarBuilder, at_once, eventually,
    free_address, http,
};

/// A replica on a fixed address, with a limit that no test reaches.
fn replica(address: SocketAddr) -> TollbarBuilder {
    let rules = limit_on("remote_address", "rate: 1000000/s");
    Tollbar::builder().rules(&rules).flag("--grpc", address.to_string())
}

#[track_caller]
fn wait_for_traffic(replica: &Tollbar) {
    let calls = || replica.metric("tollbar_requests_total", &[]);
    let target = calls() + 20.0;
    eventually("the replica gets calls", || calls() >= target);
}

/// Steady requests through an Envoy that answers 500 whenever a check fails.
struct StrictTraffic {
    load: Load<u16>,
    envoy: Envoy,
    _backend: Backend,
}

impl StrictTraffic {
    fn start(replicas: &[SocketAddr]) -> Self {
        let backend = Backend::start();
        let mut config = EnvoyConfig::deployed(backend.address(), replicas);
        config.rate_limit_filter()["failure_mode_deny"] = json!(true);
        let envoy = config.start();
        let url = envoy.url("/");
        Self { load: Load::start(8, move |_| http::get(&url).status), envoy, _backend: backend }
    }

    #[track_caller]
    fn assert_every_check_succeeded(self) {
        let statuses = self.load.finish();
        let failures: Vec<_> = statuses.iter().filter(|status| **status != 200).collect();
        assert!(failures.is_empty(), "of {} requests, these failed: {failures:?}", statuses.len());
        assert_eq!(self.envoy.stat("cluster.app.ratelimit.ok"), statuses.len() as u64);
    }
}

#[test]
#[ignore = "needs envoy"]
fn replicas_restart_in_turn_without_a_failed_check() {
    let addresses = [free_address(), free_address()];
    let mut replicas = addresses.map(|address| replica(address).start());
    let traffic = StrictTraffic::start(&addresses);

    for turn in [0, 1, 0, 1] {
        replicas.iter().for_each(wait_for_traffic);
        assert_eq!(replicas[turn].terminate().code(), Some(0));
        traffic.load.wait_for_calls(50);
        replicas[turn] = replica(addresses[turn]).start();
    }
    replicas.iter().for_each(wait_for_traffic);
    traffic.assert_every_check_succeeded();
}

/// Like a Kubernetes Service: each connection goes to a random replica among those that listen.
fn tcp_balancer(replicas: &[SocketAddr]) -> Envoy {
    let proxy = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
        "stat_prefix": "balancer",
        "cluster": "replicas",
    });
    let cluster = json!({
        "name": "replicas",
        "lb_policy": "RANDOM",
        "common_lb_config": { "healthy_panic_threshold": { "value": 0 } },
        "health_checks": [{
            "tcp_health_check": {},
            "timeout": "30s",
            "interval": "0.2s",
            "no_traffic_interval": "0.2s",
            "healthy_threshold": 1,
            "unhealthy_threshold": 1,
        }],
    });
    EnvoyConfig::of_filter(&proxy, &cluster, replicas).start()
}

#[test]
#[ignore = "needs envoy"]
fn a_replica_added_behind_a_tcp_balancer_gets_traffic() {
    let addresses = [free_address(), free_address()];
    let start = |address| replica(address).flag("--max-connection-age", "1s").start();
    let first = start(addresses[0]);
    let balancer = tcp_balancer(&addresses);
    let traffic = StrictTraffic::start(&[balancer.address()]);
    wait_for_traffic(&first);

    let added = start(addresses[1]);
    wait_for_traffic(&added);
    eventually("several connections have aged out", || {
        traffic.envoy.stat("cluster.tollbar.upstream_cx_total") >= 5
    });
    traffic.assert_every_check_succeeded();
}

#[test]
#[ignore = "needs envoy"]
fn a_stall_does_not_cost_the_connection() {
    const STALLED_CALLS: usize = 200;
    let stack = Stack::start_with(&limit_on("api_key", "rate: 1/day"), |config| {
        config.rate_limit_filter()["timeout"] = json!("1s");
    });
    let Stack { envoy, tollbar, .. } = &stack;
    let status = || envoy.get("/", &[("x-api-key", "alice")]).status;
    eventually("the key is refused", || status() == 429);
    let connections = envoy.stat("cluster.tollbar.upstream_cx_total");

    // Envoy resets each call that times out, so tollbar wakes to a backlog of dead streams.
    tollbar.signal(Signal::STOP);
    assert_eq!(at_once(STALLED_CALLS, status), [200; STALLED_CALLS]);
    assert!(envoy.stat(FAILED_CHECKS) >= STALLED_CALLS as u64);
    assert!(envoy.stat("cluster.tollbar.upstream_rq_tx_reset") >= STALLED_CALLS as u64);
    tollbar.signal(Signal::CONT);

    eventually("the key is refused again", || status() == 429);
    assert_eq!(envoy.stat("cluster.tollbar.upstream_cx_total"), connections);
    assert_eq!(envoy.stat("cluster.tollbar.upstream_cx_destroy"), 0);
}
