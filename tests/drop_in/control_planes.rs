//! The environments that Envoy Gateway, Istio and Contour set, paths and ports aside, behind Envoy.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::pairs;
use crate::rules::ads::{Ads, RateLimitDescriptor, RateLimitUnit, config, limited};
use crate::support::certificates::Authority;
use crate::support::tollbar::BINARY;
use crate::support::{
    Backend, Envoy, EnvoyConfig, Metrics, Process, Valkey, eventually, free_address, free_port,
    http, repo_yaml, run, stdout_of,
};

const NOBODY: u32 = 65_534;
const RUNTIME: &str = "RUNTIME_ROOT=data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_WATCH_ROOT=false
    RUNTIME_IGNOREDOTFILES=true USE_STATSD=false REDIS_SOCKET_TYPE=tcp";

/// A container's files, none of which its user may write. Paths in variables are relative to it.
struct Pod {
    root: TempDir,
    grpc: SocketAddr,
    http: SocketAddr,
    debug: SocketAddr,
}

impl Pod {
    fn new() -> Self {
        let (grpc, http, debug) = (free_address(), free_address(), free_address());
        Self { root: TempDir::new().unwrap(), grpc, http, debug }
    }

    fn folder(&self, path: &str) -> PathBuf {
        let folder = self.root.path().join(path);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// As the kubelet lays a ConfigMap out.
    fn mount_rules(&self, yaml: &str) {
        let folder = self.folder("data/ratelimit/config");
        fs::write(self.folder("data/ratelimit/config/..v1").join("config.yaml"), yaml).unwrap();
        std::os::unix::fs::symlink("..v1", folder.join("..data")).unwrap();
        std::os::unix::fs::symlink("..data/config.yaml", folder.join("config.yaml")).unwrap();
    }

    /// Waits until its probe passes.
    fn start(&self, variables: &str) -> Process {
        // A copy, because another user may not be able to reach the build folder. It is made by
        // another process, because a file that this one has open for writing cannot be run.
        let program = self.folder("bin").join("ratelimit");
        stdout_of(Command::new("cp").arg(BINARY).arg(&program));
        stdout_of(Command::new("chmod").args(["-R", "a=rX"]).arg(self.root.path()));
        let ports = [("GRPC_PORT", self.grpc), ("PORT", self.http), ("DEBUG_PORT", self.debug)];
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_clear().envs(pairs(RUNTIME)).envs(pairs(variables));
        command.envs(ports.map(|(name, address)| (name, address.port().to_string())));
        if rustix::process::getuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let process = Process::spawn(&mut command);
        process.wait_for("the probe passes", || {
            http::try_get(&format!("http://{}/healthcheck", self.http))
                .filter(|it| it.status == 200)
        });
        process
    }

    fn wait_for_redis(&self) {
        let url = format!("http://{}/metrics", self.http);
        eventually("Redis is in use", || Metrics::scrape(&url).sum("tollbar_store_up", &[]) == 1.0);
    }

    /// None of the three has Envoy check the service's health, and errors are to show as 500.
    fn envoy(&self, backend: &Backend, domain: &str) -> EnvoyConfig {
        let mut envoy = EnvoyConfig::deployed(backend.address(), &[self.grpc]);
        envoy.cluster("tollbar").as_object_mut().unwrap().remove("health_checks");
        envoy.rate_limit_filter()["domain"] = domain.into();
        envoy.rate_limit_filter()["failure_mode_deny"] = true.into();
        envoy
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        run(Command::new("chmod").args(["-R", "u+w"]).arg(self.root.path()));
    }
}

fn statuses(envoy: &Envoy, path: &str, times: usize) -> Vec<u16> {
    (0..times).map(|_| envoy.get(path, &[]).status).collect()
}

/// Those that `deploy/envoy-gateway` adds to Envoy Gateway's own.
fn variables_of_our_example() -> String {
    let values = repo_yaml("deploy/envoy-gateway/values.yaml");
    let deployment =
        &values["config"]["envoyGateway"]["provider"]["kubernetes"]["rateLimitDeployment"];
    let pair = |variable: &serde_json::Value| {
        let [name, value] = ["name", "value"].map(|field| variable[field].as_str().unwrap());
        format!("{name}={} ", value.trim_start_matches('/'))
    };
    deployment["container"]["env"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
#[ignore = "needs envoy, valkey-server and openssl"]
fn envoy_gateway() {
    let (pod, backend, valkey) = (Pod::new(), Backend::start(), Valkey::start());
    let authority = Authority::named("envoy-gateway");
    authority.issue_pkcs1("envoy-ratelimit").copy_to(&pod.folder("certs"));
    let ads = Ads::start(Some(authority.issue_pkcs1("localhost").mutual_server()));
    let mapper = r"
mappings:
  - match: 'rate_limit\.([^.]*)\.([^.]*)\.([^.]*)(\..*)?\.over_limit'
    match_type: regex
    name: ratelimit_service_rate_limit_over_limit
    labels: { domain: $1, key1: $2, key2: $3 }
";
    fs::write(pod.folder("etc").join("conf.yaml"), mapper).unwrap();
    let metrics_port = free_port();
    let ratelimit = pod.start(&format!(
        "LOG_LEVEL=info CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=localhost:{}
         CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit FORCE_START_WITHOUT_INITIAL_CONFIG=true
         GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=certs/tls.crt GRPC_SERVER_TLS_KEY=certs/tls.key
         GRPC_SERVER_TLS_CA_CERT=certs/ca.crt CONFIG_GRPC_XDS_SERVER_USE_TLS=true
         CONFIG_GRPC_XDS_CLIENT_TLS_CERT=certs/tls.crt CONFIG_GRPC_XDS_CLIENT_TLS_KEY=certs/tls.key
         CONFIG_GRPC_XDS_SERVER_TLS_CACERT=certs/ca.crt REDIS_URL={}
         USE_PROMETHEUS=true PROMETHEUS_ADDR=:{metrics_port} PROMETHEUS_MAPPER_YAML=etc/conf.yaml {}",
        ads.address.port(),
        valkey.address(),
        variables_of_our_example()
    ));
    let (domain, route) = ("default/eg/http", "httproute/default/llm/rule/0/match/0/*");
    let budget = limited("masked_remote_address", "0.0.0.0/0", 100, RateLimitUnit::Year);
    let rule = RateLimitDescriptor {
        key: route.into(),
        value: route.into(),
        descriptors: vec![budget],
        ..Default::default()
    };
    ads.publish("1", &[config(domain, vec![rule])]);
    let ack = ads.next_answer();
    assert_eq!((ack.node.unwrap().id.as_str(), ack.error_detail), ("envoy-ratelimit", None));
    pod.wait_for_redis();

    let mut envoy = pod.envoy(&backend, domain);
    let own = authority.issue_pkcs1("envoy");
    envoy.cluster("tollbar")["transport_socket"] = json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
            "common_tls_context": {
                "tls_params": { "tls_maximum_protocol_version": "TLSv1_3" },
                "validation_context": { "trusted_ca": { "filename": own.ca() } },
                "tls_certificates": [{
                    "certificate_chain": { "filename": own.certificate() },
                    "private_key": { "filename": own.key() },
                }],
            },
        },
    });
    let actions = json!([
        { "generic_key": { "descriptor_key": route, "descriptor_value": route } },
        { "masked_remote_address": { "v4_prefix_mask_len": 0 } },
    ]);
    *envoy.rate_limits() = json!([
        { "actions": actions, "hits_addend": { "number": 0 } },
        { "actions": actions, "hits_addend": { "format": "%RESP(cost)%" }, "apply_on_stream_done": true },
    ]);
    let envoy = envoy.start();

