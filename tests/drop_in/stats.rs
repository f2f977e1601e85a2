//! Upstream's names in Prometheus, StatsD, DogStatsD, `/stats` and `/rlconfig`.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, UdpSocket};

use super::Ratelimit;
use crate::support::{Metrics, PATIENCE, Tollbar, eventually_some, http};

const PROMETHEUS: &str = "USE_PROMETHEUS=true PROMETHEUS_ADDR=127.0.0.1:0";
/// So that only the push at shutdown happens.
const RARELY: &str = "STATSD_HOST=127.0.0.1 STATS_FLUSH_INTERVAL=1h";

/// Makes 9 calls.
fn with_traffic(setup: &mut Ratelimit) -> Tollbar {
    let server = setup.start();
    let client = server.client();
    assert_eq!(client.admitted(3, "edge", &["user=ann"]), 2);
    assert_eq!(client.admitted(2, "edge", &["trial=a"]), 2);
    assert_eq!(client.admitted(3, "edge", &["route=a,address=0.0.0.0/0"]), 1);
    assert_eq!(client.admitted(1, "edge", &["api_key=hunter2"]), 1);
    server
}

fn scrape(server: &Tollbar, path: &str) -> Metrics {
    Metrics::scrape(&format!("http://{}{path}", server.address("prometheus")))
}

fn udp_server() -> (UdpSocket, u16) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

/// Reads datagrams up to the one that holds `text`.
fn receive_until(socket: &UdpSocket, text: &str) -> String {
    let (mut all, mut buffer) = (String::new(), [0; 2_048]);
    while !all.contains(text) {
        let length = socket.recv(&mut buffer).unwrap_or_else(|_| panic!("no {text} in {all}"));
        assert!(length <= 1_432);
        all += str::from_utf8(&buffer[..length]).unwrap();
    }
    all
}

#[test]
fn prometheus_has_upstreams_names_and_labels_beside_ours() {
    let mut setup = Ratelimit::with(PROMETHEUS);
    let metrics = scrape(&with_traffic(&mut setup), "/metrics");
    let user = [("domain", "edge"), ("key1", "user")];
    let method = [("grpc_method", "ShouldRateLimit")];
    for (name, labels, value) in [
        ("rate_limit_total_hits", &user[..], 3),
        ("rate_limit_within_limit", &user, 2),
        ("rate_limit_over_limit", &user, 1),
        ("rate_limit_near_limit", &user, 1),
        ("rate_limit_shadow_mode", &[("key1", "trial")], 1),
        ("rate_limit_over_limit", &[("key1", "route_a"), ("key2", "address_0_0_0_0/0")], 2),
        ("should_rate_limit_error", &[("err_type", "redis_error")], 0),
        ("total_requests", &method, 9),
        ("response_time_seconds_count", &method, 9),
        ("response_time_seconds_bucket", &[("le", "+Inf")], 9),
        ("config_load_success", &[], 1),
    ] {
        let found = metrics.series(&format!("ratelimit_service_{name}"), labels);
        let values: Vec<_> = found.iter().map(|sample| sample.value).collect();
        assert_eq!(values, [f64::from(value)], "{name} {labels:?} in {}", metrics.text);
    }
    assert_eq!(
        metrics.sum("ratelimit_service_response_time_seconds_sum", &[]),
        metrics.sum("tollbar_decision_duration_seconds_sum", &[])
    );
    assert!(!metrics.text.contains("hunter2"));
}

#[test]
fn a_mapping_file_replaces_the_standard_names() {
    let setup = Ratelimit::with(PROMETHEUS).env("PROMETHEUS_PATH", "/m");
    let file = setup.root.path().join("mapper.yaml");
    let mappings = "
mappings:
  - { match: ratelimit.service.rate_limit.*.*.total_hits, name: hits, labels: { site: $1 } }
  - { match: 'rate_limit\\.', match_type: regex, action: drop, name: dropped }
  - { match: ratelimit_server.*.response_time, name: took, timer_type: histogram }
";
    fs::write(&file, mappings).unwrap();
    let mut setup = setup.env("PROMETHEUS_MAPPER_YAML", file);
    let metrics = scrape(&with_traffic(&mut setup), "/m");
    assert_eq!(metrics.series("hits", &[("site", "edge")])[0].value, 6.0);
    assert_eq!(metrics.series("took_bucket", &[("le", "1000")]).len(), 1);
    assert_eq!(metrics.sum("ratelimit_server_ShouldRateLimit_total_requests", &[]), 9.0);
    assert!(!metrics.text.contains("ratelimit_service_rate_limit"), "{}", metrics.text);
}

#[test]
fn unknown_domains_add_no_series() {
    let mut setup = Ratelimit::with(PROMETHEUS);
    let server = setup.start();
    let (before, client) = (scrape(&server, "/metrics").samples.len(), server.client());
    for number in 0..50 {
        client.ask(&format!("d{number}"), &["user=ann"]);
    }
    let after = scrape(&server, "/metrics");
    assert_eq!(after.samples.len(), before);
    assert_eq!(after.sum("ratelimit_service_rate_limit_unknown_domain_not_found", &[]), 50.0);
}

