//! Rules from a control plane, through the whole binary.

use tonic::Code;

use super::{Ratelimit, wait_for_health};
use crate::rules::ads::{Ads, RateLimitConfig, RateLimitUnit, config, limited};
use crate::support::certificates::Authority;
use crate::support::{Answer, Tollbar, http, request};

fn following(ads: &Ads, variables: &str) -> Ratelimit {
    Ratelimit::with(&format!(
        "CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL={}
         XDS_CLIENT_BACKOFF_INITIAL_INTERVAL=.02s {variables}",
        ads.address
    ))
}

fn per_user(count: u32) -> [RateLimitConfig; 1] {
    [config("edge", vec![limited("user", "", count, RateLimitUnit::Year)])]
}

#[test]
fn calls_are_unavailable_until_rules_come_and_bad_or_absent_ones_change_nothing() {
    let ads = Ads::start(None);
    let server = following(&ads, "").start();
    let client = server.client();
    let early = client.try_call(request("edge", &["user=ann"])).unwrap_err();
    assert_eq!(early.code(), Code::Unavailable);
    assert_eq!(http::get(&server.http_url("/healthcheck")).status, 503);

    ads.publish("1", &per_user(3));
    assert_eq!(ads.next_answer().error_detail, None);
    assert_eq!(client.admitted(5, "edge", &["user=ann"]), 3);
    wait_for_health(&server, 200);

    ads.publish("2", &[config("edge", vec![limited("", "", 9, RateLimitUnit::Year)])]);
    let nack = ads.next_answer();
    assert_eq!(nack.version_info, "1");
    assert!(nack.error_detail.unwrap().message.contains("key"));
    assert_eq!(client.admitted(5, "edge", &["user=bob"]), 3);

    ads.restart();
    server.wait_for_log("no xDS stream");
    assert_eq!(client.admitted(5, "edge", &["user=cat"]), 3);
    ads.publish("1", &per_user(4));
    assert_eq!(ads.next_answer().error_detail, None);
    assert_eq!(client.admitted(5, "edge", &["user=ann"]), 1);
}

#[test]
fn the_node_and_headers_reach_the_server_and_not_the_log() {
    let ads = Ads::start(None);
    let variables =
        "CONFIG_GRPC_XDS_NODE_ID=n1 CONFIG_GRPC_XDS_NODE_METADATA=zone=a LOG_LEVEL=debug
         CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=authorization:hunter2,tenant:t";
    let server = following(&ads, variables).start();
    let first = ads.next_request();
    let node = first.request.node.unwrap();
    assert_eq!(node.id, "n1");
    assert!(node.metadata.unwrap().fields.contains_key("zone"));
    assert_eq!(first.headers.get("authorization").unwrap(), "hunter2");
    assert_eq!(first.headers.get("tenant").unwrap(), "t");
    assert!(!server.stderr().contains("hunter2"));
}

#[test]
fn a_snapshot_over_four_mebibytes_loads() {
    let ads = Ads::start(None);
    let value = |number: usize| format!("{number:01000}");
    let rules = (0..5_000).map(|number| limited("user", &value(number), 1, RateLimitUnit::Year));
    ads.publish("1", &[config("edge", rules.collect())]);
    let server = Tollbar::builder().flag("--xds-server", ads.address.to_string()).start();
    assert_eq!(ads.next_answer().error_detail, None);
    assert_eq!(server.client().admitted(2, "edge", &[&format!("user={}", value(4_999))]), 1);
}

#[test]
fn a_server_that_closes_every_stream_is_tried_less_and_less_often() {
    let ads = Ads::start(None);
    ads.close_every_stream();
    let server = following(&ads, "").start();
    let waits = server.wait_for("five tries", || {
        let logs = server.logs();
        let waits: Vec<_> = logs.iter().filter_map(|line| line["retry_in_ms"].as_u64()).collect();
        (waits.len() >= 5).then_some(waits)
    });
    assert!(waits[0] <= 20 && waits[4] >= 160, "{waits:?}");
}

#[test]
fn a_server_is_refused_until_rotated_certificates_match_it() {
    let authority = Authority::named("new");
    let ads = Ads::start(Some(authority.issue("control-plane").mutual_server()));
    ads.publish("1", &per_user(1));
    let own = Authority::named("old").issue("ratelimit");
    let variables =
        "CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_SERVER_TLS_SAN=control-plane
         XDS_CLIENT_BACKOFF_MAX_INTERVAL=200ms";
    let server = following(&ads, variables)
        .env("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", own.ca())
        .env("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", own.certificate())
        .env("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", own.key())
        .start();
    server.wait_for_log("the TLS handshake failed");

    own.replace_with(&authority.issue("ratelimit"));
    assert_eq!(ads.next_answer().version_info, "1");
    assert!(server.client().ask("edge", &["user=ann"]).is_ok());
}
