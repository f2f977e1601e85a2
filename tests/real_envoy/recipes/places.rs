//! What the LLM gateway's two filters promise about places, whatever clients do.

use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::llm_gateway::{ANN, RECIPE, STREAMED, USER_STREAMS, open_streams};
use super::*;
use crate::support::OpenRequest;
use crate::support::backend::WORK_MS;
use crate::support::http::{agent, try_send_by};

const CLIENTS: u64 = 8;
const REQUESTS_EACH: u64 = 80;

/// Leaves before the check, during it, in the queue, at the model, in mid-stream, or not at all.
fn come_and_go(gateway: &Deployment, mut random: Rng) {
    for number in 0..REQUESTS_EACH {
        let path = if random.u8(..4) == 0 { "/small/chat" } else { "/chat" };
        // Streams that are cut short are dear, and more of them would spend the budget.
        let kind = if number % 16 == 0 { STREAMED } else { ("accept", "application/json") };
        let work = random.u8(..60).to_string();
        let headers = [ANN, kind, (WORK_MS, &work)];
        let mut request = OpenRequest::send(gateway.envoy.address(), path, &headers, "{}");
        match random.u8(..4) {
            0 => assert!(matches!(request.status(), 200 | 429)),
            1 => thread::sleep(Duration::from_micros(random.u64(..5_000))),
            _ => thread::sleep(Duration::from_micros(random.u64(..60_000))),
        }
    }
}

#[test]
#[ignore = "needs envoy and valkey"]
fn clients_that_leave_at_random_leak_no_place_and_never_pass_the_limit() {
    let gateway = &RECIPE.start();
    thread::scope(|scope| {
        for seed in 0..CLIENTS {
            scope.spawn(move || come_and_go(gateway, Rng::with_seed(seed)));
        }
    });
    let stat = |name| gateway.envoy.stat(name);
    eventually("Envoy has seen everyone leave", || {
        stat("http.ingress.downstream_cx_destroy") == CLIENTS * REQUESTS_EACH
    });
    // A leaked place would stay for the 10 minutes of its lease.
    for limit in ["user-streams", "tenant-streams"] {
        gateway.wait_for_usage("tenant=acme,user=ann", limit, "used", 0);
    }

    let in_a_check = stat("cluster.tollbar.upstream_rq_tx_reset");
    let at_the_model = stat("cluster.app.upstream_cx_destroy_local_with_active_rq");
    let refused = gateway.refusals(&[("reason", "concurrent")]) as u64;
    println!("{in_a_check} left in a check, {at_the_model} at the model; {refused} were refused");
    assert!(in_a_check > 0 && at_the_model > 0 && refused > 0, "the run proved too little");

    gateway.backend.pause();
    assert_eq!(open_streams(gateway, ANN, 10).len(), USER_STREAMS);
    assert_eq!(gateway.backend.peak(), USER_STREAMS);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn one_request_after_another_is_never_refused_at_a_limit_of_one() {
    const REQUESTS: usize = 500;
    let gateway = RECIPE.start_with("concurrent: 4", "concurrent: 1");
    // On a connection that stays open, the next request most often overtakes the last one's release.
    let agent = agent();
    let chat = |_| {
        let request = Request::get(gateway.envoy.url("/chat")).header(ANN.0, ANN.1);
        try_send_by(&agent, request.body(()).unwrap()).unwrap().status
    };
    let statuses: Vec<_> = (0..REQUESTS).map(chat).collect();
    assert_eq!(count(&statuses, 200), REQUESTS);
    assert_eq!(gateway.envoy.stat("cluster.app.ratelimit.ok"), REQUESTS as u64);

    gateway.wait_for_usage("tenant=acme,user=ann", "user-streams", "used", 0);
    gateway.backend.pause();
    assert_eq!(open_streams(&gateway, ANN, 3).len(), 1);
}
