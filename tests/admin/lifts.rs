//! Lifts, in one process and between replicas.

use super::*;
use crate::support::Answer;
use crate::support::grpc::{RateLimitUnit, overriding, request_of};

fn dry_run(server: &Server, kind: &str, descriptor: &str, added_before: u32) -> Reply {
    let change = json!({ "kind": kind, "domain": "edge", "descriptor": descriptor, "for": "1h" });
    let before = json!({ "settings": added_before, "lifts": 0 });
    let batch = json!({ "changes": [change], "dry_run": true, "added_before": before });
    server.try_post("clients/set", &batch)
}

/// `serving` takes the calls, and `asked` is the one that the operator talks to.
fn a_lift_holds_until_revoked_or_over(serving: &Server, asked: &Server) {
    assert_eq!((serving.admitted(3, AWKWARD), serving.admitted(3, "user=2")), (2, 2));
    let id = &asked.lift(AWKWARD, "1h")["id"];
    eventually("the lift arrives", || serving.lifts().len() == 1);
    assert_eq!(serving.lifts()[0]["id"], *id);
    assert_eq!(serving.explain(AWKWARD)["lift"]["id"], *id);
    assert_eq!((serving.admitted(3, AWKWARD), serving.admitted(1, "user=2")), (3, 0));
    serving.wait_for_log("limit lifted");

    asked.post("revoke", &json!({ "id": id }));
    eventually("the revocation arrives", || serving.lifts().is_empty());
    assert_eq!(serving.admitted(1, AWKWARD), 0);
    assert_fails(&asked.try_post("revoke", &subject(AWKWARD)), 404, "no such lift");

    // A second lift replaces the first, so a short one ends a long one.
    asked.lift("user=2", "1h");
    eventually("the long lift arrives", || serving.admitted(1, "user=2") == 1);
    asked.lift("user=2", "200ms");
    eventually("the short lift runs out", || serving.admitted(1, "user=2") == 0);
    eventually("it leaves the list", || asked.lifts().is_empty());
    serving.wait_for_log("lift ended");
}

