//! Upstream's Redis variables, against real servers.

use std::fs;

use super::variables::translate;
use super::{Ratelimit, wait_for_health};
use crate::support::certificates::Authority;
use crate::support::{Valkey, eventually, free_port, http};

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
fn every_form_of_the_url_becomes_flags() {
    #[rustfmt::skip]
    let cases = [
        ("r:1", "store=redis://r:1"),
        (":1", "store=redis://localhost:1"),
        ("[::1]:1 REDIS_SOCKET_TYPE=tcp6", "store=redis://[::1]:1"),
        ("run/r.sock", "store=redis+unix://run/r.sock"),
        ("@r", "store=redis+unix://\0r"),
        ("redis://r:1/", "store=redis://r:1"),
        ("redis://r:1/2?db=3&protocol=3#note REDIS_TLS=1", "store=rediss://r:1/2"),
        ("rediss://r:1 REDIS_TLS_CACERT=c", "store=rediss://r:1 store-ca=c"),
        ("redis://ann:p%40,s@s@r:1", "store=redis://r:1 store-password=p@,s@s store-user=ann"),
        ("redis://ann@r:1", "store=redis://r:1 store-password=nopass store-user=ann"),
        ("redis://r:1?password=p%26@/&db=2", "store=redis://r:1/2 store-password=p&@/"),
        ("redis://:p@r:1?username=ann&password=q", "store=redis://r:1 store-password=p store-user=ann"),
        ("redis://ann:p@r:1 REDIS_AUTH=q", "store=redis://r:1 store-password=q store-user=ann"),
        ("r:1 REDIS_AUTH=ann:p:w", "store=redis://r:1 store-password=p:w store-user=ann"),
        ("a:1,b:2, REDIS_TYPE=cluster", "store=redis+cluster://a:1,b:2"),
        ("redis://:p@a:1,redis://:p@b:2/0 REDIS_TYPE=CLUSTER", "store=redis+cluster://a:1,b:2/0 store-password=p"),
        ("rediss://a:1,b:2 REDIS_TYPE=cluster REDIS_TLS_CACERT=c", "store=rediss+cluster://a:1,b:2 store-ca=c"),
        ("m/n,a:1,b:2 REDIS_TYPE=SENTINEL REDIS_TLS=1", "store=rediss+sentinel://a:1,b:2/m%2Fn"),
        ("m,a:1 REDIS_TYPE=sentinel REDIS_SENTINEL_AUTH=p", "store=redis+sentinel://a:1/m sentinel-password=p"),
        (
            "m,redis://ann:p@a:1,b:2 REDIS_TYPE=sentinel REDIS_AUTH=q",
            "store=redis+sentinel://a:1,b:2/m store-password=q sentinel-password=p sentinel-user=ann",
        ),
    ];
    for (variables, expected) in cases {
        let flags = translate(&format!("REDIS_URL={variables}")).flags;
        let for_store = |flag: &&str| flag.starts_with("store") || flag.starts_with("sentinel");
        let flags: Vec<_> = flags.iter().map(|flag| &flag[2..]).filter(for_store).collect();
        assert_eq!(flags.join(" "), expected, "{variables}");
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn the_urls_options_give_a_password_and_a_database() {
    let valkey = Valkey::start_with(&["--requirepass", "hunter2&"]);
    assert_shared(Ratelimit::with(&format!("REDIS_URL={}?password=hunter2%26&db=2", valkey.url())));
    let keys = |database| valkey.cli(&["-a", "hunter2&", "-n", database, "dbsize"]);
    assert!(keys("0") == "0" && keys("2") != "0");
}

#[test]
#[ignore = "needs valkey-server"]
fn a_user_may_need_no_password() {
    let users = ["--user", "ann", "on", "nopass", "~*", "+@all", "--requirepass", "admin"];
    let valkey = Valkey::start_with(&users);
    assert_shared(Ratelimit::with(&format!("REDIS_URL=redis://ann@{}", valkey.address())));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_file_gives_a_password_with_or_without_a_user() {
    let users = ["--user", "ann", "on", ">hunter2a", "~*", "+@all", "--requirepass", "hunter2"];
    for login in ["hunter2\n", "ann:hunter2a\n"] {
        let valkey = Valkey::start_with(&users);
        let file = valkey.folder().join("login");
        fs::write(&file, login).unwrap();
        let setup = Ratelimit::with(&format!("REDIS_URL={}", valkey.address()));
        assert_shared(setup.env("REDIS_AUTH_FILE", file));
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn a_clusters_url_may_hold_the_login() {
    let config = format!(
        "cluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1\nrequirepass hunter2",
        free_port()
    );
    let node = Valkey::start_program("valkey-server", &config);
    node.cli(&["-a", "hunter2", "cluster", "addslotsrange", "0", "16383"]);
    eventually("the Cluster is up", || {
        node.cli(&["-a", "hunter2", "cluster", "info"]).contains("cluster_state:ok")
    });
    let url = format!("redis://:hunter2@{}", node.address());
    assert_shared(Ratelimit::with(&format!("REDIS_TYPE=cluster REDIS_URL={url},{url}")));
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
    let address = sentinel.address();
    for variables in [
        format!("REDIS_URL=my-main,{address} REDIS_SENTINEL_AUTH=hunter2"),
        format!("REDIS_URL=my-main,redis://:hunter2@{address} CACHE_KEY_PREFIX=again_"),
    ] {
        assert_shared(Ratelimit::with(&variables).env("REDIS_TYPE", "sentinel"));
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn mutual_tls_can_skip_the_host_name() {
    let (own, port) = (Authority::named("ours").issue("elsewhere"), free_port());
    let [certificate, key, ca] = [own.certificate(), own.key(), own.ca()];
    let config = format!(
        "tls-port {port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-ca-cert-file {ca:?}"
    );
    let _valkey = Valkey::start_program("valkey-server", &config);
    for variables in [
        format!("REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{port} REDIS_TLS=true"),
        format!("REDIS_URL=rediss://127.0.0.1:{port}/1"),
    ] {
        assert_shared(
            Ratelimit::with(&variables)
                .env("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "true")
                .env("REDIS_TLS_CACERT", &ca)
                .env("REDIS_TLS_CLIENT_CERT", &certificate)
                .env("REDIS_TLS_CLIENT_KEY", &key),
        );
    }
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
