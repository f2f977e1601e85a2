//! Callers that are set up wrongly, and the warning that each gets.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::{RULES, column, final_lines};
use crate::support::certificates::{Authority, Mounted};
use crate::support::{Backend, EnvoyConfig, Tollbar, TollbarBuilder, eventually, http, run};

fn plain() -> TollbarBuilder {
    Tollbar::builder().rules(RULES)
}

fn with_tls(own: &Mounted) -> TollbarBuilder {
    plain().flag("--tls-cert", own.certificate()).flag("--tls-key", own.key())
}

/// Asserts that an Envoy with this change to its cluster gets one kind of warning, with `advice`.
#[track_caller]
fn assert_warns(server: &TollbarBuilder, advice: &str, change: impl FnOnce(&mut Value)) {
    let (backend, tollbar) = (Backend::start(), server.start());
    let mut config = EnvoyConfig::deployed(backend.address(), &[tollbar.grpc_address()]);
    let cluster = config.cluster("tollbar");
    cluster.as_object_mut().unwrap().remove("health_checks");
    change(cluster);
    let envoy = config.start();
    assert_eq!(envoy.get("/", &[("x-api-key", "a"), ("x-forwarded-for", "192.0.2.1")]).status, 200);
    assert_eq!(tollbar.wait_for_log("a caller")["caller"], "127.0.0.1");
    for line in final_lines(&tollbar, "a caller") {
        assert!(line["message"].as_str().unwrap().contains(advice), "{line}");
    }
}

fn without_http2(cluster: &mut Value) {
    cluster.as_object_mut().unwrap().remove("typed_extension_protocol_options").unwrap();
}

fn tls(mut context: Value) -> impl FnOnce(&mut Value) {
    let newest = json!({ "tls_maximum_protocol_version": "TLSv1_3" });
    context.as_object_mut().unwrap().entry("tls_params").or_insert(newest);
    let kind = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
    move |cluster| {
        let config = json!({ "@type": kind, "common_tls_context": context });
        cluster["transport_socket"] = json!({ "name": "tls", "typed_config": config });
    }
}

fn showing(own: &Mounted) -> Value {
    json!({ "tls_certificates": [{
        "certificate_chain": { "filename": own.certificate() },
        "private_key": { "filename": own.key() },
    }] })
}

#[test]
#[ignore = "needs envoy"]
fn an_envoy_that_speaks_another_protocol_is_told_which_setting_to_change() {
    let own = Authority::named("ours").issue("tollbar");
    assert_warns(
        &plain(),
        "HTTP/1.1 to the gRPC port; set `http2_protocol_options`",
        without_http2,
    );
    assert_warns(&plain(), "set --tls-cert", tls(json!({})));
    assert_warns(&with_tls(&own), "add a TLS `transport_socket`", |_| {});
    assert_warns(&with_tls(&own), "`http2_protocol_options`", |cluster| {
        without_http2(cluster);
        tls(json!({}))(cluster);
    });
    assert_warns(
        &with_tls(&own),
        "`alpn_protocols`",
        tls(json!({ "alpn_protocols": ["http/1.1"] })),
    );
    let old = json!({
        "tls_minimum_protocol_version": "TLSv1_1", "tls_maximum_protocol_version": "TLSv1_1",
        "cipher_suites": ["ECDHE-ECDSA-AES128-SHA"],
    });
    assert_warns(&with_tls(&own), "`tls_params`", tls(json!({ "tls_params": old })));
    let other_curve =
        json!({ "tls_maximum_protocol_version": "TLSv1_2", "ecdh_curves": ["X25519"] });
    assert_warns(&with_tls(&own), "`tls_params`", tls(json!({ "tls_params": other_curve })));
}

#[test]
#[ignore = "needs envoy"]
fn an_envoy_with_the_wrong_certificates_is_told_which_setting_to_change() {
    let (ours, stranger) = (Authority::named("ours"), Authority::named("theirs").issue("envoy"));
    let (own, misnamed) = (ours.issue("tollbar"), ours.issue("another"));
    let mutual = with_tls(&own).flag("--tls-client-ca", own.ca()).flag("--tls-client-san", "envoy");
    assert_warns(&mutual, "`tls_certificates`", tls(json!({})));
    assert_warns(&mutual, "its authority is in --tls-client-ca", tls(showing(&stranger)));
    assert_warns(&mutual, "--tls-client-san", tls(showing(&misnamed)));
    let trusting = json!({ "validation_context": { "trusted_ca": { "filename": stranger.ca() } } });
    assert_warns(&with_tls(&own), "`validation_context`", tls(trusting));
}

#[test]
#[ignore = "needs grpcurl"]
fn a_caller_of_the_v2_service_is_told_to_use_v3() {
    let tollbar = plain().start();
    let proto = "syntax = 'proto3'; package envoy.service.ratelimit.v2; message Empty {}
        service RateLimitService { rpc ShouldRateLimit(Empty) returns (Empty); }";
    std::fs::write(tollbar.folder().join("v2.proto"), proto).unwrap();
    let answer = run(Command::new("grpcurl").current_dir(tollbar.folder()).args([
        "-plaintext",
        "-proto=v2.proto",
        &tollbar.grpc_address().to_string(),
        "envoy.service.ratelimit.v2.RateLimitService/ShouldRateLimit",
    ]));
    assert!(answer.stderr.contains("Unimplemented"), "{answer:?}");
    assert_eq!(tollbar.wait_for_log("`transport_api_version: V3`")["level"], "WARN");
}

#[test]
fn a_flood_of_one_mistake_is_summed_up() {
    let tollbar = plain().start();
    for _ in 0..50 {
        assert!(http::try_get(&format!("http://{}/", tollbar.grpc_address())).is_none());
    }
    let failed = || tollbar.metric("tollbar_errors_total", &[("kind", "connection")]);
    eventually("all have failed", || failed() == 50.0);
    let lines = final_lines(&tollbar, "HTTP/1.1");
    assert_eq!(lines.iter().filter_map(|line| line["count"].as_u64()).sum::<u64>(), 50);
    assert!(lines.len() < 10, "{}", column(&lines, "count"));
}

#[test]
fn a_tcp_probe_gets_no_warning() {
    let own = Authority::named("ours").issue("tollbar");
    for tollbar in [plain().start(), with_tls(&own).start()] {
        let probe = TcpStream::connect(tollbar.grpc_address()).unwrap();
        probe.shutdown(std::net::Shutdown::Write).unwrap();
        std::io::copy(&mut &probe, &mut std::io::sink()).unwrap();
        assert_eq!(final_lines(&tollbar, "a caller"), [] as [Value; 0]);
    }
}