#[test]
fn a_lift_in_memory() {
    let server = Server::start();
    a_lift_holds_until_revoked_or_over(&server, &server);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_lift_reaches_another_replica() {
    let valkey = Valkey::start();
    a_lift_holds_until_revoked_or_over(&Server::on(&valkey), &Server::on(&valkey));
}

#[test]
#[ignore = "needs valkey-server and valkey-cli"]
fn a_lift_outlasts_its_replica_and_holds_no_secret() {
    let (valkey, key) = (Valkey::start(), &format!("api_key={SECRET}"));
    let first = Server::on(&valkey);
    assert_eq!(first.admitted(4, key), 3);
    let lift =
        json!({ "domain": "edge", "descriptor": key, "for": "1h", "reason": "a\nmigration" });
    first.post("lift", &lift);
    assert_mentions(&first.wait_for_log("limit lifted")["descriptor"], "api_key=#");
    assert!(!first.stderr().contains(SECRET));
    first.kill();

    let stored = valkey.cli(&["hgetall", &valkey.cli(&["keys", "*{lifts}"])]);
    assert!(stored.contains("api_key=#") && !stored.contains(SECRET), "{stored}");
    let second = Server::on(&valkey);
    eventually("the lift is read back", || second.lifts().len() == 1);
    assert_eq!(second.lifts()[0]["reason"], r"a\x0amigration");
    assert_eq!(second.admitted(2, key), 2);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_known_lift_holds_while_the_store_is_down() {
    let mut valkey = Valkey::start();
    let server = Server::on(&valkey);
    server.lift("user=1", "1h");
    valkey.stop();
    eventually("the store is down", || server.get("status")["store"] == "down");
    assert_eq!((server.admitted(3, "user=1"), server.admitted(3, "user=2")), (3, 2));
}

#[test]
fn a_client_too_long_to_list_is_lifted_by_its_id() {
    let (server, long) = (Server::start(), &format!("user={}", "x".repeat(60_000)));
    assert_eq!(server.admitted(3, long), 2);
    let client = &server.get("refused")["clients"][0];
    assert_eq!(client["is_cut"], true);
    let lift = server.post("lift", &json!({ "id": client["id"], "for": "1h" }));
    assert!(lift["descriptor"].as_str().unwrap().len() <= 1_024);
    assert_eq!(server.admitted(1, long), 1);
    assert_eq!(server.explain(long)["lift"]["id"], client["id"]);
    assert_eq!(server.get("refused")["clients"][0]["is_lifted"], true);
}

#[test]
fn a_client_too_long_to_keep_at_all_has_its_true_mask_and_is_lifted_only_under_the_same_rules() {
    let (server, long) = (Server::start(), &format!("api_key={}", "x".repeat(100_000)));
    assert_eq!(server.admitted(4, long), 3);
    let client = &server.get("refused")["clients"][0];
    assert_eq!(client["masked"], server.explain(long)["descriptor"]);
    for route in ["explain", "reset"] {
        assert_fails(&server.try_post(route, &json!({ "id": client["id"] })), 409, "too long");
    }
    let lift = json!({ "id": client["id"], "for": "1h" });
    assert_eq!(server.post("lift", &lift)["descriptor"], client["masked"]);
    assert_eq!(server.admitted(1, long), 1);
    server.reload("{key: api_key, rate_limit: {rate: 1/day}}");
    assert_fails(&server.try_post("lift", &lift), 409, "the rules have changed");
}

#[test]
fn a_client_that_brings_its_own_limit_is_lifted_by_its_id() {
    let server = Server::start();
    let call = request_of("edge", [overriding("tenant=1", 0, RateLimitUnit::Day)]);
    assert!(server.client().call(call.clone()).is_over_limit());
    server.post("lift", &json!({ "id": server.get("refused")["clients"][0]["id"], "for": "1h" }));
    assert!(server.client().call(call).is_ok());
}

#[test]
fn a_lift_covers_values_that_share_the_bucket_and_no_other_descriptor() {
    let server = Server::start();
    server.lift("plan=free,path=/search/a", "1h");
    let client = server.client();
    assert_eq!(client.admitted(3, "edge", &["plan=free,path=/search/b"]), 3);
    assert_eq!(client.admitted(3, "edge", &["plan=free,path=/search/a", "user=1"]), 2);
}

#[test]
fn lifts_are_bounded_and_one_in_force_can_still_be_renewed() {
    let server = Server::start();
    for user in 0..1_000 {
        server.lift(&format!("user={user}"), "1day");
    }
    assert_fails(&server.try_post("lift", &lift_of("user=1000", "1h")), 409, "1000 lifts");
    let dry_run = |descriptor| dry_run(&server, "lift", descriptor, 0);
    assert_fails(&dry_run("user=1000"), 409, "1000 lifts");
    succeeded(&dry_run("user=0"));
    assert_eq!(server.lift("user=0", "1h")["id"], server.lifts()[0]["id"]);
}

#[test]
fn a_dry_run_counts_what_its_earlier_calls_would_add() {
    let server = Server::start();
    let dry_run = |added_before| dry_run(&server, "block", "user=1", added_before);
    succeeded(&dry_run(4_999_999));
    assert_fails(&dry_run(5_000_000), 409, "5000000 settings");
}

#[test]
fn a_bad_lift_is_told_its_fault() {
    let server = Server::start();
    for (descriptor, duration, reason, status, cause) in [
        ("user=1", "soon", "", 400, "expected a duration"),
        ("user=1", "0s", "", 400, "a millisecond to a year"),
        ("user=1", "2years", "", 400, "a millisecond to a year"),
        ("user=1", "1h", &"x".repeat(201), 400, "at most 200"),
        ("api_key=#0123abcd", "1h", "", 400, "the mask of a secret"),
        ("usr=1", "1h", "", 404, "no limit applies"),
    ] {
        let lift = json!({ "domain": "edge", "descriptor": descriptor, "for": duration, "reason": reason });
        assert_fails(&server.try_post("lift", &lift), status, cause);
    }
    let unknown = json!({ "id": "0".repeat(32), "for": "1h" });
    assert_fails(&server.try_post("lift", &unknown), 404, "no recently refused client");
    assert!(server.lifts().is_empty());
}
