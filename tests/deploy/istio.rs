//! The `EnvoyFilter`, whose patches are applied here as Istio would apply them to a gateway.

use serde_json::{Value, json};

use crate::support::{Backend, EnvoyConfig, Tollbar, repo_file, repo_yaml};

/// Istio's name for the Service of the release in `docs/deploy.md`.
const CLUSTER: &str = "outbound|8081||tollbar.tollbar.svc.cluster.local";

/// Takes all rate limiting out of the shipped configuration, and puts the filter's in.
fn patch_as_istio(config: &mut EnvoyConfig) {
    let timeout = config.rate_limit_filter()["timeout"].clone();
    let cluster = config.cluster("tollbar");
    cluster["name"] = CLUSTER.into();
    cluster.as_object_mut().unwrap().remove("health_checks");
    let network_filter =
        &mut config.0["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0];
    let (name, manager) = (network_filter["name"].clone(), &mut network_filter["typed_config"]);
    let mut filters = vec![manager["http_filters"].as_array_mut().unwrap().pop().unwrap()];
    let route = json!({ "match": { "prefix": "/" }, "route": { "cluster": "app" } });
    let mut host = json!({ "name": "*:80", "domains": ["*"], "routes": [route] });

    let envoy_filter = repo_yaml("deploy/istio/envoyfilter.yaml");
    for entry in envoy_filter["spec"]["configPatches"].as_array().unwrap() {
        assert_eq!(entry["match"]["context"], "GATEWAY");
        let value = entry["patch"]["value"].clone();
        match [&entry["applyTo"], &entry["patch"]["operation"]].map(Value::as_str) {
            [Some("HTTP_FILTER"), Some("INSERT_BEFORE")] => {
                let wanted = &entry["match"]["listener"]["filterChain"]["filter"];
                assert_eq!(wanted["name"], name);
                let next = filters.iter().position(|it| it["name"] == wanted["subFilter"]["name"]);
                filters.insert(next.unwrap(), value);
            }
            [Some("VIRTUAL_HOST"), Some("MERGE")] => {
                host.as_object_mut().unwrap().extend(value.as_object().unwrap().clone());
            }
            other => panic!("this test cannot apply {other:?}"),
        }
    }
    manager["http_filters"] = filters.into();
    manager["route_config"]["virtual_hosts"] = json!([host]);
    // A busy machine would run into the file's own timeout.
    config.rate_limit_filter()["timeout"] = timeout;
}

#[test]
#[ignore = "needs envoy"]
fn the_patched_gateway_enforces_the_shipped_rules() {
    let backend = Backend::start();
    let tollbar = Tollbar::start(&repo_file("deploy/envoy/rules.yaml"));
    let mut config = EnvoyConfig::deployed(backend.address(), &[tollbar.grpc_address()]);
    patch_as_istio(&mut config);
    let envoy = config.start();

    let replies: Vec<_> = (0..20).map(|_| envoy.get("/", &[("x-api-key", "alice")])).collect();
    assert!(replies[..5].iter().all(|reply| reply.status == 200));
    let refusal = replies.iter().find(|reply| reply.status == 429).unwrap();
    assert!(refusal.header("retry-after").is_some());
    assert_eq!(envoy.get("/", &[]).status, 200);
    assert!(tollbar.metric("tollbar_hits_total", &[("rule", "per-address")]) > 0.0);
    assert_eq!(envoy.stat("cluster.app.ratelimit.error"), 0);
}
