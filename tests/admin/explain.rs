//! Explaining a descriptor, and resetting its buckets.

use super::*;

fn remaining(server: &Server, descriptor: &str) -> Vec<u64> {
    let explanation = server.explain(descriptor);
    let limits = explanation["rule"]["limits"].as_array().unwrap();
    limits.iter().map(|limit| limit["bucket"]["remaining"].as_u64().unwrap()).collect()
}

#[test]
fn a_match_names_its_rule_and_each_limit() {
    let server = Server::start();
    let explanation = server.explain(&format!("api_key={SECRET}"));
    assert_eq!(explanation["outcome"], "limited");
    assert_eq!(explanation["rule"]["origin"], format!("{}:5", server.rules_path().display()));
    let limits = &explanation["rule"]["limits"];
    assert_eq!(limits[0]["description"], "3 in any day (sliding window)");
    assert_eq!(limits[0]["most_in_one_period"], 3);
    assert_eq!(
        (&limits[1]["name"], &limits[1]["most_in_one_period"]),
        (&json!("plan"), &json!(30))
    );
    assert!(!explanation.to_string().contains(SECRET));
    assert_mentions(&server.explain("plan=free,path=/search/a")["notes"], "share these buckets");
    assert_eq!(server.explain("remote_address=192.0.2.7")["outcome"], "unlimited");
    assert_eq!(server.explain("health=1")["outcome"], "exempt");
}

#[test]
fn a_miss_says_where_matching_stopped_and_names_the_nearest_rule() {
    let server = Server::start();
    for (descriptor, outcome, place, nearest) in [
        ("usr=1", "no_rule", "entry 1, usr=1", "user"),
        ("plan=free,path=/serch", "no_rule", "entry 2, path=/serch", "plan_free.path_/search*"),
        ("user=1,path=/", "too_long", "entry 2, path=/", "user"),
        ("plan=free", "too_short", "ends above", "plan_free.path_/search*"),
    ] {
        let explanation = server.explain(descriptor);
        assert_eq!(explanation["outcome"], outcome);
        assert_mentions(&explanation["summary"], place);
        assert_eq!(explanation["nearest"]["path"], nearest);
        assert_fails(&server.try_post("reset", &subject(descriptor)), 404, "no limit applies");
    }
    let explanation = server.post("explain", &json!({ "domain": "egde", "descriptor": "user=1" }));
    assert_eq!(explanation["outcome"], "unknown_domain");
    assert_mentions(&explanation["summary"], "the nearest is edge");
}

/// `serving` takes the calls, and `asked` is the one that the operator talks to.
fn explain_never_charges_and_reset_frees(serving: &Server, asked: &Server) {
    let key = &format!("api_key={SECRET}");
    for _ in 0..5 {
        assert_eq!(remaining(asked, key), [3, 20]);
    }
    assert_eq!(asked.get("status")["table"]["keys"], 0);
    assert_eq!(asked.post("traffic", &json!({}))["matching"], 0);
    assert_eq!(serving.admitted(4, key), 3);
    assert_eq!(remaining(asked, key), [0, 17]);
    assert_mentions(&asked.explain(key)["rule"]["limits"][0]["bucket"]["summary"], "next call in");

    assert_eq!(serving.admitted(3, AWKWARD), 2);
    assert_eq!(asked.post("reset", &subject(key))["buckets"], 2);
    assert_eq!(remaining(asked, key), [3, 20]);
    eventually("the key passes again", || serving.admitted(1, key) == 1);
    assert_eq!(remaining(asked, AWKWARD), [0]);
    asked.post("reset", &subject(AWKWARD));
    eventually("the awkward value passes again", || serving.admitted(1, AWKWARD) == 1);
    asked.wait_for_log("buckets reset");
    assert!(!asked.stderr().contains(SECRET));
}

#[test]
fn explain_and_reset_in_memory() {
    let server = Server::start();
    explain_never_charges_and_reset_frees(&server, &server);
}

#[test]
#[ignore = "needs valkey-server"]
fn explain_and_reset_through_another_replica() {
    let valkey = Valkey::start();
    explain_never_charges_and_reset_frees(&Server::on(&valkey), &Server::on(&valkey));
}

#[test]
#[ignore = "needs valkey-server"]
fn without_the_store_the_rule_is_still_explained_and_changes_fail() {
    let mut valkey = Valkey::start();
    let server = Server::on(&valkey);
    valkey.stop();
    eventually("the store is down", || server.get("status")["store"] == "down");
    let explanation = server.explain("user=1");
    assert_eq!(explanation["rule"]["path"], "user");
    assert_mentions(&explanation["notes"], "the store is unavailable");
    assert_fails(&server.try_post("reset", &subject("user=1")), 503, "store");
    assert_fails(&server.try_post("lift", &lift_of("user=1", "1h")), 503, "store");
}

#[test]
fn a_replica_shows_its_own_share() {
    let server = Server(Server::builder().flag("--replicas", "2").start());
    assert_eq!(remaining(&server, "user=1"), [1]);
    assert_mentions(&server.explain("user=1")["notes"], "1/2 of each limit");
}
