//! What replicas do while the store is away.

use std::time::Duration;

use tonic::Code;

use super::{degraded, replica, wait_until_counting};
use crate::support::grpc::costing;
use crate::support::{Answer, Load, Tollbar, Valkey, eventually, free_address, http, request};

/// What the store says is left, as a new replica sees it.
fn remaining_in_store(valkey: &Valkey, entries: &str) -> u32 {
    let look = crate::support::grpc::request_of("edge", [costing(entries, 0)]);
    replica(&valkey.url()).start().client().call(look).statuses[0].limit_remaining
}

#[test]
fn each_policy_applies_and_a_limits_own_wins() {
    let rules = "
domain: edge
descriptors:
  - {key: user, rate_limit: {rate: 10/year}}
  - {key: strict, rate_limit: {rate: 10/year, on_store_failure: deny}}
  - {key: lax, rate_limit: {rate: 1/year, on_store_failure: allow}}
  - {key: trial, shadow_mode: true, rate_limit: {rate: 1/year, on_store_failure: error}}";
    let without_store = Tollbar::builder()
        .rules(rules)
        .flag("--store", format!("redis://{}", free_address()))
        .flag("--replicas", "2");
    for (policy, admitted) in [(None, 5), (Some("allow"), 12), (Some("deny"), 0)] {
        let tollbar = without_store
            .clone()
            .args(policy.map(|policy| format!("--on-store-failure={policy}")))
            .start();
        let client = tollbar.client();
        let denied = client.ask("edge", &["user=a", "strict=a"]);
        assert_eq!(denied.response_header("retry-after"), Some("1"));
        assert_eq!(
            ["user=a", "lax=a", "trial=a"].map(|entries| client.admitted(12, "edge", &[entries])),
            [admitted, 12, 12]
        );
        assert_eq!(
            tollbar.metric("tollbar_refusals_total", &[("rule", "strict"), ("reason", "store")]),
            1.0
        );
        assert_eq!(http::get(&tollbar.http_url("/healthcheck")).status, 200);
        let notice = tollbar.wait_for_log("limits are not being shared");
        assert!(notice["cause"].as_str().unwrap().contains("refused"), "{notice}");
        let stats = http::get(&tollbar.admin_url("/stats")).body;
        assert!(stats.contains("redis_error: 37\n"), "{stats}");
    }
    let failing = without_store.flag("--on-store-failure", "error").start();
    assert_eq!(
        failing.client().try_call(request("edge", &["user=a"])).unwrap_err().code(),
        Code::Unavailable
    );
    assert!(failing.client().ask("edge", &["lax=a", "other=a"]).is_ok());
}

#[test]
fn usage_that_the_store_never_learnt_is_logged_at_shutdown() {
    let tollbar = replica(&format!("redis://{}", free_address())).flag("--drain", "0s").start();
    assert!(tollbar.client().ask("edge", &["user=a", "user=b"]).is_ok());
    assert!(tollbar.terminate().success());
    assert_eq!(tollbar.wait_for_log("never learnt")["buckets"], 2);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_store_that_starts_late_learns_what_was_admitted_without_it() {
    let mut valkey = Valkey::stopped("valkey-server", "", &[]);
    let tollbar = replica(&valkey.url()).start();
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 4);
    assert_eq!(tollbar.client().admitted(3, "edge", &["user=b"]), 3);
    valkey.restart();
    tollbar.wait_for_store(true);
    assert_eq!(tollbar.client().admitted(10, "edge", &["user=a"]), 6);
    eventually("an idle client's usage is reported too", || {
        remaining_in_store(&valkey, "user=b") == 7
    });
}

#[test]
#[ignore = "needs valkey-server"]
fn the_first_calls_wait_for_the_first_connection() {
    let valkey = Valkey::start();
    for _ in 0..3 {
        let tollbar = replica(&valkey.url()).flag("--on-store-failure", "error").start();
        assert!(tollbar.client().ask("edge", &["user=a"]).is_ok());
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn an_outage_starts_from_reported_usage_and_flaps_grant_nothing() {
    let mut valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).flag("--replicas", "2").start();
    let client = tollbar.client();
    assert_eq!(client.admitted(4, "edge", &["user=a"]), 4);
    let mut admitted = Vec::new();
    for _ in 0..3 {
        valkey.cli(&["save"]);
        valkey.stop();
        tollbar.wait_for_store(false);
        admitted.push(client.admitted(20, "edge", &["user=a"]));
        valkey.restart();
        tollbar.wait_for_store(true);
        client.call(crate::support::grpc::request_of("edge", [costing("user=a", 0)]));
    }
    // Each outage admits this replica's half of what is left: of 6, of 3, of 2.
    assert_eq!(admitted, [3, 1, 1]);
    assert_eq!(client.admitted(20, "edge", &["user=a"]), 1);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_frozen_or_killed_store_fails_no_call_and_limits_still_hold() {
    let mut valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).start();
    let client = tollbar.client();
    let load = Load::start(8, move |number| {
        let key = if number % 2 == 0 { "user=a" } else { "roomy=a" };
        (
            key,
            client
                .call_within(Duration::from_secs(4), request("edge", &[key]))
                .map(|answer| answer.is_ok()),
        )
    });
    load.wait_for_calls(100);
    valkey.freeze();
    tollbar.wait_for_store(false);
    assert_eq!(tollbar.client().admitted(15, "edge", &["user=frozen"]), 10);
    load.wait_for_calls(100);
    valkey.thaw();
    wait_until_counting(&tollbar);
    assert_eq!(tollbar.client().admitted(5, "edge", &["user=frozen"]), 0);
    let used = 1_000_000 - remaining_in_store(&valkey, "roomy=a");
    valkey.stop();
    load.wait_for_calls(100);

    let results = load.finish();
    assert!(
        results.iter().all(|(_, result)| result.is_ok()),
        "{:?}",
        results.iter().find(|(_, result)| result.is_err())
    );
    let admitted = |wanted| {
        results.iter().filter(|(key, result)| *key == wanted && matches!(result, Ok(true))).count()
    };
    assert_eq!(admitted("user=a"), 10);
    assert!(admitted("roomy=a") >= used as usize && degraded(&tollbar) > 100.0);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_charge_that_timed_out_is_not_sent_again() {
    let valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).start();
    assert!(tollbar.client().ask("edge", &["user=a"]).is_ok());
    valkey.freeze();
    assert_eq!(tollbar.client().ask("edge", &["user=a"]).statuses[0].limit_remaining, 8);
    tollbar.wait_for_store(false);
    valkey.thaw();
    wait_until_counting(&tollbar);
    assert_eq!(tollbar.client().admitted(10, "edge", &["user=a"]), 8);
}
