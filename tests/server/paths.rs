//! A call that arrives whole takes a shortcut past tonic's generated server. Callers cannot tell.

use std::time::Duration;

use bytes::Bytes;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use h2::client::SendRequest;
use prost::Message;
use tollbar::tools::bench::frames;
use tonic::{Code, Status};

use super::RULES;
use super::raw::{Raw, body_of};
use crate::support::grpc::{request_of, runtime};
use crate::support::{Answer, Tollbar, Valkey, descriptor, request};

const METHOD: &str = "http://tollbar/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

type Outcome = Result<RateLimitResponse, (Code, String)>;

/// Sends the pieces of one body. The server has seen each before the next is sent.
fn call(tollbar: &Tollbar, pieces: &[&[u8]]) -> Outcome {
    let address = tollbar.grpc_address();
    runtime().block_on(async {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let (client, mut connection) = h2::client::handshake(socket).await.unwrap();
        let (mut client, mut pings): (SendRequest<Bytes>, _) =
            (client, connection.ping_pong().unwrap());
        let head = http::Request::post(METHOD).header("content-type", "application/grpc");
        let head = head.header("grpc-timeout", "50S").body(()).unwrap();
        let (response, mut body) = client.send_request(head, false).unwrap();
        // Queued before the connection runs, the first piece shares a write with the headers.
        body.send_data(pieces[0].to_vec().into(), pieces.len() == 1).unwrap();
        tokio::spawn(connection);
        for (at, piece) in pieces.iter().enumerate().skip(1) {
            // A ping may overtake what was queued before it, but a second one cannot.
            for _ in 0..2 {
                pings.ping(h2::Ping::opaque()).await.unwrap();
            }
            // The server may have refused the call already.
            let _ = body.send_data(piece.to_vec().into(), at + 1 == pieces.len());
        }
        let (head, mut body) = response.await.unwrap().into_parts();
        assert_eq!(head.headers["content-type"], "application/grpc");
        if let Some(status) = Status::from_header_map(&head.headers) {
            return Err((status.code(), status.message().to_owned()));
        }
        let mut message = Vec::new();
        while let Some(chunk) = body.data().await {
            message.extend(chunk.unwrap());
        }
        assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
        Ok(RateLimitResponse::decode(&message[5..]).unwrap())
    })
}

/// Times depend on when a call was made, so only whether they are there is compared.
fn without_times(mut response: RateLimitResponse) -> RateLimitResponse {
    for status in &mut response.statuses {
        status.duration_until_reset = status.duration_until_reset.map(|_| Default::default());
    }
    response.response_headers_to_add.iter_mut().for_each(|header| header.value.clear());
    response
}

#[test]
fn whole_and_in_pieces_the_answers_and_counts_are_the_same() {
    let [whole, pieces] = [(); 2].map(|()| Tollbar::start(RULES));
    let mut compressed = body_of(&["user=c"]);
    compressed[0] = 1;
    let (ok, invalid) = (Ok(true), Err(Code::InvalidArgument));
    for (body, expected) in [
        (body_of(&["user=a", "roomy=a", "other=a"]), ok),
        (body_of(&["user=a"; 3]), Ok(false)),
        (body_of(&["roomy=a"; 200]), ok),
        (body_of(&["glacial=a"]), ok),
        (body_of(&["glacial=a"]), Ok(false)),
        (frames::grpc_body(&request("elsewhere", &["user=a"])), ok),
        (frames::grpc_body(&request("", &["user=a"])), invalid),
        (body_of(&[]), invalid),
        (frames::grpc_body(&request_of("edge", vec![descriptor("a=b"); 1_025])), invalid),
        (b"\0\0\0\0\x02\xff\xff".to_vec(), invalid),
        (body_of(&["user=b"])[..9].to_vec(), invalid),
        (b"\0\xff\xff\xff\xff".to_vec(), Err(Code::ResourceExhausted)),
        (compressed, Err(Code::Internal)),
    ] {
        let outcome = call(&whole, &[&body]).map(without_times);
        assert_eq!(outcome, call(&pieces, &[&body[..3], &body[3..]]).map(without_times));
        assert_eq!(outcome.as_ref().map(Answer::is_ok).map_err(|error| error.0), expected);
    }
    let counts = |tollbar: &Tollbar| {
        let names = ["requests", "errors", "decisions", "refusals", "hits"];
        let names = names.map(|name| format!("tollbar_{name}_total{{"));
        let text = tollbar.metrics().text;
        let lines = text.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
        lines.map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(counts(&whole), counts(&pieces));
    assert_eq!(whole.metric("tollbar_errors_total", &[("kind", "invalid_request")]), 7.0);
}

#[test]
fn whole_and_in_pieces_a_call_is_held_for_its_slot() {
    let tollbar = Tollbar::start(RULES);
    let [whole, pieces] = [("paced=a", None), ("paced=b", Some(3))].map(|(descriptor, split)| {
        let body = body_of(&[descriptor]);
        let pieces = split.map_or(vec![&body[..]], |at| vec![&body[..at], &body[at..]]);
        let started = std::time::Instant::now();
        call(&tollbar, &pieces).unwrap();
        let held = call(&tollbar, &pieces).unwrap();
        assert!(held.is_ok() && started.elapsed() >= Duration::from_millis(2_990));
        without_times(held).statuses[0].current_limit.clone()
    });
    assert_eq!(whole, pieces);
}

#[test]
fn two_messages_are_refused_in_one_frame_and_in_two() {
    let tollbar = Tollbar::start(RULES);
    let body = body_of(&["user=a"]);
    let refusal = Err((Code::InvalidArgument, "the call has more than one message".into()));
    assert_eq!(call(&tollbar, &[&body.repeat(2)]), refusal);
    assert_eq!(call(&tollbar, &[&body, &body]), refusal);
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 3, "neither was charged");
}

/// Envoy sends such pairs after a pause, and has let their requests through.
fn calls_sent_with_their_resets_are_charged(tollbar: &Tollbar) {
    let body = body_of(&["roomy=a"]);
    let mut raw = Raw::connect(tollbar.grpc_address());
    (0..20).for_each(|_| raw.call_and_reset(&body));
    tollbar.wait_for_metric("tollbar_requests_total", &[], 20.0);
    assert_eq!(tollbar.metric("tollbar_hits_total", &[("rule", "roomy")]), 20.0);
}

const FIXED_RULES: &str = "
domain: edge
descriptors: [{key: roomy, rate_limit: {unit: year, requests_per_unit: 100}}]
";

#[test]
fn in_memory_a_call_sent_with_its_reset_is_charged() {
    let tollbar = Tollbar::start(FIXED_RULES);
    calls_sent_with_their_resets_are_charged(&tollbar);
    assert_eq!(tollbar.client().ask("edge", &["roomy=a"]).statuses[0].limit_remaining, 79);
}

#[test]
#[ignore = "needs valkey"]
fn with_a_store_a_call_sent_with_its_reset_is_charged() {
    let valkey = Valkey::start();
    let builder = Tollbar::builder().rules(FIXED_RULES).flag("--store", valkey.url());
    let [tollbar, other] = [(); 2].map(|()| builder.start());
    [&tollbar, &other].iter().for_each(|replica| replica.wait_for_store(true));
    calls_sent_with_their_resets_are_charged(&tollbar);
    assert_eq!(other.client().ask("edge", &["roomy=a"]).statuses[0].limit_remaining, 79);
}
