//! The headers that acquire and release places, over each way in, and across a restart.

use std::process::Command;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use futures_util::future::join;
use serde_json::{Value, json};

use super::cli::ask;
use crate::support::grpc::{RateLimitRequest, runtime};
use crate::support::{Answer, Tollbar, http, request, stdout_of};

const ACQUIRE: &str = "x-tollbar-acquire";
const RELEASE: &str = "x-tollbar-release";
const RULES: &str = "
domain: edge
descriptors:
  - {key: user, rate_limit: {name: streams, concurrent: 1, lease: 1d}}
  - {key: login, rate_limit: {name: tries, rate: 1/hour, block_for: [1d, 2d]}}
";

fn call_with(headers: &[(&'static str, &str)]) -> tonic::Request<RateLimitRequest> {
    let mut call = tonic::Request::new(request("edge", &["user=a"]));
    for (name, value) in headers {
        call.metadata_mut().insert(*name, value.parse().unwrap());
    }
    call
}

fn json_body() -> String {
    json!({"domain": "edge", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]})
        .to_string()
}

/// `passes` makes one call with a header and its id.
#[track_caller]
fn assert_one_at_a_time(passes: impl Fn(&'static str, &str) -> bool) {
    let calls = [(ACQUIRE, "1"), (ACQUIRE, "2"), (ACQUIRE, "1"), (RELEASE, "2"), (ACQUIRE, "3")];
    assert_eq!(calls.map(|(header, id)| passes(header, id)), [true, false, true, true, false]);
    assert!(passes(RELEASE, "1") && passes(ACQUIRE, "4") && !passes(ACQUIRE, "5"));
}

#[test]
fn the_headers_work_as_grpc_metadata() {
    let tollbar = Tollbar::start(RULES);
    let client = tollbar.client();
    assert_one_at_a_time(|header, id| client.call(call_with(&[(header, id)])).is_ok());
}

#[test]
fn the_headers_work_on_json_in_any_letter_case_and_name_the_same_places() {
    let tollbar = Tollbar::start(RULES);
    let post = |header: &str, id: &str| {
        http::send("POST", &tollbar.http_url("/json"), &[(header, id)], &json_body())
    };
    assert_one_at_a_time(|header, id| post(&header.to_uppercase(), id).status == 200);
    let refused = post(ACQUIRE, "6");
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("1")));
    assert_eq!(refused.json()["dynamicMetadata"]["reason"], "concurrent");
    tollbar.client().call(call_with(&[(RELEASE, "4")]));
    assert_eq!(post(ACQUIRE, "7").status, 200);
}

#[test]
#[ignore = "needs grpcurl"]
fn the_headers_work_from_grpcurl() {
    let tollbar = Tollbar::start(RULES);
    assert_one_at_a_time(|header, id| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-plaintext", "-connect-timeout", "60", "-d", &json_body()]);
        grpcurl.args(["-H", &format!("{header}: {id}"), &tollbar.grpc_address().to_string()]);
        grpcurl.arg("envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
        serde_json::from_str::<Value>(&stdout_of(&mut grpcurl)).unwrap()["overallCode"] == "OK"
    });
}

#[test]
fn ask_acquires_and_releases() {
    let tollbar = Tollbar::start(RULES);
    let ask = |args: &str| {
        let finished = ask(tollbar.grpc_address(), args);
        (finished.status.code().unwrap(), finished.stdout)
    };
    let taken = (0, "OK\n  user=a: OK, 0 left of 1 in flight\n".to_owned());
    assert_eq!(ask("edge user=a --acquire 1"), taken);
    let refused = "OVER_LIMIT (by streams: concurrent), retry after 1000 ms
  user=a: OVER_LIMIT, 0 left of 1 in flight\n";
    assert_eq!(ask("edge user=a --acquire 2"), (3, refused.into()));
    let freed = "OK\n  user=a: OK, 1 left of 1 in flight\n  login=a: no concurrent limit applies\n";
    assert_eq!(ask("edge user=a login=a --release 1"), (0, freed.into()));
    assert_eq!(ask("edge user=a --acquire 3"), taken);
}

#[test]
fn a_sequential_client_whose_release_comes_late_is_not_refused() {
    let tollbar = Tollbar::start(RULES);
    let client = tollbar.client();
    // Each release leaves on the same connection, just behind the next request's acquire.
    let overtake = |round: u32, timeout_ms: &str| {
        let (last, next) = (round.to_string(), (round + 1).to_string());
        let send = |call| {
            let mut service = RateLimitServiceClient::new(client.channel());
            async move { service.should_rate_limit(call).await.unwrap() }
        };
        let acquire =
            call_with(&[(ACQUIRE, &next), ("x-envoy-expected-rq-timeout-ms", timeout_ms)]);
        let both = join(send(acquire), send(call_with(&[(RELEASE, &last)])));
        // On the runtime's own thread, both are queued before the connection writes either.
        let is_ok = runtime().block_on(runtime().spawn(both)).unwrap().0.into_inner().is_ok();
        assert!(client.call(call_with(&[(ACQUIRE, &next)])).is_ok(), "the release arrived");
        is_ok
    };
    assert!(client.call(call_with(&[(ACQUIRE, "0")])).is_ok());
    assert!((0..50).all(|round| overtake(round, "60000")));
    assert!(!(50..100).all(|round| overtake(round, "1")), "with no time to look again, it is");
}

#[test]
fn places_and_blocks_survive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Tollbar::builder().rules(RULES).flag("--drain", "0s");
    let builder = builder.flag("--state-file", folder.path().join("state"));
    let first = builder.start();
    assert!(first.client().call(call_with(&[(ACQUIRE, "before")])).is_ok());
    assert_eq!(first.client().admitted(2, "edge", &["login=a"]), 1);
    assert!(first.terminate().success());

    let second = builder.start();
    let client = second.client();
    let blocked = client.ask("edge", &["login=a"]);
    let wait: u64 = blocked.response_header("retry-after").unwrap().parse().unwrap();
    // A new block would have all of its time left, to the millisecond.
    assert!(wait > 86_000 && blocked.response_header("retry-after-ms") != Some("86400000"));
    assert!(wait <= 86_400, "this is no second offence");
    assert!(client.call(call_with(&[(ACQUIRE, "refused")])).is_over_limit());
    client.call(call_with(&[(RELEASE, "before")]));
    assert!(client.call(call_with(&[(ACQUIRE, "after")])).is_ok());
}
