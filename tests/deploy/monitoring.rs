//! The alerts and the dashboard, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tool;
use crate::support::{
    Client, Load, PATIENCE, Process, Tollbar, Valkey, eventually, free_address, http, repo_file,
    repo_path, repo_yaml, request, stdout_of,
};

const ALERTS: &str = "deploy/prometheus/alerts.yaml";
const ALERT_TESTS: &str = "deploy/prometheus/alerts.test.yaml";
const PROMETHEUS_CONFIG: &str = "deploy/prometheus/prometheus.yml";
const DASHBOARD: &str = "deploy/grafana/dashboards/tollbar.json";

/// The text in `field` of each item in a list.
fn texts<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = &'a str> {
    list.as_array().into_iter().flatten().map(move |item| item[field].as_str().unwrap())
}

#[test]
#[ignore = "needs promtool"]
fn every_alert_fires_when_it_should() {
    stdout_of(&mut tool("promtool", &["check", "config", PROMETHEUS_CONFIG]));
    stdout_of(&mut tool("promtool", &["test", "rules", ALERT_TESTS]));

    let tests = repo_file(ALERT_TESTS);
    for alert in texts(&repo_yaml(ALERTS)["groups"][0]["rules"], "alert") {
        assert!(tests.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
    }
}

#[test]
#[ignore = "needs prometheus and valkey"]
fn every_query_finds_data_in_a_loaded_tollbar() {
    let (valkey, state) = (Valkey::start(), TempDir::new().unwrap());
    let in_memory = Tollbar::builder()
        .rules(RULES)
        .args(["--max-keys", "100", "--snapshot-interval", "1s"])
        .flag("--state-file", state.path().join("state"))
        .start();
    let shared = Tollbar::builder().rules(RULES).flag("--store", valkey.url()).start();
    let prometheus = Prometheus::start(&[&in_memory, &shared]);
    let _loads = [&in_memory, &shared].map(|tollbar| {
        let client = tollbar.client();
        Load::start(2, move |round| every_kind_of_call(&client, round))
    });

    in_memory.replace_rules("not: [valid");
    let has_counted = |metric| shared.metric(metric, &[]) > 0.0;
    eventually("a refusal is remembered", || has_counted("tollbar_remembered_refusals_total"));
    valkey.freeze();
    eventually("the outage shows", || has_counted("tollbar_degraded_decisions_total"));
    valkey.thaw();

    let mut empty = [dashboard_queries(), alerted_series()].concat();
    assert!(empty.len() > 40, "{empty:#?}");
    let deadline = Instant::now() + PATIENCE;
    while !empty.is_empty() {
        assert!(Instant::now() < deadline, "these return no data: {empty:#?}");
        std::thread::sleep(Duration::from_millis(500));
        empty.retain(|query| !prometheus.has_data(query));
    }
}

const RULES: &str = "
domain: edge
descriptors:
  - { key: client, rate_limit: { rate: 1/day } }
  - { key: trial, shadow_mode: true, rate_limit: { rate: 1/day } }
  - { key: held, rate_limit: { rate: 20/s, queue: 5, pacing: hold } }
  - { key: delayed, rate_limit: { rate: 1/s, queue: 5, pacing: proxy } }
  - { key: stream, rate_limit: { concurrent: 1, lease: 1s } }
  - { key: login, rate_limit: { rate: 1/day, block_for: 1s } }
";

fn every_kind_of_call(client: &Client, round: usize) {
    let newcomer = format!("client={round}");
    for descriptor in [&newcomer, "client=greedy", "trial=a", "held=a", "delayed=a", "unruled=a"] {
        client.ask("edge", &[descriptor]);
    }
    client.ask("edge", &["stream=a"]);
    client.ask("edge", &["login=a"]);
    client.ask("elsewhere", &["client=a"]);
    client.try_call(request("edge", &[])).expect_err("a call needs a descriptor");
}

/// The queries of panels and variables, filled in as Grafana would with "All" chosen.
fn dashboard_queries() -> Vec<String> {
    let dashboard = repo_yaml(DASHBOARD);
    let panels = dashboard["panels"].as_array().unwrap();
    let mut queries: Vec<_> = panels
        .iter()
        .flat_map(|panel| texts(&panel["targets"], "expr"))
        .map(|query| query.replace("$__rate_interval", "5m"))
        .collect();

    let label_values = Regex::new(r"^label_values\((.+), (\w+)\)$").unwrap();
    let variables = dashboard["templating"]["list"].as_array().unwrap();
    let variables: Vec<_> = variables.iter().filter(|it| it["type"] == "query").collect();
    for variable in &variables {
        let query = variable["query"].as_str().unwrap();
        let (_, [series, label]) = label_values.captures(query).unwrap().extract();
        queries.push(format!(r#"{series} and on ({label}) {{{label}=~".+"}}"#));
    }
    for variable in variables {
        let name = format!("${}", variable["name"].as_str().unwrap());
        for query in &mut queries {
            *query = query.replace(&name, variable["allValue"].as_str().unwrap());
        }
    }
    queries
}

/// The metrics that alerts read. Their unit tests make up series, so would miss a renamed one.
fn alerted_series() -> Vec<String> {
    let alerts = repo_file(ALERTS);
    let names = Regex::new(r"tollbar_\w+").unwrap();
    let names: BTreeSet<_> = names.find_iter(&alerts).map(|name| name.as_str().into()).collect();
    names.into_iter().collect()
}

struct Prometheus {
    _process: Process,
    url: String,
    _folder: TempDir,
}

impl Prometheus {
    /// The demo's configuration, pointed at these servers.
    fn start(servers: &[&Tollbar]) -> Self {
        let mut config = repo_yaml(PROMETHEUS_CONFIG);
        config["rule_files"] = json!([repo_path(ALERTS)]);
        config["global"]["scrape_interval"] = json!("2s");
        config["scrape_configs"][0]["static_configs"][0]["targets"] =
            servers.iter().map(|server| server.address("http").to_string()).collect();
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();

        let process = Process::spawn(
            Command::new("prometheus")
                .current_dir(folder.path())
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg(format!("--web.listen-address={address}")),
        );
        let url = format!("http://{address}");
        process.wait_for("Prometheus is ready", || {
            http::try_get(&format!("{url}/-/ready")).filter(|reply| reply.status == 200)
        });
        Self { _process: process, url, _folder: folder }
    }

    /// Whether the query gives a number. The quantile of an empty histogram, NaN, is none.
    fn has_data(&self, query: &str) -> bool {
        let encoded = utf8_percent_encode(query, NON_ALPHANUMERIC);
        let answer = http::get(&format!("{}/api/v1/query?query={encoded}", self.url)).json();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        let series = answer["data"]["result"].as_array().unwrap();
        series.iter().any(|it| it["value"][1].as_str().unwrap().parse().is_ok_and(f64::is_finite))
    }
}
