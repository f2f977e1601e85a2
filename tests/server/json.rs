//! `/json` and `/rlconfig`.

use serde_json::json;

use super::RULES;
use crate::support::certificates::Authority;
use crate::support::{Tollbar, http};

#[test]
fn json_takes_both_spellings_and_shares_buckets_with_grpc() {
    let tollbar = Tollbar::start(RULES);
    let post = |body| http::post_json(&tollbar.http_url("/json"), &body);
    let entries = json!([{"key": "user", "value": "é"}]);
    let first =
        post(json!({"domain": "edge", "descriptors": [{"entries": entries}], "hits_addend": 2}));
    assert_eq!((first.status, first.header("content-type")), (200, Some("application/json")));
    assert_eq!(
        first.json()["statuses"][0]["currentLimit"],
        json!({"requestsPerUnit": 3, "unit": "YEAR"})
    );
    assert_eq!(tollbar.client().admitted(2, "edge", &["user=é"]), 1);

    let refused =
        post(json!({"domain": "edge", "descriptors": [{"entries": entries, "hitsAddend": "1"}]}));
    assert_eq!((refused.status, &refused.json()["overallCode"]), (429, &json!("OVER_LIMIT")));
    assert_eq!(
        refused.json()["statuses"][0]["durationUntilReset"],
        format!("{}s", refused.header("retry-after").unwrap())
    );
    assert_eq!(refused.json()["dynamicMetadata"], json!({"rule": "user", "reason": "limit"}));
}

#[test]
fn bad_json_gets_400_with_the_cause() {
    let tollbar = Tollbar::start(RULES);
    for (body, cause) in [
        ("", "EOF"),
        (r#"{"domain": "edge"} x"#, "trailing"),
        (r#"{"domian": "edge"}"#, "domian"),
        (r#"{"domain": "edge"}"#, "no descriptors"),
        (r#"{"descriptors": [{}]}"#, "domain is empty"),
    ] {
        let reply = http::send("POST", &tollbar.http_url("/json"), &[], body);
        assert!(reply.status == 400 && reply.body.contains(cause), "{body}: {}", reply.body);
    }
}

#[test]
fn another_website_cannot_spend_through_json() {
    let tollbar = Tollbar::start(RULES);
    let origin = [("origin", "http://other.test")];
    assert_eq!(http::send("POST", &tollbar.http_url("/json"), &origin, ONE_CALL).status, 403);
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 3);
}

#[test]
fn off_loopback_the_rules_and_stats_need_a_token_unless_opened() {
    let reachable = Tollbar::builder().rules(RULES).flag("--admin", "0.0.0.0:0");
    for (flag, status) in
        [(None, 403), (Some("--admin-token=hunter2"), 401), (Some("--open-stats"), 200)]
    {
        let tollbar = reachable.clone().args(flag).start();
        assert_eq!(
            ["/rlconfig", "/stats"].map(|path| http::get(&tollbar.admin_url(path)).status),
            [status; 2]
        );
    }
}

#[test]
fn rlconfig_lists_the_rules() {
    let tollbar = Tollbar::start(RULES);
    let expected =
        "edge.user: unit=YEAR requests_per_unit=3, shadow_mode: false, quota_mode: false\n";
    assert!(http::get(&tollbar.admin_url("/rlconfig")).body.starts_with(expected));
}

const ONE_CALL: &str =
    r#"{"domain": "edge", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}"#;

#[test]
fn a_get_with_a_body_is_decided_like_a_post() {
    let tollbar = Tollbar::start(RULES);
    let get = |body| http::send("GET", &tollbar.http_url("/json"), &[], body).status;
    assert_eq!([ONE_CALL, "", ONE_CALL, ONE_CALL, ONE_CALL].map(get), [200, 400, 200, 200, 429]);
}

#[test]
fn json_is_off_where_callers_need_a_certificate_unless_opened() {
    let own = Authority::named("ours").issue("tollbar");
    let tls = Tollbar::builder().rules(RULES).flag("--tls-cert", own.certificate());
    let tls = tls.flag("--tls-key", own.key());
    let mutual = tls.clone().flag("--tls-client-ca", own.ca());
    for (builder, status) in [(tls, 200), (mutual.clone(), 403), (mutual.arg("--open-json"), 200)] {
        let tollbar = builder.start();
        let reply = http::send("POST", &tollbar.http_url("/json"), &[], ONE_CALL);
        assert_eq!((reply.status, reply.body.contains("--open-json")), (status, status == 403));
        assert_eq!(tollbar.metric("tollbar_requests_total", &[]), f64::from(status == 200));
    }
}
