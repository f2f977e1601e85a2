//! In a real browser: what the page shows is true, and can be found.

use std::time::Duration;

use super::browser::TAB;
use super::*;
use crate::support::{Answer, free_address, request};

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_card_follows_the_client_and_the_rules() {
    let server = Server::with_rules("{key: user, rate_limit: {rate: 2/hour}}");
    let browser = server.page();
    browser.explain("user=1");
    browser.wait_for_text("explanation", "Fresh:");
    assert_eq!(server.admitted(1, "user=1"), 1);
    browser.wait_for_text("explanation", "Allowed now:");
    assert_eq!(server.admitted(2, "user=1"), 1);
    browser.wait_for_text("explanation", "Refused now:");
    let wait = || browser.text("explanation").split_once("next call in").unwrap().1.to_owned();
    let first = wait();
    eventually("the wait counts down", || wait() != first);

    server.lift("user=1", "1h");
    browser.wait_for_text("explanation", "Lifted:");
    server.post("revoke", &subject("user=1"));
    browser.wait_for_text("explanation", "Refused now:");
    server.reload("{key: user, rate_limit: {rate: 100/month, algorithm: fixed_window}}");
    browser.wait_for_text("explanation", "at most 100 between two resets");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_restart_between_two_polls_shows_the_new_rules() {
    let admin = free_address().to_string();
    let start = |key: &str| {
        let rules = rules(&format!("{{key: {key}}}"));
        Server(Tollbar::builder().rules(&rules).flag("--admin", &admin).start())
    };
    let first = start("before");
    let browser = first.page();
    browser.wait_for_text("rules", "before");
    browser.press("top", "Pause");
    assert!(first.terminate().success());
    let _second = start("after");
    browser.press("top", "Resume");
    browser.wait_for_text("rules", "after");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_deadline_is_named_as_the_reason() {
    let server = Server::with_rules("{key: job, rate_limit: {rate: 1/hour, queue: 100}}");
    let (client, browser) = (server.client(), server.page());
    let call = || client.call_within(Duration::from_secs(30), request("edge", &["job=1"])).unwrap();
    assert!(call().is_ok() && call().is_over_limit());
    browser.wait_for_text("refused", "deadline");
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", "after the caller's deadline");
    eventually("the headline tells of the refusal", || {
        call().is_over_limit() && browser.text("explanation").contains("Refused just now")
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_rule_does_not_call_allowed_what_another_refused() {
    let server = Server::with_rules(
        "{key: closed, rate_limit: {rate: 0/s}}, {key: open, rate_limit: {rate: 1000/s}}",
    );
    let (client, browser) = (server.client(), server.page());
    browser.type_into("traffic-search", "open");
    eventually("the rule allows nothing", || {
        assert_eq!(client.admitted(5, "edge", &["closed=1", "open=1"]), 0);
        let row = browser.text("traffic");
        row.contains("/s refused by another limit") && row.trim_end().ends_with("0\t0")
    });
    let counts = &server.post("traffic", &json!({ "search": "open" }))["rules"][0];
    assert_eq!(counts["refused_elsewhere"], counts["decisions"]["ok"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn one_client_or_rule_is_found_among_many() {
    let customers = (4_200..4_300)
        .map(|it| format!("{{key: customer, value: '{it}', rate_limit: {{rate: 1/s}}}},\n  "));
    let server = Server::with_rules(&format!(
        "{}{{key: user, rate_limit: {{rate: 0/s}}}}",
        customers.collect::<String>()
    ));
    let client = server.client();
    for user in 1_000..1_100 {
        let times = if user == 1_042 { 1 } else { 2 };
        assert_eq!(client.admitted(times, "edge", &[&format!("user={user}")]), 0);
    }
    let browser = server.page();
    browser.wait_for_text("refused-note", "The first 50 of");
    assert!(!browser.text("refused").contains("user=1042"));

    // Explain is the first thing that the keyboard reaches, and answers without scrolling.
    browser.type_keys(&format!("{TAB}{TAB}{TAB}1042{}", browser::ENTER));
    browser.wait_for_text("explanation", "in the descriptor, entry 1 is not key=value");
    assert_eq!(browser.evaluate("document.getElementById('explanation').getBoundingClientRect().bottom < 400 && !scrollY"), true);
    browser.type_into("refused-search", "1042");
    eventually("the filter finds it", || {
        client.ask("edge", &["user=1042"]);
        browser.text("refused").starts_with("user=1042") && browser.text("refused-note").is_empty()
    });

    for (search, path) in
        [("customer=4217", "customer_4217"), (".yaml:48", "customer_4246"), ("user=7", "user")]
    {
        browser.evaluate("document.getElementById('rules-search').value = ''");
        browser.type_into("rules-search", search);
        eventually(&format!("{search} finds {path} alone"), || {
            browser.text("rules").contains(path)
                && browser.text("rules-note").ends_with("of 1 rule")
        });
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn misses_and_shadow_refusals_are_listed() {
    let server = Server::with_rules("{key: user, shadow_mode: true, rate_limit: {rate: 0/s}}");
    let browser = server.page();
    browser.wait_for_text("unmatched-note", "No descriptor has missed");
    assert_eq!((server.admitted(2, "USER=<b>zed"), server.admitted(3, "user=ann")), (2, 3));
    server.client().ask("egde", &["user=1"]);
    for text in ["USER=<b>zed", "the nearest rule is user", "no domain egde; the nearest is edge"] {
        browser.wait_for_text("unmatched", text);
    }
    browser.press("unmatched", "Explain");
    browser.wait_for_text("explanation", "matching stopped at entry 1, USER=<b>zed");
    browser.wait_for_text("shadowed", "3×");
    browser.press("shadowed", "Explain");
    browser.wait_for_text("explanation", "let through by shadow mode");
    assert_eq!(browser.text("refused"), "");
    assert!(browser.text("tiles").contains("in 1 domain"));
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn combining_marks_are_text_and_spaces_around_a_value_are_layout() {
    let server = Server::start();
    let browser = server.page();
    for name in ["ลูกค้า", "हिन्दी", "Jose\u{301}"] {
        assert_eq!(server.admitted(3, &format!("user={name}")), 2);
        browser.wait_for_text("refused", &format!("user={name}"));
    }
    browser.explain("user = Jose\u{301}");
    browser.wait_for_text("explanation", "Refused now");
}
