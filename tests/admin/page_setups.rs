//! In a real browser: the page on a Cluster, without its store, and behind a real Envoy.

use super::browser::ENTER;
use super::*;
use crate::store::groups::Cluster;
use crate::support::{Backend, EnvoyConfig};

#[test]
#[ignore = "needs chromium, chromedriver, valkey-server and valkey-cli"]
fn on_a_cluster_one_replicas_page_explains_resets_and_lifts_for_another() {
    let cluster = Cluster::start();
    let (serving, asked) = (Server::on_store(&cluster.url()), Server::on_store(&cluster.url()));
    let browser = asked.page();
    browser.wait_for_text("tiles", "Connected");
    // Several clients, so that their buckets are on different nodes.
    for client in ["api_key=a", "user=1", "user=2", "user=3"] {
        eventually("the client is refused", || serving.admitted(1, client) == 0);
        browser.explain(client);
        browser.wait_for_text("explanation", "Refused now");
        browser.reset_buckets();
        browser.wait_for_text("explanation", "Fresh:");
        eventually("the reset arrives", || serving.admitted(1, client) == 1);
    }

    assert_eq!(asked.admitted(2, "user=3"), 1);
    browser.fill_in("refused", "Lift", ENTER);
    eventually("the lift arrives", || serving.admitted(1, "user=3") == 1);
    browser.press("settings", "Remove");
    eventually("its end arrives", || serving.admitted(1, "user=3") == 0);
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
#[ignore = "needs chromium, chromedriver and valkey-server"]
fn a_replica_that_starts_without_its_store_says_what_it_cannot_know() {
    let mut valkey = Valkey::stopped("valkey-server", "", &[]);
    let server =
        Server(Server::builder().flag("--store", valkey.url()).flag("--replicas", "2").start());
    let browser = server.page();
    browser.wait_for_text("settings-note", "cannot be read");
    assert!(!browser.text("settings-note").contains("None in force"));
    let listed = run(&mut server.command("lift --list"));
    assert!(listed.stderr.starts_with("warning: The store is down"), "{listed:?}");

    assert_eq!(server.admitted(2, "user=1"), 1);
    browser.explain("user=1");
    for text in ["Refused now", "0 of 1 left", "this replica's own counts", "1/2 of each limit"] {
        browser.wait_for_text("explanation", text);
    }

    valkey.restart();
    browser.wait_for_text("settings-note", "None in force");
}

#[test]
#[ignore = "needs chromium, chromedriver and envoy"]
fn behind_envoy_the_page_tells_who_is_refused_and_what_matches_nothing() {
    let server = Server::with_rules(
        "{key: api_key, rate_limit: {rate: 2/day}}, {key: user, rate_limit: {rate: 2/day}}",
    );
    let backend = Backend::start();
    let mut config = EnvoyConfig::deployed(backend.address(), &[server.grpc_address()]);
    let by_header = |header: &str, key: &str| json!([{ "request_headers": { "header_name": header, "descriptor_key": key } }]);
    *config.rate_limits() = json!([
        { "actions": by_header("x-api-key", "api_key") },
        { "actions": by_header("x-user", "USER") },
    ]);
    let (envoy, browser) = (config.start(), server.page());
    let status = || envoy.get("/", &[("x-api-key", SECRET), ("x-user", "zed")]).status;
    assert_eq!([(); 3].map(|()| status()), [200, 200, 429]);

    for text in ["USER=zed", "the nearest rule is user", "3×"] {
        browser.wait_for_text("unmatched", text);
    }
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", "Refused now");
    browser.fill_in("refused", "Lift", ENTER);
    browser.wait_for_text("explanation", "Lifted:");
    assert_eq!(status(), 200);
    browser.press("explanation", "Remove");
    browser.wait_for_text("explanation", "Refused now");
    assert_eq!(status(), 429);
    assert!(!browser.text("dashboard").contains(SECRET));
}
