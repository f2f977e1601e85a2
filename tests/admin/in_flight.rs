//! Requests in flight, as operators see and change them.

use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;

use super::browser::{ENTER, TAB};
use super::saas::Saas;
use super::*;
use crate::support::grpc::{overriding, request_of};
use crate::support::{Answer, request};

#[test]
fn places_are_never_shown_as_a_rate() {
    let saas = Saas::start();
    assert_eq!(saas.admitted(1, "chat=a"), 1);
    assert!(
        saas.output("usage edge chat=a").contains("  streams: 1 of 2 in flight, 1 place free\n")
    );
    assert_eq!(saas.admitted(2, "chat=a"), 1);
    let explained = saas.output("explain edge chat=a");
    assert_shows(
        &explained,
        &[
            "because the limit streams of 2 in flight had no place free",
            "streams: 2 in flight, each for up to 1h\n",
            "admits at most 2 at once\n",
            "now 2 of 2 in flight, no place free\n",
        ],
    );
    assert_eq!(saas.explain("chat=a")["rule"]["limits"][0]["period"], Value::Null);
    assert_eq!(
        saas.json("usage edge chat=a")[0]["limits"][0],
        json!({ "name": "streams", "limit": 2, "period": null, "algorithm": "concurrent", "used": 2, "remaining": 0, "resets_at": null })
    );
    let csv = saas.output("usage edge chat=a --csv");
    assert!(csv.contains("\nchat=a,streams,2,,concurrent,2,0,,false,false,,,\n"), "{csv}");
    let listed = http::get(&saas.admin_url("/rlconfig")).body;
    assert!(listed.contains("edge.chat: unit=IN_FLIGHT requests_per_unit=2,"), "{listed}");
}

#[test]
fn envoys_limit_is_not_taken_for_places_whose_lease_is_its_period() {
    let saas = Saas::start();
    let hourly = overriding("chat=a", 1, RateLimitUnit::Hour);
    let passes = || saas.client().call(request_of("edge", [hourly.clone()])).is_ok();
    assert!(passes() && !passes());
    let explained = saas.explain("chat=a");
    assert_eq!(explained["sent_limit"]["period"], "hour");
    assert_mentions(&explained["rule"]["limits"][0]["bucket"], "1 of 2 in flight");
}

#[test]
fn the_log_names_places_and_a_missing_id_and_leaves_releases_out() {
    let limits = rules(
        "{key: chat, detailed_metric: true, rate_limit: {concurrent: 1}}, {key: job, rate_limit: {concurrent: 1}}",
    );
    let builder = Tollbar::builder().rules(&limits).flag("--log-decisions", "refused,unmatched");
    let server = Server(builder.start());
    for header in ["x-tollbar-acquire", "x-tollbar-release"] {
        let mut call = tonic::Request::new(request("edge", &["job=a", "unruled=a"]));
        call.metadata_mut().insert(header, "1".parse().unwrap());
        assert!(server.client().call(call).is_ok());
    }
    assert_eq!([server.admitted(1, "chat=a"), server.admitted(2, "chat=b")], [1, 1]);
    server.terminate();
    let log = server.stderr();
    let counts =
        ["x-tollbar-acquire", "unruled=a", "\"1 in flight\""].map(|it| log.matches(it).count());
    assert_eq!(counts, [1, 1, 1], "{log}");
}

#[test]
fn places_are_set_listed_exported_and_imported() {
    let saas = Saas::start();
    let set = saas.output("set edge chat=a --concurrent 3");
    assert_eq!(set, "added edge chat=a: streams set to 3 in flight\n");
    assert!(saas.output("set edge chat=a --rate 50/hour").contains("calls set to 50 per hour"));
    assert_eq!(saas.admitted(4, "chat=a"), 3);
    assert!(saas.output("clients list").contains("streams set to 3 in flight"));
    let listed = &saas.json("clients list --limit streams")[0];
    assert_eq!((&listed["concurrent"], &listed["rate"]), (&json!(3), &Value::Null));

    let (exported, other) = (saas.output("clients export"), Saas::start());
    assert!(saas.import(&exported, "").ends_with("0 changed, 0 removed, 2 unchanged\n"));
    other.import(&exported, "");
    other.import("Domain;Descriptor;Concurrent\nedge;chat=b;1,00\nedge;chat=c;0", "");
    assert_eq!(["chat=a", "chat=b", "chat=c"].map(|it| other.admitted(4, it)), [3, 1, 0]);
    let both = other.file("domain,descriptor,rate,concurrent\nedge,chat=d,5/hour,5");
    other.fails(&format!("clients import {both}"), "line 2: `concurrent` goes without `rate`");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_shows_places_and_sets_them() {
    let saas = Saas::start();
    assert_eq!(saas.admitted(3, "chat=a"), 2);
    let browser = saas.page();
    browser.wait_for_text("refused", "streams · too many in flight");
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", "2 of 2 in flight, no place free");
    browser.fill_in("explanation", "Set limit", &format!("{TAB}5{ENTER}"));
    browser.wait_for_text("explanation", "2 of 5 in flight, 3 places free");
    browser.wait_for_text("settings", "streams set to 5 in flight");
    assert_eq!(saas.admitted(4, "chat=a"), 3);
    assert_eq!(browser.complaints(), json!([]));
}
