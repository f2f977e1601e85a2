//! The page in a real browser.

use super::browser::{Browser, ENTER, REBOUND_NAME, TAB};
use super::saas::{Saas, customers};
use super::*;
use crate::support::Backend;

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_value_with_markup_is_shown_as_text_and_can_be_explained_reset_and_lifted() {
    let server = Server::start();
    let browser = server.page();
    browser.wait_for_text("refused-note", "Nobody has been refused");
    browser.wait_for_text("traffic-note", "No call has reached a rule");

    assert_eq!(server.admitted(3, AWKWARD), 2);
    browser.wait_for_text("refused", AWKWARD);
    eventually("the rule has a chart", || {
        server.admitted(1, AWKWARD);
        let refusals = "document.querySelector('#traffic path.refused')";
        browser.evaluate(&format!("{refusals}?.getBBox().height > 0")) == true
    });
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", "0 of 2 left");
    browser.reset_buckets();
    browser.wait_for_text("explanation", "2 of 2 left");

    browser.fill_in("refused", "Lift", &format!("2h{TAB}<b>why</b>{ENTER}"));
    browser.wait_for_text("settings", AWKWARD);
    browser.wait_for_text("settings", "<b>why</b>");
    assert!(server.lifts()[0]["left_ms"].as_u64().unwrap() > 3_600_000);
    assert_eq!(server.admitted(3, AWKWARD), 3);
    assert_eq!(browser.evaluate("document.querySelectorAll('main :is(script, img, b)').length"), 0);
    browser.press("settings", "Remove");
    browser.wait_for_text("settings-note", "None in force");
    assert_eq!(server.admitted(1, AWKWARD), 0);

    browser.command("window/rect", &json!({ "width": 360, "height": 800 }));
    assert_eq!(browser.evaluate("document.body.scrollWidth <= innerWidth"), true);
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn each_kind_of_setting_can_be_made_found_and_removed() {
    let (saas, client) = (Saas::start(), "plan=pro,org=acme,api_key=k");
    saas.import(customers(30), "");
    let browser = saas.page();
    let wait_for_rows = |count: usize| {
        let rows = "document.querySelectorAll('#settings li').length";
        eventually(&format!("{count} settings show"), || browser.evaluate(rows) == count);
    };
    browser.wait_for_text("settings-note", "30 limits");
    for (label, rows) in [("Next", 5), ("Previous", 25)] {
        browser.press("settings-pages", label);
        wait_for_rows(rows);
    }

    browser.type_into("descriptor", &format!("{client}{ENTER}"));
    browser.fill_in("explanation", "Set limit", &format!("5/month{TAB}{TAB}montly{ENTER}"));
    browser.wait_for_text("setting-error", "did you mean `monthly`");
    browser.press("setting-form", "Cancel");
    for (label, keys, shown) in [
        ("Set limit", "5/month", "the rule has 3 per month"),
        ("Grant", "2", "7 of 7 left"),
        ("Block", "1h", "Blocked"),
    ] {
        browser.fill_in("explanation", label, &format!("{keys}{ENTER}"));
        browser.wait_for_text("explanation", shown);
    }
    assert_eq!(saas.admitted(1, client), 0);

    browser.type_into("settings-search", "acme block");
    wait_for_rows(1);
    browser.press("settings", "Remove");
    browser.wait_for_text("settings-note", "None found. In force: 1 grant, 31 limits.");
    assert_eq!(saas.admitted(8, client), 7);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_asks_for_the_token_and_masks_secrets_until_revealed() {
    let server = Server::with_token();
    assert_eq!(server.admitted(4, &format!("api_key={SECRET}")), 3);
    let browser = server.page();
    browser.type_into("token", &format!("guess{ENTER}"));
    browser.wait_for_text("sign-in-error", "refused");
    browser.type_into("token", &format!("{TOKEN}{ENTER}"));
    browser.wait_for_text("refused", "api_key=#");
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", "0 of 3 left");

    let everything = browser.evaluate(
        "[document.body.outerHTML, location.href, \
          [...document.querySelectorAll('input')].map((it) => it.value), \
          performance.getEntries().map((it) => it.name)].join()",
    );
    assert!(![SECRET, TOKEN].iter().any(|secret| everything.to_string().contains(secret)));
    browser.press("refused", "Reveal");
    browser.wait_for_text("refused", SECRET);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_follows_the_rules_and_says_when_the_server_is_gone() {
    let server = Server::start();
    let browser = server.page();
    browser.explain("usr=1");
    browser.wait_for_text("explanation", "The nearest rule is user");

    server.replace_rules(&RULES.replace("burst", "brust"));
    browser.wait_for_text("reload-error", "brust");
    let more: String = (0..30).map(|number| format!("  - key: extra{number}\n")).collect();
    server.replace_rules(&format!("{RULES}{more}"));
    browser.wait_for_text("rules-note", "1 to 25 of 36 rules");
    browser.press("rules-pages", "Next");
    browser.wait_for_text("rules", "extra29");
    browser.type_into("rules-search", "spike");
    browser.wait_for_text("rules-note", "1 to 1 of 1 rule");

    server.kill();
    browser.wait_for_text("trouble", "the server does not answer");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn another_website_can_neither_read_nor_change_anything() {
    let (server, other_site) = (Server::start(), Backend::start());
    assert_eq!(server.admitted(3, "user=1"), 2);
    let browser = Browser::open(&format!("http://{}/", other_site.address()));
    let lift = lift_of("user=1", "1h");
    let read = |url: &str, options: &Value| {
        browser.evaluate(&format!(
            "fetch('{url}', {options}).then((it) => it.type === 'opaque' ? 'opaque' : it.status, () => 'blocked')"
        ))
    };
    let post = |mode: &str, media_type: &str, body: &Value| {
        let headers = json!({ "content-type": media_type });
        json!({ "method": "POST", "mode": mode, "headers": headers, "body": body.to_string() })
    };

    assert_eq!(read("/", &json!({})), 200, "the other site's own requests work");
    assert_eq!(read(&server.api_url("refused"), &json!({})), "blocked");
    for (route, body) in [("lift", &lift), ("reset", &subject("user=1"))] {
        for (mode, media_type) in [("cors", "application/json"), ("no-cors", "text/plain")] {
            assert_eq!(read(&server.api_url(route), &post(mode, media_type, body)), "blocked");
        }
    }

    browser.evaluate(&format!(
        "new Promise((onload) => document.body.append(Object.assign( \
         document.createElement('iframe'), {{ src: '{}', onload }}))).then(() => null)",
        server.admin_url("/")
    ));
    browser.command("frame", &json!({ "id": 0 }));
    assert_eq!(browser.evaluate("document.getElementById('dashboard')"), Value::Null);

    // A rebound name is the page's own origin, so only the server can refuse.
    browser.visit(&format!("http://{REBOUND_NAME}:{}/", server.address("admin").port()));
    browser.wait_for_text("trouble", "only to localhost");
    assert_eq!(read("/api/refused", &json!({})), 403);
    assert_eq!(read("/api/lift", &post("cors", "application/json", &lift)), 403);

    assert!(server.lifts().is_empty());
    assert_eq!(server.admitted(1, "user=1"), 0);
}
