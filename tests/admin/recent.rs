//! What a server tells of recent calls: `explain --recent`, and a client's last refusal.

use std::time::Duration;

use super::*;
use crate::support::grpc::{RateLimitUnit, costing, overriding, request_of};
use crate::support::{Answer, request};

#[test]
fn unmatched_shapes_are_listed_with_their_nearest_rule_until_a_rule_takes_them() {
    let server = Server::start();
    let client = server.client();
    for (times, domain, descriptor) in [
        (4, "edge", "USER=zed"),
        (1, "edge", "USER=amy"),
        (4, "egde", &format!("api_key={SECRET}")),
        (3, "edge", "plan=free"),
        (2, "edge", "user=1,path=/"),
        (9, "edge", "health=1"),
    ] {
        assert_eq!(client.admitted(times, domain, &[descriptor]), times);
    }
    let shapes = || server.get("unmatched")["shapes"].as_array().unwrap().clone();
    let expected = [
        (5, "USER=zed", "No rule takes its USER entry; the nearest rule is user at "),
        (4, "api_key=#", "no domain egde; the nearest is edge"),
        (3, "plan=free", "too few entries; the nearest rule is plan_free.path_/search* at "),
        (2, "user=1,path=/", "too many entries; the nearest rule is user at "),
    ];
    let text = server.output("explain --recent");
    assert_eq!(shapes().len(), expected.len());
    for (shape, (calls, example, summary)) in shapes().iter().zip(expected) {
        assert_eq!(shape["calls"], calls);
        assert_mentions(&shape["example"], example);
        assert_mentions(&shape["summary"], summary);
        assert_shows(&text, &[example, summary]);
    }
    assert!(!text.contains(SECRET), "{text}");

    server.reload("{key: USER, value: zed, rate_limit: {rate: 1/s}}");
    assert!(shapes().iter().all(|shape| shape["example"] != "USER=zed"));
    client.ask("edge", &["USER=amy"]);
    assert_eq!(shapes()[0]["example"], "USER=amy");
}

#[test]
fn the_command_lists_refused_and_shadowed_clients_without_their_secrets() {
    let server = Server::with_rules(
        "{key: api_key, rate_limit: {rate: 0/s}}, {key: user, shadow_mode: true, rate_limit: {rate: 0/s}}",
    );
    assert_eq!(server.output("explain --recent").matches("none in the last").count(), 3);
    assert_eq!(server.admitted(2, &format!("api_key={SECRET}")), 0);
    assert_eq!((server.admitted(3, "user=ann"), server.admitted(1, "user=bob")), (3, 1));
    let text = server.output("explain --recent");
    assert!(text.starts_with("Refused:\n        2  edge api_key=#"), "{text}");
    assert_shows(&text, &["shadow mode:\n        3  edge user=ann\n           By user (limit)."]);
    let json = server.output("explain --recent --json");
    assert!(json.contains("api_key=#") && !(json + &text).contains(SECRET));
    let filtered = server.output("explain --recent bob");
    assert!(filtered.contains("user=bob") && !filtered.contains("user=ann"), "{filtered}");
    assert_eq!(server.explain("user=ann")["standing"], "shadow");
}

#[test]
fn a_client_that_envoys_own_limit_refused_is_explained_reset_and_lifted_by_its_descriptor() {
    let server = Server::with_rules(
        "{key: old, rate_limit: {unit: day, requests_per_unit: 100}}, {key: new, rate_limit: {rate: 100/day}}",
    );
    for (descriptor, unit, limit) in [
        ("old=1", RateLimitUnit::Year, "2 per year"),
        ("new=1", RateLimitUnit::Year, "2 per year"),
        ("new=2", RateLimitUnit::Day, "2 per day"),
        ("none=1", RateLimitUnit::Year, "2 per year"),
    ] {
        let passes =
            || server.client().call(request_of("edge", [overriding(descriptor, 2, unit)])).is_ok();
        assert_eq!([(); 3].map(|()| passes()), [true, true, false]);
        let text = server.output(&format!("explain edge {descriptor}"));
        assert_shows(
            &text,
            &[
                "Refused now",
                &format!("Envoy's own limit of {limit} had no room"),
                "now 0 of 2 left",
            ],
        );
        server.post("reset", &subject(descriptor));
        assert_eq!([(); 3].map(|()| passes()), [true, true, false], "{descriptor}");
        server.lift(descriptor, "1h");
        assert!(passes(), "{descriptor}");
    }
}

#[test]
fn a_refusal_with_room_left_is_explained_by_its_deadline_or_its_cost() {
    let server = Server::with_rules(
        "{key: job, rate_limit: {rate: 1/hour, queue: 100}}, {key: user, rate_limit: {rate: 100/day}}",
    );
    let client = server.client();
    let call = || client.call_within(Duration::from_secs(30), request("edge", &["job=1"])).unwrap();
    assert!(call().is_ok() && call().is_over_limit());
    assert_eq!(server.explain("job=1")["last_refusal"]["reason"], "deadline");
    let text = server.output("explain edge job=1");
    assert_shows(
        &text,
        &["limit job of 1 per hour would have come after the caller's deadline of"],
    );

    assert!(client.call(request_of("edge", [costing("user=1", 500)])).is_over_limit());
    assert_mentions(&server.explain("user=1")["last_refusal"], "no room for a cost of 500");
}

#[test]
fn a_refused_client_is_named_by_what_shares_its_buckets() {
    let server = Server::with_rules(
        "{key: remote_address, rate_limit: {rate: 0/s}},
         {key: path, value: /a*, share_threshold: true, rate_limit: {rate: 0/s}}",
    );
    for (descriptor, shared_as) in [
        ("remote_address=192.0.2.7", Value::Null),
        ("remote_address=2001:db8::7", json!("remote_address=2001:db8::/64")),
        ("path=/ab", json!("path=/a*")),
    ] {
        assert_eq!(server.admitted(1, descriptor), 0);
        let found = server.post("refused", &json!({ "search": descriptor }));
        assert_eq!(
            (&found["matching"], &found["clients"][0]["shared_as"]),
            (&json!(1), &shared_as)
        );
    }
}
