//! TLS on the gRPC listener.

use std::fs;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tollbar::net::tls::client_config;
use tonic::transport::Endpoint;

use super::Ratelimit;
use crate::support::certificates::{Authority, Mounted};
use crate::support::grpc::runtime;
use crate::support::{Client, Tollbar, eventually, request};

fn serving(own: &Mounted) -> Ratelimit {
    Ratelimit::with("GRPC_SERVER_USE_TLS=true")
        .env("GRPC_SERVER_TLS_CERT", own.certificate())
        .env("GRPC_SERVER_TLS_KEY", own.key())
}

/// Like Envoy Gateway's Envoy, it sends neither SNI nor ALPN.
fn connect(server: &Tollbar, trusted: &Mounted, shown: Option<&Mounted>) -> Client {
    let identity = shown.map(Mounted::identity);
    let mut config = client_config(Some(&trusted.ca()), identity.as_ref()).unwrap();
    config.enable_sni = false;
    assert!(config.alpn_protocols.is_empty());
    let (tls, address) = (TlsConnector::from(Arc::new(config)), server.grpc_address());
    let connector = tower::service_fn(move |_| {
        let tls = tls.clone();
        async move {
            let stream = TcpStream::connect(address).await?;
            tls.connect("ratelimit".try_into().unwrap(), stream).await.map(TokioIo::new)
        }
    });
    let _context = runtime().enter();
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    Client::over(endpoint.connect_with_connector_lazy(connector))
}

fn is_served(client: &Client) -> bool {
    client.try_call(request("edge", &["user=ann"])).is_ok()
}

#[test]
fn a_client_needs_no_sni_alpn_or_certificate_but_must_speak_tls() {
    let own = Authority::named("ours").issue("ratelimit");
    let mut setup = serving(&own).env("GRPC_SERVER_TLS_CA_CERT", own.ca());
    let server = setup.start();
    assert!(!is_served(&server.client()));
    assert_eq!(connect(&server, &own, None).admitted(3, "edge", &["user=ann"]), 2);
}

#[test]
fn a_client_with_no_certificate_or_the_wrong_authority_or_name_is_refused() {
    let authority = Authority::named("ours");
    let own = authority.issue("ratelimit");
    let mut setup =
        serving(&own).env("GRPC_CLIENT_TLS_CACERT", own.ca()).env("GRPC_CLIENT_TLS_SAN", "envoy");
    let server = setup.start();
    let showing = |shown: Option<Mounted>| connect(&server, &own, shown.as_ref());

    assert!(!is_served(&showing(None)));
    assert!(!is_served(&showing(Some(Authority::named("theirs").issue("envoy")))));
    assert!(!is_served(&showing(Some(authority.issue("another")))));
    assert_eq!(server.metric("tollbar_requests_total", &[]), 0.0);
    assert!(is_served(&showing(Some(authority.issue("envoy")))));
}

#[test]
fn the_authority_and_the_leaf_rotate_without_a_restart() {
    let (old, new) = (Authority::named("old"), Authority::named("new"));
    let (own, old_client, new_client) = (old.issue("ratelimit"), old.issue("a"), new.issue("a"));
    let mut setup = serving(&own).env("GRPC_CLIENT_TLS_CACERT", own.ca());
    let server = setup.start();
    let kept = connect(&server, &old_client, Some(&old_client));
    assert!(is_served(&kept));

    let renewed = new.issue("ratelimit");
    fs::copy(renewed.key(), own.key()).unwrap();
    server.wait_for_log("keeping the old certificates");
    assert!(is_served(&connect(&server, &old_client, Some(&old_client))));

    own.replace_with(&renewed);
    eventually("the new certificates are in use", || {
        is_served(&connect(&server, &new_client, Some(&new_client)))
    });
    assert!(!is_served(&connect(&server, &new_client, Some(&old_client))));
    assert!(is_served(&kept));
}

#[test]
#[ignore = "needs openssl"]
fn keys_in_pkcs1_work() {
    let own = Authority::named("ours").issue_pkcs1("ratelimit");
    let mut setup = serving(&own).env("GRPC_CLIENT_TLS_CACERT", own.ca());
    assert!(is_served(&connect(&setup.start(), &own, Some(&own))));
}

#[test]
fn settings_that_would_check_less_than_they_say_stop_the_start() {
    let own = Authority::named("ours").issue("ratelimit");
    let message = serving(&own).env("GRPC_CLIENT_TLS_SAN", "envoy").refusal();
    assert!(message.contains("GRPC_CLIENT_TLS_CACERT"), "{message}");
    let message = serving(&own).env("GRPC_SERVER_TLS_KEY", own.ca()).refusal();
    assert!(message.contains("cannot read a private key from"), "{message}");
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_that_is_itself_in_the_ca_file_is_trusted_in_both_directions() {
    let own = Mounted::self_signed(&["-addext", "subjectAltName=DNS:ratelimit"]);
    let (listed, expired) = (Mounted::self_signed(&[]), Mounted::expired("envoy"));
    let (leaf, stranger) = (Authority::named("theirs").issue("envoy"), Mounted::self_signed(&[]));
    let all = [&listed, &expired, &leaf].map(|it| fs::read(it.certificate()).unwrap()).concat();
    fs::write(listed.ca(), all).unwrap();
    let mut setup = serving(&own).env("GRPC_CLIENT_TLS_CACERT", listed.ca());
    let server = setup.start();
    let shown = [&listed, &leaf, &expired, &stranger];
    assert_eq!(
        shown.map(|shown| is_served(&connect(&server, &own, Some(shown)))),
        [true, true, false, false]
    );
    assert!(!is_served(&connect(&server, &stranger, Some(&listed))));
}

#[test]
#[ignore = "needs openssl"]
fn a_version_1_certificate_stops_the_start_with_its_cure() {
    let message = serving(&Mounted::version_1()).refusal();
    assert!(message.contains("version 1") && message.contains("subjectAltName"), "{message}");
}
