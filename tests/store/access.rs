//! Ways to reach the store and log in.

use std::fs;

use super::{replica, wait_for_store};
use crate::support::certificates::Authority;
use crate::support::{Answer, TollbarBuilder, Valkey, free_port};

#[track_caller]
fn assert_counts_in_store(replica: TollbarBuilder) {
    let tollbar = replica.flag("--on-store-failure", "error").start();
    assert!(tollbar.client().ask("edge", &["roomy=a"]).is_ok());
}

#[track_caller]
fn assert_reported(replica: TollbarBuilder, cause: &str) {
    let tollbar = replica.start();
    tollbar.wait_for_log(cause);
    wait_for_store(&tollbar, false);
    assert_eq!(tollbar.client().admitted(11, "edge", &["user=a"]), 10);
    assert!(!tollbar.stderr().contains("hunter"), "{}", tollbar.stderr());
}

#[test]
#[ignore = "needs valkey-server"]
fn a_password_comes_from_the_url_a_variable_or_a_file() {
    let acl = "requirepass hunter2\nuser limiter on >hunter/3@ ~tollbar:* +eval +evalsha +time +mget +set +pexpire +del +hset +hgetall +hdel +select";
    let mut valkey = Valkey::stopped("valkey-server", acl, &[]);
    valkey.restart();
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
}

#[test]
#[ignore = "needs valkey-server"]
fn a_unix_socket_works() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("valkey.sock").display().to_string();
    let _valkey = Valkey::start_with(&["--unixsocket", &socket]);
    assert_counts_in_store(replica(&format!("redis+unix://{socket}")));
}

#[test]
#[ignore = "needs redis-server"]
fn tls_checks_both_sides() {
    let mounted = Authority::named("authority").issue("localhost");
    let [ca, certificate, key] =
        [mounted.ca(), mounted.certificate(), mounted.key()].map(|path| path.display().to_string());

    let port = free_port();
    let config = format!(
        "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {ca}"
    );
    let mut redis = Valkey::stopped("redis-server", &config, &[]);
    redis.restart();
    let trusting = |host: &str| replica(&format!("rediss://{host}:{port}")).flag("--store-ca", &ca);
    let identified =
        |host| trusting(host).flag("--store-cert", &certificate).flag("--store-key", &key);
    assert_counts_in_store(identified("localhost"));
    assert_counts_in_store(identified("127.0.0.1").arg("--store-any-host-name"));
    assert_reported(identified("127.0.0.1"), "not valid for name");
    assert_reported(trusting("localhost"), "cannot use the store");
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
    let cluster = super::groups::Cluster::start();
    assert_reported(replica(&cluster.nodes[0].url()), "needs redis+cluster://");
}

#[test]
fn a_malformed_url_stops_start_up_without_showing_its_password() {
    let tollbar = replica("redis://:hunter2@cache:port").spawn();
    assert_eq!(tollbar.wait_for_exit().code(), Some(1));
    assert_eq!(tollbar.stderr(), "error: invalid --store: a port is not a number up to 65535\n");
}
