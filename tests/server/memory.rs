//! Connections that leave requests unfinished or answers unread, on every listener.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;

use tollbar::tools::bench::frames;

use super::RULES;
use super::hostile::peak_megabytes;
use super::raw::{Raw, body_of};
use crate::support::{Answer, PATIENCE, Tollbar, eventually, http};

/// From enough to show that the hogs did their work, to twice the budget: the allocator keeps spare.
const GROWTH_MB: Range<u64> = 32..256;
const ALMOST_4_MIB: usize = (4 << 20) - 100;

/// Runs `hog`, and checks that ordinary callers are served while what it returns stays open.
fn beside<Hogs>(tollbar: &Tollbar, hog: impl FnOnce() -> Hogs) {
    let (envoy, before) = (tollbar.client(), peak_megabytes(tollbar));
    assert!(envoy.ask("edge", &["roomy=a"]).is_ok());
    let _hogs = hog();
    assert_eq!(envoy.admitted(4, "edge", &[&format!("user={}", "x".repeat(60_000))]), 3);
    assert_eq!(envoy.admitted(4, "edge", &["user=a"]), 3);
    assert_eq!(http::get(&tollbar.http_url("/healthcheck")).status, 200);
    let peak = peak_megabytes(tollbar);
    println!("from {before} MB to {peak} MB");
    assert!(GROWTH_MB.contains(&(peak - before)), "from {before} MB to {peak} MB");
}

fn errors(tollbar: &Tollbar, kind: &str) -> f64 {
    tollbar.metric("tollbar_errors_total", &[("kind", kind)])
}

/// The server may close it at any point.
fn sending(address: SocketAddr, head: &str, body: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let _ = socket.write_all(head.as_bytes()).and_then(|()| socket.write_all(body));
    socket
}

fn unfinished_posts(address: SocketAddr, path: &str, length: usize) -> Vec<TcpStream> {
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         content-length: {length}\r\n\r\n"
    );
    let body = vec![b' '; length - 1];
    (0..300).map(|_| sending(address, &head, &body)).collect()
}

#[test]
fn unfinished_grpc_requests_share_one_budget() {
    let tollbar = Tollbar::start(RULES);
    let start = [&[0][..], &(ALMOST_4_MIB as u32).to_be_bytes()].concat();
    let hog = |_| {
        let mut raw = Raw::settled(tollbar.grpc_address());
        (0..23).for_each(|_| raw.upload(&start, ALMOST_4_MIB - 1));
        raw
    };
    beside(&tollbar, || (0..16).map(hog).collect::<Vec<_>>());
}

#[test]
fn small_unfinished_grpc_requests_lose_their_connections() {
    let tollbar = Tollbar::start(RULES);
    let start = [&[0][..], &50_000_u32.to_be_bytes()].concat();
    let hog = |_| {
        let mut raw = Raw::settled(tollbar.grpc_address());
        (0..500).for_each(|_| raw.upload(&start, 49_999));
        raw
    };
    beside(&tollbar, || (0..16).map(hog).collect::<Vec<_>>());
    assert!(errors(&tollbar, "memory") > 0.0);
    tollbar.wait_for_log("held too much memory");
}

#[test]
fn calls_that_send_only_headers_count() {
    let tollbar = Tollbar::start(RULES);
    let hog = |_| {
        let mut raw = Raw::settled(tollbar.grpc_address());
        (0..1_000).for_each(|_| _ = raw.call(b"", false));
        raw
    };
    beside(&tollbar, || {
        let hogs: Vec<_> = (0..60).map(hog).collect();
        eventually("most are closed", || tollbar.metric("tollbar_connections", &[]) < 20.0);
        hogs
    });
}

#[test]
fn unfinished_json_and_admin_requests_share_it_too() {
    let tollbar = Tollbar::start(RULES);
    beside(&tollbar, || {
        let mut json = unfinished_posts(tollbar.address("http"), "/json", ALMOST_4_MIB);
        let refused = json.iter_mut().rev().any(|socket| {
            let mut status = [0; 12];
            socket.set_nonblocking(true).unwrap();
            socket.read_exact(&mut status).is_ok() && status == *b"HTTP/1.1 503"
        });
        assert!(refused);
        (json, unfinished_posts(tollbar.address("admin"), "/api/explain", 1 << 20))
    });
}

#[test]
fn unread_answers_count() {
    let tollbar = Tollbar::builder().rules(RULES).arg("--echo-request").start();
    let descriptor = format!("roomy={}", "\u{1}".repeat(250));
    let body = body_of(&[descriptor.as_str(); 50]);
    let hog = |_| {
        let mut raw = Raw::settled(tollbar.grpc_address());
        raw.send(|out| frames::settings(out, &[(frames::INITIAL_WINDOW_SIZE, 0)]));
        (0..100).for_each(|_| _ = raw.call(&body, true));
        raw
    };
    beside(&tollbar, || {
        let hogs: Vec<_> = (0..24).map(hog).collect();
        eventually("a connection is closed", || errors(&tollbar, "memory") > 0.0);
        hogs
    });
}

#[test]
fn a_grpc_caller_that_takes_no_answers_is_disconnected() {
    let tollbar = Tollbar::start(RULES);
    let mut raw = Raw::settled(tollbar.grpc_address());
    raw.send(|out| frames::settings(out, &[(frames::INITIAL_WINDOW_SIZE, 0)]));
    raw.call(&body_of(&["user=a"]), true);
    assert!(raw.read_until(|frame| (frame.kind == frames::DATA).then_some(())).is_none());
}

#[test]
fn stalled_readers_of_long_pages_are_bounded_and_then_disconnected() {
    let long = "v".repeat(1_000);
    let rule = |at| format!("  - {{key: k, value: {at}{long}, rate_limit: {{rate: 1/s}}}}\n");
    let tollbar = Tollbar::start(&(RULES.to_owned() + &(0..990).map(rule).collect::<String>()));
    let page_bytes = tollbar.metrics().text.len();
    let stall = |_| {
        let socket = sending(tollbar.address("http"), "GET /metrics HTTP/1.1\r\n\r\n", b"");
        socket.peek(&mut [0]).unwrap();
        socket
    };
    beside(&tollbar, || {
        let stalled: Vec<_> = (0..(300 << 20) / page_bytes).map(stall).collect();
        tollbar.wait_for_metric("tollbar_connections", &[], 2.0);
        stalled
    });
}
