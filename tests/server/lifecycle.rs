//! Draining and stopping.

use tollbar::tools::bench::frames;
use tonic_health::pb::health_check_response::ServingStatus;

use super::RULES;
use super::grpc::health;
use super::raw::{Raw, body_of};
use crate::support::{Answer, Signal, Tollbar, eventually, http};

fn stopping_within(timeout: &str) -> Tollbar {
    Tollbar::builder().rules(RULES).args(["--drain", "0s", "--shutdown-timeout", timeout]).start()
}

/// A connection with a call that waits for the second slot of `entries`.
fn with_held_call(tollbar: &Tollbar, entries: &str) -> (Raw, u32) {
    let mut raw = Raw::connect(tollbar.grpc_address());
    let [_, held] = [(); 2].map(|()| raw.call(&body_of(&[entries]), true));
    tollbar.wait_for_metric("tollbar_requests_total", &[("result", "ok")], 2.0);
    (raw, held)
}

#[test]
fn sigterm_fails_health_but_keeps_answering_and_ctrl_c_cuts_it_short() {
    let tollbar = Tollbar::builder().rules(RULES).flag("--drain", "1h").start();
    tollbar.signal(Signal::TERM);
    eventually("gRPC health fails", || {
        health(&tollbar.client(), "") == Ok(ServingStatus::NotServing)
    });
    assert_eq!(http::get(&tollbar.http_url("/healthcheck")).status, 503);
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 3);
    tollbar.signal(Signal::INT);
    assert!(tollbar.wait_for_exit().success());
}

#[test]
fn open_calls_finish_after_goaway() {
    let tollbar = stopping_within("1h");
    let (mut raw, held) = with_held_call(&tollbar, "paced=a");
    tollbar.signal(Signal::TERM);
    assert!(raw.answer(held).unwrap().is_ok());
    assert!(tollbar.wait_for_exit().success());
}

#[test]
fn a_call_that_never_ends_does_not_keep_the_process() {
    let tollbar = stopping_within("200ms");
    let (mut raw, _) = with_held_call(&tollbar, "glacial=a");
    assert!(tollbar.terminate().success());
    assert!(raw.read_until(|frame| (frame.kind == frames::GOAWAY).then_some(())).is_some());
}

#[test]
fn connections_are_spread_evenly_over_the_workers() {
    let workers = tollbar::runtime::workers::Workers::start(3).unwrap();
    let balancer = workers.balancer();
    let mut placed: Vec<_> = (0..6)
        .map(|_| balancer.least_loaded())
        .map(|(runtime, load)| (runtime.id(), load))
        .collect();
    assert!(
        placed.iter().all(|(id, _)| placed.iter().filter(|(other, _)| other == id).count() == 2)
    );
    let (freed, _) = placed.remove(4);
    assert_eq!(balancer.least_loaded().0.id(), freed);
}
