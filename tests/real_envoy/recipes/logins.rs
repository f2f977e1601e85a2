//! `docs/recipes/logins.md`

use std::net::Ipv4Addr;

use super::*;
use crate::support::{OpenRequest, at_once};

pub(super) const RECIPE: Recipe = Recipe {
    name: "logins",
    domain: "logins",
    more_clusters: &[],
    has_auth_service: false,
    application: check_password,
};

const TRIES: usize = 5;
const RIGHT: &str = "open-sesame";
const WRONG: &str = "guess";
const JSON: &[(&str, &str)] = &[("content-type", "application/json")];

fn check_password(request: &Request<Bytes>) -> Response<String> {
    let is_right = String::from_utf8_lossy(request.body()).contains(RIGHT);
    Response::builder().status(if is_right { 200 } else { 401 }).body(String::new()).unwrap()
}

fn form(account: &str, password: &str) -> String {
    json!({ "username": account, "password": password }).to_string()
}

fn log_in(site: &Deployment, account: &str, password: &str) -> Reply {
    send("POST", &site.envoy.url("/login"), JSON, &form(account, password))
}

/// From 127.0.0.`host`.
fn begin_login(site: &Deployment, host: u8, account: &str, password: &str) -> OpenRequest {
    let from = Ipv4Addr::new(127, 0, 0, host);
    OpenRequest::send_from(from, site.envoy.address(), "/login", JSON, &form(account, password))
}

#[test]
#[ignore = "needs envoy and valkey"]
fn only_failures_count() {
    let site = RECIPE.start();
    for failures in 0..TRIES {
        for _ in 0..3 {
            assert_eq!(log_in(&site, "ann", RIGHT).status, 200);
            site.wait_for_usage("account=ann", "per-account", "used", failures);
            site.wait_for_usage("remote_address=127.0.0.1", "per-address", "used", failures);
        }
        assert_eq!(log_in(&site, "ann", WRONG).status, 401);
    }
    assert_eq!([WRONG, RIGHT].map(|password| log_in(&site, "ann", password).status), [429; 2]);
    assert_eq!(log_in(&site, "bob", RIGHT).status, 200);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn fifty_parallel_guesses_get_five_tries_and_are_one_offence() {
    let site = RECIPE.start();
    // No guess is answered before all are decided, so none has been seen to fail.
    site.backend.pause();
    let mut guesses: Vec<_> = (1..=50).map(|host| begin_login(&site, host, "ann", WRONG)).collect();
    eventually("all are decided", || {
        site.refusals(&[("reason", "blocked")]) + site.backend.arrivals().len() == 50
    });
    site.backend.resume();

    let statuses: Vec<_> = guesses.iter_mut().map(OpenRequest::status).collect();
    assert_eq!([count(&statuses, 401), count(&statuses, 429)], [TRIES, 50 - TRIES]);
    assert!((181..=300).contains(&retry_after(&log_in(&site, "ann", RIGHT))));
    site.wait_for_usage("account=ann", "per-account", "used", TRIES);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn an_attempt_counts_if_the_client_leaves_before_the_answer() {
    let site = RECIPE.start();
    site.backend.pause();
    let attempts = [(); TRIES].map(|()| begin_login(&site, 1, "ann", WRONG));
    eventually("they arrive", || site.backend.arrivals().len() == TRIES);
    drop(attempts);
    eventually("each has made its second call", || {
        site.envoy.stat("cluster.tollbar.upstream_rq_200") == 2 * TRIES as u64
            && site.envoy.stat("cluster.tollbar.upstream_rq_active") == 0
    });
    site.backend.resume();
    assert_eq!(log_in(&site, "ann", WRONG).status, 429);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn an_address_that_tries_many_accounts_is_blocked_from_logins_only() {
    let site = RECIPE.start();
    let statuses: Vec<_> = (0..35).map(|n| log_in(&site, &format!("u{n}"), WRONG).status).collect();
    assert_eq!([count(&statuses, 401), count(&statuses, 429)], [30, 5]);

    let post = |path| send("POST", &site.envoy.url(path), JSON, &form("ann", RIGHT)).status;
    assert_eq!(["//login", "/a/../login", "/LOGIN", "/search"].map(post), [429, 429, 429, 200]);
    assert_eq!(begin_login(&site, 2, "ann", RIGHT).status(), 200);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn bodies_that_name_no_account_share_five_tries() {
    let site = RECIPE.start();
    let post = |headers, body| send("POST", &site.envoy.url("/login"), headers, body).status;
    let not_json = [(); 2].map(|()| post(&[], "username=ann"));
    let unnamed = ["", "{", "{}", r#"{"username":""}"#].map(|body| post(JSON, body));
    assert_eq!((not_json, unnamed), ([401; 2], [401, 401, 401, 429]));
}

/// The first block is cut short here. `rules.test.yaml` goes through all of them on a virtual clock.
#[test]
#[ignore = "needs envoy and valkey"]
fn the_next_offence_gets_the_next_block() {
    let site = RECIPE.start_with("[5m, 15m, 1h]", "[1s, 15m, 1h]");
    assert_eq!(at_once(TRIES, || log_in(&site, "ann", WRONG).status), [401; TRIES]);
    let wait = || retry_after(&log_in(&site, "ann", WRONG));
    assert!(wait() <= 180, "longer than the wait for one try");
    eventually("the second block starts", || (800..=900).contains(&wait()));
}

#[test]
#[ignore = "needs envoy and valkey"]
fn one_allowlist_entry_passes_both_limits_and_a_block() {
    const OFFICE: u8 = 9;
    let site = RECIPE.start_with("192.0.2.0/24", &format!("127.0.0.{OFFICE}/32"));
    let status = |host, password| begin_login(&site, host, "ann", password).status();
    assert_eq!([(); 40].map(|()| status(OFFICE, WRONG)), [401; 40]);
    assert_eq!([(); 6].map(|()| status(1, WRONG)), [401, 401, 401, 401, 401, 429]);
    assert_eq!([status(OFFICE, RIGHT), status(1, RIGHT)], [200, 429]);

    let claim = [JSON[0], ("x-forwarded-for", "127.0.0.9")];
    assert_eq!(send("POST", &site.envoy.url("/login"), &claim, &form("ann", RIGHT)).status, 429);
    site.wait_for_usage("account=ann", "per-account", "used", TRIES);
}
