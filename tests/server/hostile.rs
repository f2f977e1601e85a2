//! Input past the stated limits, and connections that misbehave.

use std::net::TcpStream;
use std::process::Command;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use tollbar::tools::bench::frames;
use tonic::Code;

use super::RULES;
use super::raw::{Raw, body_of};
use crate::support::grpc::request_of;
use crate::support::tollbar::BINARY;
use crate::support::{Answer, Signal, Tollbar, eventually, http, request};

pub fn peak_megabytes(tollbar: &Tollbar) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", tollbar.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1_024
}

#[test]
fn requests_past_the_limits_are_refused_clearly_in_little_memory() {
    let tollbar = Tollbar::start(RULES);
    let refusal = |request| {
        let status = tollbar.client().try_call(request).unwrap_err();
        (status.code(), status.message().to_owned())
    };
    let value_of = |bytes| request("edge", &[&format!("user={}", "x".repeat(bytes))]);
    assert!(tollbar.client().call(value_of((4 << 20) - 100)).is_ok());
    let before = peak_megabytes(&tollbar);

    assert_eq!(
        refusal(value_of(4 << 20)),
        (Code::ResourceExhausted, "the request is larger than 4 MiB".into())
    );
    let empty_descriptors = request_of("edge", vec![RateLimitDescriptor::default(); 1_000_000]);
    assert_eq!(
        refusal(empty_descriptors),
        (Code::InvalidArgument, "the request has more than 1024 descriptors".into())
    );
    let empty_entries =
        RateLimitDescriptor { entries: vec![Default::default(); 1_000_000], ..Default::default() };
    assert_eq!(
        refusal(request_of("edge", [empty_entries])),
        (Code::InvalidArgument, "the request has more than 32768 entries".into())
    );
    for json in [r#"{"descriptors":[MANY]}"#, r#"{"descriptors":[{"entries":[MANY]}]}"#] {
        let body = json.replace("MANY", &vec!["{}"; 1_000_000].join(","));
        let reply = http::send("POST", &tollbar.http_url("/json"), &[], &body);
        assert!(reply.status == 400 && reply.body.contains("more than"), "{}", reply.body);
    }
    let after = peak_megabytes(&tollbar);
    assert!(after < before + 40, "from {before} MB to {after}");
}

#[test]
fn a_huge_declared_length_or_a_malformed_body_fails_only_its_own_call() {
    let tollbar = Tollbar::start(RULES);
    let mut raw = Raw::connect(tollbar.grpc_address());
    for (body, is_whole) in [
        (&b"\0\xff\xff\xff\xff"[..], false),
        (b"\0\0\0\0\x02\xff\xff", true),
        (b"\0\0\0\0\x09", true),
    ] {
        let stream = raw.call(body, is_whole);
        assert!(raw.answer(stream).is_none());
    }
    let stream = raw.call(&body_of(&["user=a"]), true);
    assert!(raw.answer(stream).unwrap().is_ok(), "the connection lives on");
}

#[test]
fn unfinished_bodies_take_bounded_memory() {
    let tollbar = Tollbar::start(RULES);
    let mut raw = Raw::connect(tollbar.grpc_address());
    let declaring_4_mib = [0, 0, 0x40, 0, 0];
    (0..1_000).for_each(|_| _ = raw.call(&declaring_4_mib, false));
    eventually("those past the budget are refused", || {
        tollbar.metric("tollbar_errors_total", &[("kind", "memory")]) >= 1_000.0 - 128.0 / 4.0
    });
    assert!(peak_megabytes(&tollbar) < 200);
    assert!(tollbar.client().ask("edge", &["user=a"]).is_ok());
}

#[test]
fn a_burst_of_resets_after_a_pause_keeps_the_connection() {
    let tollbar = Tollbar::start(RULES);
    let (mut raw, body) = (Raw::connect(tollbar.grpc_address()), body_of(&["roomy=a"]));
    for _ in 0..5 {
        tollbar.signal(Signal::STOP);
        for _ in 0..1_500 {
            let stream = raw.call(&body, true);
            raw.send(|out| frames::reset(out, stream, frames::INTERNAL_ERROR));
        }
        tollbar.signal(Signal::CONT);
        let stream = raw.call(&body, true);
        assert!(raw.answer(stream).unwrap().is_ok());
    }
}

#[test]
fn idle_slow_and_deaf_connections_starve_nobody() {
    let tollbar = Tollbar::start(RULES);
    let body = body_of(&["roomy=a"; 50]);
    let _idle = [tollbar.grpc_address(), tollbar.address("http")]
        .map(|address| TcpStream::connect(address).unwrap());
    let (mut slow, mut deaf) =
        (Raw::connect(tollbar.grpc_address()), Raw::connect(tollbar.grpc_address()));
    let stalled = slow.call(&body[..9], false);
    deaf.send(|out| frames::settings(out, &[(frames::INITIAL_WINDOW_SIZE, 0)]));
    (0..1_000).for_each(|_| _ = deaf.call(&body, true));
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 3);
    assert!(slow.answer(stalled).is_none(), "a stalled body times out");
}

#[test]
fn running_out_of_file_descriptors_sheds_idle_connections_without_spinning() {
    let mut command = Command::new("sh");
    command.env_clear().args([
        "-c",
        r#"ulimit -n 48 && exec "$0" serve "$@""#,
        BINARY,
        // Each worker takes descriptors, so the default would vary with the machine.
        "--workers=2",
        "--log-format=json",
    ]);
    let tollbar = Tollbar::start_command(
        command.args(["grpc", "http", "admin"].map(|name| format!("--{name}=127.0.0.1:0"))),
    );
    let _idle: Vec<_> =
        (0..150).map(|_| TcpStream::connect(tollbar.address("http")).unwrap()).collect();
    tollbar.wait_for_log("cannot accept");
    assert!(tollbar.client().ask("demo", &["user=a"]).is_ok());
    eventually("HTTP is served again", || {
        http::try_get(&tollbar.http_url("/healthcheck")).is_some()
    });
    let attempts = tollbar.metric("tollbar_errors_total", &[("kind", "accept")]);
    assert!((1.0..2_000.0).contains(&attempts), "{attempts}");
}
