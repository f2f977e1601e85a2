//! Who the API answers.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

const ROUTES: [(&str, &str); 15] = [
    ("GET", "status"),
    ("GET", "refused"),
    ("POST", "refused"),
    ("GET", "unmatched"),
    ("GET", "lifts"),
    ("POST", "traffic"),
    ("POST", "rules"),
    ("POST", "explain"),
    ("POST", "reset"),
    ("POST", "lift"),
    ("POST", "revoke"),
    ("POST", "usage"),
    ("POST", "clients/list"),
    ("POST", "clients/set"),
    ("POST", "clients/remove"),
];

/// A valid call to each route, in an order in which all succeed.
fn call_all(server: &Server, headers: &[(&str, &str)]) -> [Reply; 15] {
    let headers = [headers, &[("content-type", "application/json")]].concat();
    ROUTES.map(|(method, route)| {
        let body = match route {
            _ if method == "GET" => String::new(),
            "traffic" | "refused" | "rules" | "clients/list" => "{}".into(),
            "usage" => json!({ "domain": "edge", "descriptors": ["user=1"] }).to_string(),
            "clients/set" => json!({ "changes": [] }).to_string(),
            "clients/remove" => json!({ "ids": [] }).to_string(),
            "lift" => lift_of("user=1", "1h").to_string(),
            _ => subject("user=1").to_string(),
        };
        http::send(method, &server.api_url(route), &headers, &body)
    })
}

#[track_caller]
fn assert_open(server: &Server, headers: &[(&str, &str)]) {
    for reply in call_all(server, headers) {
        assert_eq!(reply.status, 200, "{headers:?}: {reply:?}");
    }
}

#[track_caller]
fn assert_shut(server: &Server, headers: &[(&str, &str)], status: u16, cause: &str) {
    for reply in call_all(server, headers) {
        assert_fails(&reply, status, cause);
    }
}

#[test]
fn off_loopback_without_a_token_the_api_names_the_flag() {
    let server = Server(Server::builder().flag("--admin", "0.0.0.0:0").start());
    assert_shut(&server, &[], 403, "--admin-token");
    assert_shut(&server, &[("authorization", "Bearer anything")], 403, "--admin-token");
    assert_eq!(http::get(&server.admin_url("/")).status, 200);
}

#[test]
fn the_read_token_changes_nothing_and_sees_no_secret() {
    let builder = || Server::builder().flag("--admin-read-token", "reader");
    let server = Server(builder().flag("--admin-token", TOKEN).start());
    let client = format!("api_key={SECRET}");
    assert_eq!(server.admitted(4, &client), 3);
    server.output(&format!("lift edge {client} --for 1h --admin-token {TOKEN}"));

    let replies = call_all(&server, &[("authorization", "Bearer reader")]);
    for ((_, route), reply) in ROUTES.iter().zip(replies) {
        if ["refused", "unmatched", "reset", "lift", "revoke", "clients/set", "clients/remove"]
            .contains(route)
        {
            assert_fails(&reply, 403, "the read token");
        } else {
            assert!(!succeeded(&reply).to_string().contains(SECRET), "{route}");
        }
    }

    for unsafe_pair in [builder(), builder().flag("--admin-token", "reader")] {
        let refused = unsafe_pair.spawn();
        assert!(!refused.wait_for_exit().success());
        assert!(refused.stderr().contains("an --admin-token that differs"));
    }
}

#[test]
fn a_configured_token_is_required_on_and_off_loopback() {
    for address in ["127.0.0.1:0", "0.0.0.0:0"] {
        let builder = Server::builder().flag("--admin", address).flag("--admin-token", TOKEN);
        let server = Server(builder.start());
        assert_shut(&server, &[], 401, "required");
        assert_shut(&server, &[("authorization", &format!("Basic {TOKEN}"))], 401, "required");
        for wrong in [&TOKEN[1..], &format!("{TOKEN}x")] {
            assert_shut(&server, &[("authorization", &format!("Bearer {wrong}"))], 401, "wrong");
        }
        let right = format!("bearer {TOKEN}");
        assert_open(&server, &[("authorization", &right), ("host", "tollbar.example")]);
        assert!(!server.stderr().contains(TOKEN));
    }
}

#[test]
fn without_a_token_a_rebound_name_is_refused_and_a_tunnel_is_not() {
    let server = Server::start();
    for host in ["rebound.example:6070", "localhost.example", "127.0.0.1.example"] {
        assert_shut(&server, &[("host", host)], 403, "localhost");
    }
    for host in ["localhost:16070", "LOCALHOST", "127.0.0.1:1", "[::1]:6070", "192.0.2.1:6070"] {
        assert_open(&server, &[("host", host), ("origin", &format!("http://{host}"))]);
    }
}

#[test]
fn other_origins_are_refused() {
    let server = Server::start();
    for header in [
        ("origin", "https://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        assert_shut(&server, &[header], 403, "other websites");
    }
}

#[test]
fn a_body_that_a_form_could_send_changes_nothing() {
    let server = Server::start();
    let body = lift_of("user=1", "1h").to_string();
    let reply =
        http::send("POST", &server.api_url("lift"), &[("content-type", "text/plain")], &body);
    assert_fails(&reply, 415, "application/json");
    assert!(server.lifts().is_empty());
}

#[test]
fn every_reply_confines_the_browser() {
    let server = Server::with_token();
    for path in ["/", "/page/app.js", "/api/status"] {
        let reply = http::get(&server.admin_url(path));
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
        assert!(!policy.contains("unsafe"));
        assert_eq!(reply.header("cache-control"), Some("no-store"));
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(reply.header("access-control-allow-origin"), None);
    }
}

#[test]
fn a_large_body_is_refused_before_its_end() {
    let server = Server::start();
    let mut stream = TcpStream::connect(server.address("admin")).unwrap();
    let head = "POST /api/explain HTTP/1.1\r\nhost: localhost\r\n\
                content-type: application/json\r\ncontent-length: 999999999\r\n\r\n";
    stream.write_all(head.as_bytes()).unwrap();
    stream.write_all(&vec![b' '; (1 << 20) + 1]).unwrap();
    let mut status_line = [0; 12];
    stream.read_exact(&mut status_line).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 413");
}

#[test]
fn a_bad_body_is_told_its_fault() {
    let server = Server::start();
    for (route, body, cause) in [
        ("explain", json!({ "domain": "edge" }), "give either `domain` and `descriptor`"),
        ("explain", subject("user=1,2"), "entry 2 is not key=value"),
        ("rules", json!({ "serach": "x" }), "unknown field `serach`"),
        ("revoke", json!({ "id": "nope" }), "32 hex digits"),
        ("revoke", json!({}), "either"),
    ] {
        assert_fails(&server.try_post(route, &body), 400, cause);
    }
}
