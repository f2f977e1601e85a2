//! Blocks that a limit started, as operators see and end them.

use super::browser::ENTER;
use super::saas::Saas;
use super::*;

const RECORD: &str = " more after 1 offence, and the next block would last 5days";

/// A server on which `login=a` has just been blocked for two days.
fn blocking() -> Saas {
    let saas = Saas::start();
    assert_eq!(saas.admitted(3, "login=a"), 2);
    saas
}

#[test]
fn explain_and_usage_show_a_block_until_a_lift_passes_it() {
    let saas = blocking();
    let explained = saas.output("explain edge login=a");
    assert_shows(
        &explained,
        &["Blocked:", "blocked for going over the limit tries of 2 per day", RECORD],
    );
    let text = saas.output("usage edge login=a");
    assert!(text.starts_with("login=a (blocked)\n") && text.contains(RECORD), "{text}");
    assert!(!saas.output("usage edge login=b").contains("block"));
    let csv = saas.output("usage edge login=a --csv");
    assert!(csv.contains(",true,false,1,172") && csv.ends_with(",432000000\n"), "{csv}");

    saas.lift("login=a", "1h");
    let usage = &saas.json("usage edge login=a")[0];
    assert_eq!((&usage["is_blocked"], &usage["limits"][0]["offences"]), (&json!(false), &json!(1)));
    assert_eq!(saas.explain("login=a")["standing"], "lifted");
}

#[test]
fn offences_show_after_their_block() {
    let server = Server::with_rules("{key: login, rate_limit: {rate: 0/s, block_for: [1s, 1h]}}");
    assert_eq!(server.admitted(1, "login=a"), 0);
    let record = "no longer blocked after 1 offence, and the next block would last 1h";
    eventually("the block ends", || server.explain("login=a").to_string().contains(record));
    assert_eq!(server.explain("login=a")["standing"], "refused");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_shows_a_block_and_resets_and_lifts_it() {
    let saas = blocking();
    let browser = saas.page();
    browser.wait_for_text("refused", "tries · blocked");
    browser.press("refused", "Explain");
    browser.wait_for_text("explanation", RECORD);
    browser.reset_buckets();
    browser.wait_for_text("explanation", "Fresh:");
    assert!(!browser.text("explanation").contains("offence"));

    assert_eq!(saas.admitted(3, "login=a"), 2);
    browser.wait_for_text("explanation", "Blocked:");
    browser.fill_in("explanation", "Lift", ENTER);
    browser.wait_for_text("explanation", "Lifted:");
    assert_eq!(saas.admitted(3, "login=a"), 3);
}
