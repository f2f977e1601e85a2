//! Ways to reach the store and log in.

use std::fs;

use super::{degraded, replica, wait_until_counting};
use crate::support::certificates::{Authority, Mounted};
use crate::support::{Answer, Tollbar, TollbarBuilder, Valkey, eventually, free_port, http};

/// As docs/store.md lists them.
const RIGHTS: &str =
    "~tollbar:* +eval +evalsha +time +mget +set +pexpire +del +hset +hgetall +hdel +select";

fn health(tollbar: &Tollbar) -> u16 {
    http::get(&tollbar.http_url("/healthcheck")).status
}

/// The cause and the cure that the page shows.
fn problem(tollbar: &Tollbar) -> String {
    http::get(&tollbar.admin_url("/api/status")).json()["store_problem"].to_string()
}

#[track_caller]
fn assert_counts_in_store(replica: TollbarBuilder) {
    let tollbar = replica.flag("--on-store-failure", "error").start();
    assert!(tollbar.client().ask("edge", &["roomy=a"]).is_ok());
}

/// For a refusal that waiting cannot cure.
#[track_caller]
fn assert_reported(replica: TollbarBuilder, cause: &str) {
    let tollbar = replica.start();
    tollbar.wait_for_log(cause);
    tollbar.wait_for_store(false);
    eventually("the page has the cause", || problem(&tollbar).contains(cause));
    eventually("the health check fails", || health(&tollbar) == 503);
    assert_eq!(tollbar.client().admitted(11, "edge", &["user=a"]), 10);
    assert!(!tollbar.stderr().contains("hunter"), "{}", tollbar.stderr());
}

#[test]
#[ignore = "needs valkey-server"]
fn a_password_comes_from_the_url_a_variable_or_a_file() {
    let acl = format!("requirepass hunter2\nuser limiter on >hunter/3@ {RIGHTS}");
    let valkey = Valkey::start_program("valkey-server", &acl);
    let file = valkey.folder().join("password");
    fs::write(&file, "hunter/3@\r\n").unwrap();
    assert_counts_in_store(replica(&format!("redis://:hunter2@{}", valkey.address())));
    assert_counts_in_store(replica(&format!(
        "redis://limiter:hunter%2F3%40@{}/5",
        valkey.address()
    )));
    assert!(
        valkey
            .cli(&["--no-auth-warning", "-a", "hunter2", "info", "keyspace"])
            .contains("db5:keys=")
    );
    assert_counts_in_store(replica(&valkey.url()).env("TOLLBAR_STORE_PASSWORD", "hunter2"));
    assert_counts_in_store(
        replica(&valkey.url()).flag("--store-user", "limiter").flag("--store-password-file", &file),
    );

    assert_reported(
        replica(&format!("redis://:hunter1@{}", valkey.address())),
        "password is wrong or missing",
    );
    assert_reported(replica(&valkey.url()), "password is wrong or missing");
    let without_logins = Valkey::start_program("valkey-server", "rename-command AUTH \"\"");
    assert_reported(
        replica(&format!("redis://:hunter2@{}", without_logins.address())),
        "unknown command",
    );
}

#[test]
#[ignore = "needs valkey-server"]
fn a_unix_socket_works() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("valkey.sock").display().to_string();
    let _valkey = Valkey::start_with(&["--unixsocket", &socket]);
    assert_counts_in_store(replica(&format!("redis+unix://{socket}")));
}

