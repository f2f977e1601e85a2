//! A real Envoy, and the configurations that `deploy/` ships.

use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::{self, Reply};
use super::process::Process;
use super::repo_yaml;
use super::wait::PATIENCE;

const SHIPPED: &str = "deploy/envoy/envoy.yaml";

/// A shipped configuration pointed at a test's servers, with its parts open to change.
pub struct EnvoyConfig(pub Value);

impl EnvoyConfig {
    /// The file itself, for reading: its ports are fixed.
    pub fn as_shipped() -> Self {
        Self(repo_yaml(SHIPPED))
    }

    /// `deploy/envoy/envoy.yaml`, relocated.
    pub fn deployed(backend: SocketAddr, replicas: &[SocketAddr]) -> Self {
        Self::relocated(SHIPPED, backend, replicas)
    }

    /// Only addresses and timeouts differ from the file: a busy machine would run into the latter.
    pub fn relocated(file: &str, backend: SocketAddr, replicas: &[SocketAddr]) -> Self {
        let mut config = Self(repo_yaml(file));
        config.0["admin"]["address"] = any_port();
        config.listener()["address"] = any_port();
        config.set_endpoints("app", &[backend]);
        config.set_endpoints("tollbar", replicas);

        let long = json!(format!("{}s", PATIENCE.as_secs() / 2));
        for filter in config.connection_manager()["http_filters"].as_array_mut().unwrap() {
            for path in ["/typed_config/timeout", "/typed_config/http_service/server_uri/timeout"] {
                filter.pointer_mut(path).into_iter().for_each(|timeout| *timeout = long.clone());
            }
        }
        config.cluster("tollbar")["connect_timeout"] = long.clone();
        config.cluster("tollbar")["health_checks"][0]["timeout"] = long;
        config
    }

    /// One listener with this network filter, in front of one cluster.
    pub fn of_filter(filter: &Value, cluster: &Value, servers: &[SocketAddr]) -> Self {
        let filters = json!([{ "name": "only", "typed_config": filter }]);
        let listener = json!({ "address": any_port(), "filter_chains": [{ "filters": filters }] });
        let mut config = Self(json!({
            "admin": { "address": any_port() },
            "static_resources": { "listeners": [listener], "clusters": [cluster] },
        }));
        let name = cluster["name"].as_str().unwrap();
        config.cluster(name)["load_assignment"] =
            json!({ "cluster_name": name, "endpoints": [{}] });
        config.set_endpoints(name, servers);
        config
    }

    fn connection_manager(&mut self) -> &mut Value {
        &mut self.listener()["filter_chains"][0]["filters"][0]["typed_config"]
    }

    /// The settings of the rate limit filter: `domain`, `timeout`, `failure_mode_deny`...
    pub fn rate_limit_filter(&mut self) -> &mut Value {
        let filters = &mut self.connection_manager()["http_filters"];
        &mut named(filters, "envoy.filters.http.ratelimit")["typed_config"]
    }

    fn virtual_host(&mut self) -> &mut Value {
        &mut self.connection_manager()["route_config"]["virtual_hosts"][0]
    }

    /// The list of descriptors for paths with no route of their own, such as `/`.
    pub fn rate_limits(&mut self) -> &mut Value {
        &mut self.virtual_host()["typed_per_filter_config"]["envoy.filters.http.ratelimit"]["rate_limits"]
    }

    /// Such as `app` or `tollbar`.
    pub fn cluster(&mut self, name: &str) -> &mut Value {
        named(&mut self.0["static_resources"]["clusters"], name)
    }

    pub fn start(&self) -> Envoy {
        Envoy::start(&self.0.to_string())
    }

    fn listener(&mut self) -> &mut Value {
        &mut self.0["static_resources"]["listeners"][0]
    }

    pub fn set_endpoints(&mut self, cluster: &str, addresses: &[SocketAddr]) {
        let endpoint = |address| json!({ "endpoint": { "address": socket_address(address) } });
        self.cluster(cluster)["load_assignment"]["endpoints"][0]["lb_endpoints"] =
            addresses.iter().copied().map(endpoint).collect();
    }
}

/// An address as Envoy's configuration writes it.
pub fn socket_address(address: SocketAddr) -> Value {
    json!({ "socket_address": { "address": address.ip(), "port_value": address.port() } })
}

fn any_port() -> Value {
    socket_address(([127, 0, 0, 1], 0).into())
}

fn named<'a>(list: &'a mut Value, name: &str) -> &'a mut Value {
    let found = list.as_array_mut().unwrap().iter_mut().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("the configuration has no {name}"))
}

/// A running Envoy. It is also a [`Process`].
pub struct Envoy {
    process: Process,
    admin: String,
    address: SocketAddr,
    _folder: TempDir,
}

impl Envoy {
    /// Starts from YAML or JSON that has an admin address and a listener. Both may use port 0.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("envoy.yaml"), config).unwrap();
        let process = Process::spawn(
            Command::new("envoy")
                .current_dir(folder.path())
                .args(["--config-path", "envoy.yaml", "--admin-address-path", "admin"])
                .args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]),
        );
        let admin = process.wait_for("Envoy is ready", || {
            // The file exists for a moment before the address is in it.
            let written = fs::read_to_string(folder.path().join("admin")).ok()?;
            let admin = format!("http://{}", written.parse::<SocketAddr>().ok()?);
            (http::try_get(&format!("{admin}/ready"))?.status == 200).then_some(admin)
        });
        let listeners = http::get(&format!("{admin}/listeners")).body;
        let first = listeners.lines().next().and_then(|line| line.split_once("::"));
        let address = first.expect("Envoy has a listener").1.parse().unwrap();
        Self { process, admin, address, _folder: folder }
    }

    /// The address of its first listener.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    #[track_caller]
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        http::send("GET", &self.url(path), headers, "")
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("{}{path}", self.admin)
    }

    /// A counter or gauge, such as `cluster.app.ratelimit.error`; 0 until Envoy first uses it.
    pub fn stat(&self, name: &str) -> u64 {
        let stats = http::get(&self.admin_url(&format!("/stats?filter={name}"))).body;
        let value = stats.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.map_or(0, |value| value.parse().unwrap())
    }
}

impl Deref for Envoy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
