//! What a client sees of a limit.

use std::thread;
use std::time::{Duration, Instant};

use http::{HeaderValue, Request};

use super::{FAILED_CHECKS, Stack, limit_on, shipped_rules};
use crate::support::eventually;
use crate::support::http::{Reply, try_send};

const ALICE: &[(&str, &str)] = &[("x-api-key", "alice")];

#[track_caller]
fn number(reply: &Reply, header: &str) -> u64 {
    reply.header(header).unwrap_or_else(|| panic!("no {header} in {reply:?}")).parse().unwrap()
}

#[test]
#[ignore = "needs envoy"]
fn a_burst_passes_then_retry_after_tells_the_true_wait() {
    const BURST: usize = 5;
    const REFILL: Duration = Duration::from_secs(6);
    let Stack { envoy, backend, tollbar: _tollbar } = Stack::start(&shipped_rules());

    let start = Instant::now();
    let mut replies = (0..50).map(|_| envoy.get("/", ALICE)).enumerate();
    let (admitted, refusal) = replies.find(|(_, reply)| reply.status != 200).expect("a refusal");
    let elapsed = start.elapsed();

    assert_eq!(refusal.status, 429);
    let refilled = elapsed.div_duration_f64(REFILL) as usize;
    assert!((BURST..=BURST + refilled).contains(&admitted), "{admitted} passed in {elapsed:?}");
    assert_eq!(backend.arrivals().len(), admitted);
    assert_eq!(envoy.get("/", &[("x-api-key", "bob")]).status, 200);

    let wait_ms = number(&refusal, "retry-after-ms");
    let wait = Duration::from_millis(wait_ms);
    assert!((REFILL.saturating_sub(elapsed)..=REFILL).contains(&wait), "told to wait {wait:?}");
    assert_eq!(number(&refusal, "retry-after"), wait_ms.div_ceil(1000));
    assert_eq!(refusal.headers.get_all("retry-after").iter().count(), 1);

    thread::sleep(wait);
    assert_eq!(envoy.get("/", ALICE).status, 200);
}

#[test]
#[ignore = "needs envoy"]
fn rate_limit_headers_count_down() {
    let stack = Stack::start(&limit_on("api_key", "name: plan, rate: 3/hour"));

    // A token takes 1,200 s to return. Once refused, the reset is the wait for just one.
    let expected = [(200, 2, 1200), (200, 1, 2400), (200, 0, 3600), (429, 0, 1200)];
    let start = Instant::now();
    for (status, remaining, reset) in expected {
        let reply = stack.envoy.get("/", ALICE);
        assert_eq!(reply.status, status);
        assert_eq!(reply.header("x-ratelimit-limit"), Some(r#"3, 3;w=3600;name="plan""#));
        assert_eq!(number(&reply, "x-ratelimit-remaining"), remaining);
        let soonest = reset - start.elapsed().as_secs();
        assert!((soonest..=reset).contains(&number(&reply, "x-ratelimit-reset")), "{reply:?}");
        assert_eq!(reply.header("retry-after").is_some(), status == 429);
    }

    let unlimited = stack.envoy.get("/", &[]);
    assert_eq!((unlimited.status, unlimited.header("x-ratelimit-limit")), (200, None));
}

#[test]
#[ignore = "needs envoy"]
fn awkward_api_keys_are_limited_like_any_other() {
    let stack = Stack::start(&limit_on("api_key", "rate: 2/day"));
    let status = |key: &[u8]| {
        let key = HeaderValue::from_bytes(key).unwrap();
        let request = Request::get(stack.envoy.url("/")).header("x-api-key", key);
        try_send(request.body(()).unwrap()).unwrap().status
    };

    // The first three are one string if invalid bytes are replaced.
    let keys: [&[u8]; 5] =
        [b"key\xFF", b"key\xFE", "key\u{FFFD}".as_bytes(), b"tab\tkey", &[b'k'; 50_000]];
    for key in keys {
        let shown = key[..key.len().min(20)].escape_ascii();
        assert_eq!([status(key), status(key), status(key)], [200, 200, 429], "{shown}");
    }
    assert_eq!(stack.envoy.stat(FAILED_CHECKS), 0);
}

#[test]
#[ignore = "needs envoy"]
fn a_forged_forwarded_for_header_gets_no_fresh_allowance() {
    let stack = Stack::start(&limit_on("remote_address", "rate: 1/day"));
    let claiming = |address| stack.envoy.get("/", &[("x-forwarded-for", address)]).status;
    assert_eq!([claiming("203.0.113.1"), claiming("203.0.113.2")], [200, 429]);
}

#[test]
#[ignore = "needs envoy"]
fn another_spelling_of_a_path_does_not_escape_its_limit() {
    let stack = Stack::start(&limit_on("job", "rate: 1/day"));
    let statuses =
        ["/export", "//export", "/a/../export"].map(|path| stack.envoy.get(path, &[]).status);
    assert_eq!(statuses, [200, 429, 429]);
}

#[test]
#[ignore = "needs envoy"]
fn a_cost_reported_after_the_response_is_charged() {
    let stack = Stack::start(&shipped_rules());
    let chat =
        |user| stack.envoy.get("/chat", &[("x-user", user), ("reply-x-tokens-used", "4000")]);

    // The budget is 10,000, so the third request is admitted and overdraws it.
    for spent in [4000.0, 8000.0, 12000.0] {
        assert_eq!(chat("alice").status, 200);
        eventually("the cost arrives", || {
            stack.tollbar.metric("tollbar_hits_total", &[("rule", "llm-budget")]) >= spent
        });
    }
    let refusal = chat("alice");
    assert_eq!(refusal.status, 429);
    assert!(number(&refusal, "retry-after") > 3000, "{refusal:?}");
    assert_eq!(chat("bob").status, 200);
}