/// It demands a client certificate from the same CA file.
fn serving_tls(own: &Mounted) -> (Valkey, u16) {
    let (port, [ca, certificate, key]) = (free_port(), [own.ca(), own.certificate(), own.key()]);
    let config = format!(
        "tls-port {port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-ca-cert-file {ca:?}"
    );
    (Valkey::start_program("redis-server", &config), port)
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_certificate_may_be_its_own_authority() {
    let named = |name| Mounted::self_signed(&["-addext", &format!("subjectAltName=DNS:{name}")]);
    for (own, refusal) in [
        (Mounted::self_signed(&[]), None),
        (named("localhost"), None),
        (named("elsewhere"), Some("not valid for name")),
        (Mounted::expired("localhost"), Some("expired")),
        (Mounted::version_1(), Some("subjectAltName")),
    ] {
        let (_redis, port) = serving_tls(&own);
        let trusting = replica(&format!("rediss://localhost:{port}")).flag("--store-ca", own.ca());
        match refusal {
            Some(cause) => assert_reported(trusting, cause),
            None => assert_counts_in_store(
                trusting.flag("--store-cert", own.certificate()).flag("--store-key", own.key()),
            ),
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn tls_checks_both_sides() {
    let mounted = Authority::named("authority").issue("localhost");
    let (_redis, port) = serving_tls(&mounted);
    let [ca, certificate, key] = [mounted.ca(), mounted.certificate(), mounted.key()];
    let trusting = |host: &str| replica(&format!("rediss://{host}:{port}")).flag("--store-ca", &ca);
    let identified =
        |host| trusting(host).flag("--store-cert", &certificate).flag("--store-key", &key);
    assert_counts_in_store(identified("localhost"));
    assert_counts_in_store(identified("127.0.0.1").arg("--store-any-host-name"));
    assert_reported(identified("127.0.0.1"), "not valid for name");
    assert_reported(trusting("localhost"), "--store-cert");
    assert_reported(replica(&format!("rediss://localhost:{port}")), "UnknownIssuer");
}

#[test]
#[ignore = "needs valkey-server"]
fn the_wrong_kind_of_url_for_a_server_is_named() {
    let valkey = Valkey::start();
    assert_reported(
        replica(&format!("redis+cluster://{}", valkey.address())),
        "cluster support disabled",
    );
    let mut sentinel = Valkey::stopped("valkey-server", "", &["--sentinel"]);
    sentinel.restart();
    assert_reported(replica(&sentinel.url()), "another kind of server");
    let web_server = Tollbar::start(super::RULES);
    let web_url = format!("redis://{}", web_server.address("http"));
    assert_reported(replica(&web_url), "another kind of server");
    let nameless = format!("redis+sentinel://{}/main", sentinel.address());
    assert_reported(replica(&nameless), "know no primary");
    let cluster = super::groups::Cluster::start();
    assert_reported(replica(&cluster.nodes[0].url()), "needs redis+cluster://");
}

#[test]
fn a_malformed_url_stops_start_up_without_showing_its_password() {
    let tollbar = replica("redis://:hunter2@cache:port").spawn();
    assert_eq!(tollbar.wait_for_exit().code(), Some(1));
    assert_eq!(tollbar.stderr(), "error: invalid --store: a port is not a number up to 65535\n");
}

#[test]
#[ignore = "needs valkey-server"]
fn a_rotated_password_is_read_and_health_fails_only_before_the_first_success() {
    let valkey = Valkey::start_program("valkey-server", &format!("user ann on >first {RIGHTS}"));
    let file = valkey.folder().join("password");
    fs::write(&file, "wrong\n").unwrap();
    let tollbar = replica(&valkey.url())
        .flag("--store-user", "ann")
        .flag("--store-password-file", &file)
        .start();
    eventually("the health check fails", || health(&tollbar) == 503);
    fs::write(&file, "first\n").unwrap();
    eventually("the health check passes", || health(&tollbar) == 200);

    valkey.cli(&["acl", "setuser", "ann", "resetpass", ">second"]);
    valkey.cli(&["client", "kill", "user", "ann"]);
    eventually("the login is refused", || problem(&tollbar).contains("password is wrong"));
    assert_eq!(health(&tollbar), 200);
    fs::write(&file, "second\n").unwrap();
    wait_until_counting(&tollbar);
}

#[test]
#[ignore = "needs redis-server-6"]
fn redis_6_also_needs_pttl() {
    let users = format!("user old on >pw {RIGHTS}\nuser new on >pw {RIGHTS} +pttl");
    let redis = Valkey::start_program("redis-server-6", &users);
    let logged_in = |user| replica(&format!("redis://{user}:pw@{}", redis.address()));
    assert_reported(logged_in("old"), "allow the user the commands");
    let tollbar = logged_in("new").flag("--on-store-failure", "error").start();
    assert_eq!(tollbar.client().admitted(12, "edge", &["user=a"]), 10);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_user_without_hgetall_or_info_loses_lifts_and_heartbeats_but_no_decision() {
    let valkey =
        Valkey::start_program("valkey-server", &format!("user ann on >pw {RIGHTS} -hgetall"));
    let tollbar = replica(&format!("redis://ann:pw@{}", valkey.address())).start();
    wait_until_counting(&tollbar);
    let (client, degraded_at_start) = (tollbar.client(), degraded(&tollbar));
    eventually("every chore has been refused", || {
        assert!(client.ask("edge", &["roomy=a"]).is_ok());
        let has_logged = |part| tollbar.logs().iter().any(|entry| entry["part"] == part);
        valkey.cli(&["acl", "log"]).contains("info")
            && has_logged("lifts and other settings")
            && has_logged("the list of replicas")
    });
    assert_eq!(degraded(&tollbar), degraded_at_start);
    assert!(!tollbar.logs().iter().any(|entry| entry["part"] == valkey.address().to_string()));
    assert!(problem(&tollbar).contains("allow the user") && health(&tollbar) == 200);
    assert_eq!(valkey.cli(&["keys", "*{replicas}"]), "", "a key without an end is left");
}

#[test]
#[ignore = "needs valkey-server"]
fn a_policy_that_can_evict_our_keys_is_reported() {
    let valkey = Valkey::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    let tollbar = replica(&valkey.url()).start();
    assert_eq!(tollbar.wait_for_log("evicts keys")["policy"], "volatile-lru");
    assert_eq!(tollbar.metric("tollbar_store_can_evict", &[]), 1.0);
    assert!(problem(&tollbar).contains("noeviction") && health(&tollbar) == 200);
}