    let scrape = || Metrics::scrape(&format!("http://127.0.0.1:{metrics_port}/metrics"));
    for charged in [60.0, 120.0] {
        assert_eq!(envoy.get("/", &[("reply-cost", "60")]).status, 200);
        eventually("the cost is charged", || scrape().sum("tollbar_hits_total", &[]) == charged);
    }
    let refusal = envoy.get("/", &[]);
    assert_eq!((refusal.status, refusal.header("x-ratelimit-remaining")), (429, Some("0")));
    let labels = [("domain", domain), ("key2", "masked_remote_address_0_0_0_0/0")];
    assert!(scrape().sum("ratelimit_service_rate_limit_over_limit", &labels) > 0.0);
    assert_ne!(valkey.cli(&["dbsize"]), "0");
    let rules = http::get(&format!("http://{}/rlconfig", pod.debug)).body;
    assert!(rules.contains("0.0.0.0/0: unit=YEAR requests_per_unit=100,"), "{rules}");
    assert!(!ratelimit.stderr().contains("is unknown"));
}

/// Two calls a year for each path.
fn limiting_paths(pod: &Pod, backend: &Backend, domain: &str) -> EnvoyConfig {
    pod.mount_rules(&format!(
        "domain: {domain}\ndescriptors: [{{ key: PATH, rate_limit: {{ unit: year, requests_per_unit: 2 }} }}]"
    ));
    let mut envoy = pod.envoy(backend, domain);
    let path = json!({ "request_headers": { "header_name": ":path", "descriptor_key": "PATH" } });
    *envoy.rate_limits() = json!([{ "actions": [path] }]);
    envoy
}

#[test]
#[ignore = "needs envoy and valkey-server"]
fn istio() {
    let (pod, backend, valkey) = (Pod::new(), Backend::start(), Valkey::start());
    let envoy = limiting_paths(&pod, &backend, "ratelimit");
    let _ratelimit =
        pod.start(&format!("LOG_LEVEL=debug HOST=:: GRPC_HOST=:: REDIS_URL={}", valkey.address()));
    pod.wait_for_redis();
    let envoy = envoy.start();
    assert_eq!(statuses(&envoy, "/productpage", 3), [200, 200, 429]);
    assert_eq!(statuses(&envoy, "/productpage?u=1", 1), [200]);
    assert_eq!(backend.arrivals().len(), 3);
    assert_ne!(valkey.cli(&["dbsize"]), "0");
}

#[test]
#[ignore = "needs envoy and valkey-server"]
fn contour_whose_redis_starts_later() {
    let (pod, backend) = (Pod::new(), Backend::start());
    let mut valkey = Valkey::stopped("valkey-server", "", &[]);
    let envoy = limiting_paths(&pod, &backend, "contour");
    let _ratelimit = pod.start(&format!("LOG_LEVEL=debug REDIS_URL=localhost:{}", valkey.port()));
    let envoy = envoy.start();
    assert_eq!(statuses(&envoy, "/before", 3), [200, 200, 429]);

    valkey.restart();
    pod.wait_for_redis();
    assert_eq!(statuses(&envoy, "/after", 3), [200, 200, 429]);
    assert_ne!(valkey.cli(&["dbsize"]), "0");
}
