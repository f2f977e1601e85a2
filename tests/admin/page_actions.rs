//! In a real browser: each button acts once, and on the client that it stands beside.

use super::browser::ENTER;
use super::*;

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_client_with_a_long_value_is_explained_reset_and_lifted() {
    let (server, long) = (Server::start(), &format!("api_key={}", "x".repeat(3_000)));
    assert_eq!(server.admitted(4, long), 3);
    let (browser, masked) = (server.page(), server.explain(long)["descriptor"].take());
    browser.wait_for_text("refused", masked.as_str().unwrap());
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", "0 of 3 left");
    browser.reset_buckets();
    browser.wait_for_text("explanation", "3 of 3 left");
    assert_eq!(server.admitted(4, long), 3);
    browser.fill_in("explanation", "Lift", ENTER);
    browser.wait_for_text("settings", masked.as_str().unwrap());
    assert_eq!(server.admitted(1, long), 1);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_double_click_acts_once() {
    let server = Server::start();
    for user in 1..=3 {
        server.lift(&format!("user={user}"), "1h");
    }
    assert_eq!(server.admitted(3, "user=4"), 2);
    let browser = server.page();
    browser.wait_for_text("refused", "user=4");
    let first = server.post("clients/list", &json!({}))["settings"][0]["descriptor"].take();
    browser
        .double_click("settings", "Remove", || browser.wait_for_text("settings-note", "2 lifts"));
    browser
        .wait_for_text("toast", &format!("Removed the lift of edge {}", first.as_str().unwrap()));

    browser.explain("user=4");
    browser.double_click("explanation", "Reset buckets", || {});
    browser.wait_for_text("explanation", "Really reset?");
    browser.explain("user=5");
    browser.wait_for_text("explanation", "user=5");
    assert!(browser.text("explanation").contains("Reset buckets"));
    assert_eq!((server.lifts().len(), server.admitted(1, "user=4")), (2, 0));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_subnet_is_listed_as_such_and_its_row_lifts_nothing_once_the_prefix_changes() {
    let by_prefix =
        |bits| format!("{{key: ip, ip_prefix: {{v4: {bits}}}, rate_limit: {{rate: 0/s}}}}");
    let server = Server::with_rules(&by_prefix(24));
    let client = server.client();
    assert_eq!(client.admitted(1, "edge", &["ip=192.0.2.7"]), 0);
    assert_eq!(client.admitted(40, "edge", &["ip=192.0.2.99"]), 0);
    let browser = server.page();
    browser.wait_for_text("refused", "41×");
    assert!(browser.text("refused").starts_with("ip=192.0.2.0/24"));

    server.reload(&by_prefix(16));
    browser.fill_in("refused", "Lift", ENTER);
    browser.wait_for_text("setting-error", "the rules have changed");
    assert!(server.lifts().is_empty());

    server.reload(&by_prefix(24));
    browser.press("setting-form", "Lift");
    browser.wait_for_text("refused", "lifted");
    assert_eq!(client.admitted(1, "edge", &["ip=192.0.2.99"]), 1);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_dialog_shows_the_lift_that_it_would_replace() {
    let server = Server::start();
    assert_eq!(server.admitted(3, "user=1"), 2);
    let lift =
        json!({ "domain": "edge", "descriptor": "user=1", "for": "7d 12h", "reason": "launch" });
    server.post("lift", &lift);
    let browser = server.page();
    browser.fill_in("refused", "Lift", "");
    let shown = browser.text("setting-current");
    assert!(["7days", "launch", "replaces"].iter().all(|part| shown.contains(part)), "{shown}");
    browser.press("setting-form", "Cancel");
    browser.fill_in("refused", "Block", "");
    assert_eq!(browser.text("setting-current"), "");
}
