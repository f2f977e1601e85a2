//! Upstream's Redis variables, against real servers.

use super::{Ratelimit, wait_for_health};
use crate::support::certificates::Authority;
use crate::support::{Valkey, free_port, http};

/// Two replicas must share one limit.
#[track_caller]
fn assert_shared(setup: Ratelimit) {
    let mut setup = setup.env("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true");
    let admitted = [setup.start(), setup.start()].map(|server| {
        wait_for_health(&server, 200);
        let admitted = server.client().admitted(3, "edge", &["user=ann"]);
        assert!(!server.stderr().contains("hunter2"));
        admitted
    });
    assert_eq!(admitted, [2, 0]);
}

#[test]
#[ignore = "needs valkey-server"]
fn replicas_share_through_a_login_and_under_a_key_prefix() {
    let users = ["--user", "ann", "on", ">hunter2", "~*", "+@all", "--requirepass", "admin"];
    let valkey = Valkey::start_with(&users);
    assert_shared(Ratelimit::with(&format!(
        "REDIS_SOCKET_TYPE=tcp REDIS_URL={} REDIS_AUTH=ann:hunter2 CACHE_KEY_PREFIX=blue_ LOG_LEVEL=debug",
        valkey.address()
    )));
    let keys = valkey.cli(&["-a", "admin", "keys", "*"]);
    assert!(!keys.is_empty() && keys.lines().all(|key| key.starts_with("blue_")), "{keys}");
}

#[test]
#[ignore = "needs valkey-server"]
fn a_unix_socket_is_the_default_kind() {
    let valkey = Valkey::start_with(&["--unixsocket", "store.sock"]);
    assert_shared(Ratelimit::with("").env("REDIS_URL", valkey.folder().join("store.sock")));
}

#[test]
#[ignore = "needs valkey-server"]
fn sentinels_lead_to_the_primary() {
    let primary = Valkey::start();
    let config =
        format!("sentinel monitor my-main 127.0.0.1 {} 1\nrequirepass hunter2", primary.port());
    let mut sentinel = Valkey::stopped("valkey-server", &config, &["--sentinel"]);
    sentinel.restart();
    assert_shared(Ratelimit::with(&format!(
        "REDIS_TYPE=sentinel REDIS_URL=my-main,{} REDIS_SENTINEL_AUTH=hunter2",
        sentinel.address()
    )));
}

#[test]
#[ignore = "needs valkey-server"]
fn mutual_tls_can_skip_the_host_name() {
    let (own, port) = (Authority::named("ours").issue("elsewhere"), free_port());
    let [certificate, key, ca] = [own.certificate(), own.key(), own.ca()];
    let config = format!(
        "tls-port {port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-ca-cert-file {ca:?}"
    );
    let mut valkey = Valkey::stopped("valkey-server", &config, &[]);
    valkey.restart();
    let variables = format!(
        "REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{port} REDIS_TLS=true
         REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true"
    );
    assert_shared(
        Ratelimit::with(&variables)
            .env("REDIS_TLS_CACERT", ca)
            .env("REDIS_TLS_CLIENT_CERT", certificate)
            .env("REDIS_TLS_CLIENT_KEY", key),
    );
}

#[test]
#[ignore = "needs valkey-server"]
fn health_follows_redis_only_when_asked_to() {
    let mut valkey = Valkey::start();
    let url = format!("REDIS_SOCKET_TYPE=tcp REDIS_URL={}", valkey.address());
    let mut setups = [
        Ratelimit::with(&url),
        Ratelimit::with(&url).env("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "t"),
    ];
    let [plain, strict] = setups.each_mut().map(Ratelimit::start);
    wait_for_health(&strict, 200);
    valkey.stop();
    wait_for_health(&strict, 503);
    assert_eq!(http::get(&plain.http_url("/healthcheck")).status, 200);
    valkey.restart();
    wait_for_health(&strict, 200);
}