#[test]
fn statsd_gets_upstreams_names_over_tcp_by_shutdown() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut setup = Ratelimit::with(&format!(
        "{RARELY} STATSD_PORT={port} USE_STATSD=true EXTRA_TAGS=zone:a.b"
    ));
    assert!(with_traffic(&mut setup).terminate().success());
    let (mut stream, _) = eventually_some("a push", || listener.accept().ok());
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let line =
        "ratelimit.service.rate_limit.edge.route_a.address_0_0_0_0/0.over_limit.__zone=a_b:2|c";
    assert!(text.lines().any(|sent| sent == line), "{text}");
    assert!(!text.contains("hunter2") && !text.contains('#'), "{text}");
    let rates = text.lines().filter_map(|line| line.split_once("|ms|@"));
    let timed: f64 = rates.map(|(_, rate)| 1.0 / rate.parse::<f64>().unwrap()).sum();
    assert_eq!(timed.round(), 9.0, "{text}");
}

#[test]
fn each_push_holds_only_what_is_new() {
    let (socket, port) = udp_server();
    let server = Tollbar::builder()
        .rules(super::RULES)
        .args(["--statsd", &format!("127.0.0.1:{port}"), "--statsd-interval", "20ms"])
        .start();
    for _ in 0..2 {
        server.client().ask("edge", &["team=a"]);
        let text = receive_until(&socket, "edge.team.total_hits:");
        assert!(text.contains("edge.team.total_hits:1|c\n"), "{text}");
    }
}

#[test]
fn dogstatsd_gets_tags_and_mogrified_names() {
    let (socket, port) = udp_server();
    let mut setup = Ratelimit::with(&format!(
        r"{RARELY} STATSD_PORT={port} USE_DOG_STATSD=true EXTRA_TAGS=zone:a
          USE_DOG_STATSD_MOGRIFIERS=RULES DOG_STATSD_MOGRIFIER_RULES_NAME=limits.$2
          DOG_STATSD_MOGRIFIER_RULES_PATTERN=rate_limit\.edge\.(.*)\.(\w+)$
          DOG_STATSD_MOGRIFIER_RULES_TAGS=rule:$1"
    ));
    assert!(with_traffic(&mut setup).terminate().success());
    let text = receive_until(&socket, "total_requests");
    assert!(text.contains("limits.total_hits:3|c|#rule:user,zone:a\n"), "{text}");
    assert!(
        text.contains("ratelimit_server.ShouldRateLimit.total_requests:9|c|#zone:a\n"),
        "{text}"
    );
}

#[test]
fn the_debug_pages_have_upstreams_shape_and_no_secrets() {
    let mut setup = Ratelimit::with("");
    let server = with_traffic(&mut setup);
    let [rules, stats] =
        ["/rlconfig", "/stats"].map(|path| http::get(&server.admin_url(path)).body);
    let line = "edge.trial: unit=YEAR requests_per_unit=1, shadow_mode: true, quota_mode: false\n";
    assert!(rules.contains(line), "{rules}");
    assert!(stats.contains("ratelimit.service.rate_limit.edge.user.total_hits: 3\n"), "{stats}");
    for page in [rules, stats] {
        assert!(page.contains("edge.api_key_#") && !page.contains("hunter2"), "{page}");
    }
}

#[test]
fn dots_in_keys_and_values_can_be_kept_out_of_stat_names() {
    let rules = "
domain: a.b
descriptors:
  - key: http.host
    value: x.path
    descriptors: [{ key: path, value: v1.2, rate_limit: &limit { unit: day, requests_per_unit: 9 } }]
  - key: site
    descriptors: [{ key: user.mail, detailed_metric: true, rate_limit: *limit }]
";
    let mut setup = Ratelimit::with(&format!("{PROMETHEUS} SANITIZE_DESCRIPTOR_METRIC_DOTS=true"));
    fs::write(setup.root.path().join("config/edge.yaml"), rules).unwrap();
    let server = setup.start();
    let descriptors = ["http.host=x.path,path=v1.2", "site=x.test,user.mail=a.user@x.test"];
    assert_eq!(server.client().admitted(1, "a.b", &descriptors), 1);
    let stats = http::get(&server.admin_url("/stats")).body;
    for path in ["http_host_x_path.path_v1_2", "site_x_test.user_mail_a_user@x_test"] {
        assert!(stats.contains(&format!("rate_limit.a.b.{path}.total_hits: 1\n")), "{stats}");
    }
    assert!(scrape(&server, "/metrics").text.contains("http_host_x_path"));
    let listed = http::get(&server.admin_url("/rlconfig")).body;
    assert!(listed.starts_with("a.b.http_host_x_path.path_v1_2: "), "{listed}");
}
