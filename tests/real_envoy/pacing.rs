//! Leaky buckets, as the application sees them.

use std::time::{Duration, Instant};

use tonic::IntoRequest;

use super::{FAILED_CHECKS, Stack, limit_on, shipped_rules};
use crate::support::{Answer, EnvoyConfig, Tollbar, at_once, request};

/// Wide, so that a busy machine's delays are small beside it.
const INTERVAL: Duration = Duration::from_secs(3);
const CLUMP: usize = 4;

/// Envoy's timers count whole milliseconds, and may fire that much early.
const TIMER_GRAIN: Duration = Duration::from_millis(10);

fn assert_a_clump_arrives_evenly(pacing: &str, headers: &[(&str, &str)]) -> Stack {
    let limit = format!("rate: 1/{}s, queue: {CLUMP}, pacing: {pacing}", INTERVAL.as_secs());
    let stack = Stack::start(&limit_on("job", &limit));

    let start = Instant::now();
    assert_eq!(at_once(CLUMP, || stack.envoy.get("/export", headers).status), [200; CLUMP]);
    assert_eq!(stack.envoy.stat(FAILED_CHECKS), 0);

    let times: Vec<_> = stack.backend.arrivals().iter().map(|arrival| *arrival - start).collect();
    assert_eq!(times.len(), CLUMP);
    for (slot, time) in (0..).zip(&times) {
        assert!(*time + TIMER_GRAIN >= INTERVAL * slot, "one came early: {times:?}");
    }
    for gap in times.windows(2).map(|pair| pair[1] - pair[0]) {
        assert!(gap.abs_diff(INTERVAL) < INTERVAL * 2 / 3, "uneven: {times:?}");
    }
    stack
}

fn delays_by_envoy(stack: &Stack) -> usize {
    stack.envoy.stat("http.ingress.fault.delays_injected") as usize
}

#[test]
#[ignore = "needs envoy"]
fn held_answers_space_a_clump() {
    let stack = assert_a_clump_arrives_evenly("hold", &[]);
    assert_eq!(delays_by_envoy(&stack), 0);
}

#[test]
#[ignore = "needs envoy"]
fn envoy_spaces_a_clump_when_told_to_wait() {
    let stack = assert_a_clump_arrives_evenly("proxy", &[]);
    assert_eq!(delays_by_envoy(&stack), CLUMP - 1);
}

#[test]
#[ignore = "needs envoy"]
fn a_client_cannot_skip_its_delay() {
    let skip =
        [("x-envoy-fault-delay-request", "0"), ("x-envoy-fault-delay-request-percentage", "0")];
    assert_a_clump_arrives_evenly("proxy", &skip);
}

#[test]
#[ignore = "needs envoy"]
fn a_slot_past_envoys_timeout_is_refused_not_let_through() {
    let stack = Stack::start(&limit_on("job", "rate: 1/hour, queue: 5"));
    assert_eq!(stack.envoy.get("/export", &[]).status, 200);
    assert_eq!(stack.envoy.get("/export", &[]).status, 429);
    assert_eq!(stack.tollbar.metric("tollbar_refusals_total", &[("reason", "deadline")]), 1.0);
}

#[test]
fn the_shipped_queue_fits_in_the_shipped_timeout() {
    let timeout = EnvoyConfig::as_shipped().rate_limit_filter()["timeout"].clone();
    let timeout = humantime::parse_duration(timeout.as_str().unwrap()).unwrap();
    let tollbar = Tollbar::start(&shipped_rules());
    let client = tollbar.client();

    let admitted = at_once(12, || {
        // Unlike grpc-timeout, this header states the deadline without our client enforcing it.
        let mut call = request("edge", &["job=export"]).into_request();
        let milliseconds = u64::try_from(timeout.as_millis()).unwrap();
        call.metadata_mut().insert("x-envoy-expected-rq-timeout-ms", milliseconds.into());
        client.call(call).is_ok()
    });

    assert!(admitted.iter().filter(|ok| **ok).count() >= 6, "{admitted:?}");
    assert_eq!(tollbar.metric("tollbar_refusals_total", &[("reason", "deadline")]), 0.0);
}
