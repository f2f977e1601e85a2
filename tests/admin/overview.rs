//! The figures and lists that the page polls.

use std::fmt::Write;

use super::*;

#[test]
fn refusals_are_counted_by_rule_and_by_client() {
    let (server, key) = (Server::start(), &format!("api_key={SECRET}"));
    assert_eq!(server.get("refused")["clients"], json!([]));
    assert_eq!((server.admitted(5, AWKWARD), server.admitted(4, key)), (2, 3));
    assert_eq!((server.admitted(1, "user=2"), server.admitted(1, "other=1")), (1, 1));

    let status = server.get("status");
    assert_eq!(status["requests"], json!({ "ok": 7, "over_limit": 4, "shadow": 0, "report": 0 }));
    assert_eq!((&status["store"], &status["unmatched"]), (&json!("memory"), &json!(1)));
    assert_eq!(status["table"]["keys"], 4);

    let busiest = &server.post("traffic", &json!({}))["rules"][0];
    assert_eq!(busiest["rule"], "user");
    assert_eq!(
        busiest["decisions"],
        json!({ "ok": 3, "over_limit": 3, "shadow": 0, "lifted": 0, "report": 0 })
    );
    assert_eq!(server.post("traffic", &json!({ "search": "SPIKE" }))["matching"], 1);

    let clients = server.get("refused")["clients"].as_array().unwrap().clone();
    let seen: Vec<_> = clients.iter().map(|it| json!([it["descriptor"], it["refusals"]])).collect();
    assert_eq!(seen, [json!([AWKWARD, 3]), json!([key, 1])]);
    assert_mentions(&clients[1]["masked"], "api_key=#");
}

#[test]
fn a_rule_that_refuses_now_outranks_one_that_refused_more_before() {
    let server = Server::start();
    let (client, first) =
        (server.client(), || server.post("traffic", &json!({}))["rules"][0].take());
    assert_eq!(client.admitted(20, "edge", &["user=1"]), 2);
    assert_eq!(first()["rule"], "user");
    assert_eq!(client.admitted(4, "edge", &["api_key=1"]), 3);
    assert_eq!(first()["rule"], "spike");
}

#[test]
fn the_last_reload_error_shows_until_good_rules_come() {
    let server = Server::start();
    let error = || server.get("status")["rules"]["reload_error"].take();
    server.replace_rules(&RULES.replace("burst", "brust"));
    eventually("the error shows", || error().is_string());
    assert_mentions(&error(), "brust");
    assert_eq!(server.post("rules", &json!({}))["matching"], 6);
    server.replace_rules(&format!("{RULES}  - {{ key: token, value: {SECRET} }}\n"));
    eventually("the error clears", || error().is_null());
    let rules = server.post("rules", &json!({}));
    assert_eq!(rules["matching"], 7);
    assert!(!rules.to_string().contains(SECRET));
    assert_eq!(server.post("rules", &json!({ "search": SECRET }))["matching"], 0);
}

#[test]
fn replies_stay_small_with_100_000_rules() {
    let mut yaml = String::from("domain: edge\ndescriptors:\n");
    for number in 0..100_000 {
        writeln!(yaml, "- {{key: id, value: c{number}, rate_limit: {{rate: 1/day}}}}").unwrap();
    }
    let server = Server(Tollbar::start(&yaml));
    let client = server.client();
    for number in 99_900..100_000 {
        assert_eq!(client.admitted(2, "edge", &[&format!("id=c{number}")]), 1);
    }

    let (rules, traffic) = (server.post("rules", &json!({})), server.post("traffic", &json!({})));
    assert_eq!((&rules["matching"], &traffic["matching"]), (&json!(100_000), &json!(100)));
    for reply in [rules, traffic, server.get("status"), server.get("refused")] {
        assert!(reply.to_string().len() < 20_000);
    }
    let found = server.post("rules", &json!({ "search": "EDGE id_c9999", "offset": 10 }));
    assert_eq!((&found["matching"], &found["rules"][0]["path"]), (&json!(11), &json!("id_c99999")));
    assert_eq!(server.explain("id=c54321x")["nearest"]["path"], "id_c54321");
}
