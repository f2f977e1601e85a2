//! The gRPC listener.

use std::time::Duration;

use tollbar::tools::bench::frames;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1alpha::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1alpha::server_reflection_request::MessageRequest;

use super::RULES;
use super::raw::{Raw, body_of};
use crate::support::grpc::runtime;
use crate::support::{Answer, Client, Tollbar, request};

pub fn health(client: &Client, service: &str) -> Result<ServingStatus, Code> {
    let request = HealthCheckRequest { service: service.into() };
    let answer = runtime().block_on(HealthClient::new(client.channel()).check(request));
    answer.map(|answer| answer.get_ref().status()).map_err(|status| status.code())
}

#[test]
fn health_answers_to_all_three_names() {
    let tollbar = Tollbar::start(RULES);
    for name in ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"] {
        assert_eq!(health(&tollbar.client(), name), Ok(ServingStatus::Serving));
    }
    assert_eq!(health(&tollbar.client(), "other"), Err(Code::NotFound));
}

#[test]
fn older_clients_get_reflection_too() {
    let tollbar = Tollbar::start(RULES);
    let listed = runtime().block_on(async {
        let mut client = ServerReflectionClient::new(tollbar.client().channel());
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let request = tonic_reflection::pb::v1alpha::ServerReflectionRequest {
            host: String::new(),
            message_request,
        };
        client.server_reflection_info(tokio_stream::once(request)).await?.get_mut().message().await
    });
    assert!(
        format!("{:?}", listed.unwrap()).contains("envoy.service.ratelimit.v3.RateLimitService")
    );
}

#[test]
fn a_unix_socket_is_served_and_a_stale_one_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("unix:{}", folder.path().join("grpc.sock").display());
    let builder = Tollbar::builder().rules(RULES).flag("--grpc", &address);
    let first = builder.start();
    assert_eq!(builder.spawn().wait_for_exit().code(), Some(1), "a live socket is not taken over");
    first.kill();
    let _second = builder.start();
    assert_eq!(Client::connect(&address).admitted(4, "edge", &["user=a"]), 3);
}

#[test]
fn a_malformed_request_is_an_invalid_argument() {
    let tollbar = Tollbar::start(RULES);
    for malformed in [request("", &["user=a"]), request("edge", &[])] {
        assert_eq!(tollbar.client().try_call(malformed).unwrap_err().code(), Code::InvalidArgument);
    }
}

#[test]
fn a_held_call_respects_its_deadline_and_stops_counting_when_cancelled() {
    let tollbar = Tollbar::start(RULES);
    assert!(tollbar.client().ask("edge", &["glacial=a"]).is_ok());
    let late =
        tollbar.client().call_within(Duration::from_secs(600), request("edge", &["glacial=a"]));
    assert!(late.unwrap().is_over_limit());
    assert_eq!(tollbar.metric("tollbar_refusals_total", &[("reason", "deadline")]), 1.0);

    let mut raw = Raw::connect(tollbar.grpc_address());
    let stream = raw.call(&body_of(&["glacial=a"]), true);
    tollbar.wait_for_metric("tollbar_held_calls", &[], 1.0);
    raw.send(|out| frames::reset(out, stream, frames::INTERNAL_ERROR));
    tollbar.wait_for_metric("tollbar_held_calls", &[], 0.0);
}

#[test]
fn a_held_call_holds_up_no_other_on_its_connection_and_ends_with_it() {
    let tollbar = Tollbar::start(RULES);
    assert!(tollbar.client().ask("edge", &["glacial=a"]).is_ok());
    let mut raw = Raw::connect(tollbar.grpc_address());
    raw.call(&body_of(&["glacial=a"]), true);

    // Bodies that come late make these wait too, and there are more than one batch takes.
    let body = body_of(&["roomy=a"]);
    let streams: Vec<_> = (0..300).map(|_| raw.call(&body[..3], false)).collect();
    raw.send(|out| streams.iter().for_each(|&stream| frames::data(out, stream, &body[3..], true)));
    for _ in &streams {
        assert!(raw.read_until(|frame| (frame.kind == frames::DATA).then_some(())).is_some());
    }
    assert_eq!(tollbar.metric("tollbar_hits_total", &[("rule", "roomy")]), 300.0);
    assert_eq!(tollbar.metric("tollbar_held_calls", &[]), 1.0);

    drop(raw);
    tollbar.wait_for_metric("tollbar_held_calls", &[], 0.0);
}

#[test]
fn a_body_that_arrives_in_pieces_is_put_together() {
    let tollbar = Tollbar::start(RULES);
    let mut raw = Raw::connect(tollbar.grpc_address());
    let body = body_of(&[&format!("user={}", "x".repeat(50_000))]);
    let stream = raw.call(&body[..3], false);
    assert!(tollbar.client().ask("edge", &["roomy=a"]).is_ok());
    raw.send(|out| frames::data(out, stream, &body[3..], false));
    raw.send(|out| {
        frames::Frame { kind: frames::DATA, flags: frames::END_STREAM, stream, payload: &[] }
            .write(out)
    });
    assert_eq!(raw.answer(stream).unwrap().statuses[0].limit_remaining, 2);
}

#[test]
fn an_old_connection_gets_goaway_and_finishes_its_calls() {
    let tollbar = Tollbar::builder().rules(RULES).flag("--max-connection-age", "500ms").start();
    let mut raw = Raw::connect(tollbar.grpc_address());
    let streams = [(); 2].map(|()| raw.call(&body_of(&["paced=a"]), true));
    assert!(raw.read_until(|frame| (frame.kind == frames::GOAWAY).then_some(())).is_some());
    assert!(raw.answer(streams[1]).unwrap().is_ok());
    assert!(raw.read_until(|_| None::<()>).is_none(), "then it closes");
}

#[test]
fn rules_reload_on_a_change_and_a_bad_one_keeps_the_old() {
    let tollbar = Tollbar::start(RULES);
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 3);
    tollbar.replace_rules(&RULES.replace("rate: 3/year", "rat: 5/year"));
    tollbar.wait_for_log("rules.yaml:4");
    tollbar.wait_for_metric("tollbar_rules_stale", &[], 1.0);
    assert!(tollbar.client().ask("edge", &["user=a"]).is_over_limit());

    tollbar.replace_rules(&RULES.replace("3/year", "5/year"));
    tollbar.signal(crate::support::Signal::HUP);
    tollbar.wait_for_log("rules reloaded");
    assert_eq!(tollbar.client().admitted(4, "edge", &["user=a"]), 2);
    let reloads = ["ok", "error"]
        .map(|result| tollbar.metric("tollbar_reloads_total", &[("result", result)]));
    assert_eq!((reloads, tollbar.metric("tollbar_rules_stale", &[])), ([2.0, 1.0], 0.0));
}
