//! Spans, as a collector receives them.

use std::convert::Infallible;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tonic::IntoRequest;

use super::Ratelimit;
use crate::support::certificates::{Authority, Mounted};
use crate::support::grpc::runtime;
use crate::support::{PATIENCE, Tollbar, free_address, request};

/// A compression flag and a length. Alone, it frames an empty message.
const GRPC_PREFIX: [u8; 5] = [0; 5];
const TRACE: u128 = 0x0123_4567_89ab_cdef_0123_4567_89ab_cdef;
const PARENT: u64 = 0x1122_3344_5566_7788;

type Export = (http::request::Parts, Bytes);

/// Serves one connection.
struct Collector {
    url: String,
    exports: mpsc::Receiver<Export>,
    _server: AbortOnDropHandle<()>,
}

impl Collector {
    fn start(is_grpc: bool, tls: Option<&Mounted>) -> Self {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let tls = tls.map(|files| {
            let mut config = files.mutual_server();
            config.alpn_protocols.push(b"http/1.1".to_vec());
            TlsAcceptor::from(Arc::new(config))
        });
        let (sender, exports) = mpsc::channel();
        let service = service_fn(move |request| Self::take(request, sender.clone(), is_grpc));
        let server = runtime().spawn(async move {
            let (stream, _) = listener.accept().await.unwrap();
            let io = TokioIo::new(match tls {
                Some(tls) => Either::Left(tls.accept(stream).await.unwrap()),
                None => Either::Right(stream),
            });
            let _ = match is_grpc {
                true => {
                    http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
                }
                false => http1::Builder::new().serve_connection(io, service).await,
            };
        });
        Self { url, exports, _server: AbortOnDropHandle::new(server) }
    }

    async fn take(
        request: http::Request<Incoming>,
        exports: mpsc::Sender<Export>,
        is_grpc: bool,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        let (head, body) = request.into_parts();
        let prefix: &[u8] = if is_grpc { &GRPC_PREFIX } else { &[] };
        let body = body.collect().await.unwrap().to_bytes();
        exports.send((head, body.slice(prefix.len()..))).unwrap();
        let status = [("grpc-status".parse().unwrap(), 0.into())].into_iter().collect();
        let body = Full::new(Bytes::from(prefix)).with_trailers(async { Some(Ok(status)) });
        Ok(http::Response::new(tonic::body::Body::new(body)))
    }
}

fn call_in_trace(server: &Tollbar, flags: &str) {
    let mut call = request("edge", &["api_key=hunter2"]).into_request();
    let parent = format!("00-{TRACE:032x}-{PARENT:016x}-{flags}");
    call.metadata_mut().insert("traceparent", parent.parse().unwrap());
    server.client().call(call);
}

fn text<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

#[test]
fn sampled_calls_join_their_trace_over_each_protocol_and_are_flushed_at_exit() {
    let files = Authority::named("ours").issue("127.0.0.1");
    let grpc_path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    for (protocol, path) in [("", "/v1/traces"), ("grpc", grpc_path)] {
        for tls in [None, Some(&files)] {
            let collector = Collector::start(protocol == "grpc", tls);
            // The long delay leaves the flush at exit as the only export.
            let mut setup = Ratelimit::with(&format!(
                "TRACING_ENABLED=true TRACING_EXPORTER_PROTOCOL={protocol} TRACING_SAMPLING_RATE=0.0
                 TRACING_SERVICE_NAMESPACE=gateways OTEL_BSP_SCHEDULE_DELAY=3600000
                 OTEL_EXPORTER_OTLP_ENDPOINT={} OTEL_EXPORTER_OTLP_HEADERS=tenant=t",
                collector.url
            ))
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", files.ca())
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", files.certificate())
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", files.key());
            let server = setup.start();
            server.client().ask("edge", &["user=ann"]);
            call_in_trace(&server, "00");
            call_in_trace(&server, "01");
            assert!(server.terminate().success());

            let (head, body) = collector.exports.recv_timeout(PATIENCE).unwrap();
            assert_eq!((head.uri.path(), head.headers["tenant"].as_bytes()), (path, &b"t"[..]));
            assert!(!String::from_utf8_lossy(&body).contains("hunter2"));
            assert!(!server.stderr().contains("spans"), "{}", server.stderr());
            let export = ExportTraceServiceRequest::decode(body).unwrap().resource_spans.remove(0);
            let resource = export.resource.unwrap().attributes;
            assert_eq!(text(&resource, "service.name"), Some("RateLimit"));
            assert_eq!(text(&resource, "service.namespace"), Some("gateways"));
            let [span] = &export.scope_spans[0].spans[..] else { panic!("expected one span") };
            assert_eq!(span.trace_id, TRACE.to_be_bytes());
            assert_eq!(span.parent_span_id, PARENT.to_be_bytes());
            assert_eq!(text(&span.attributes, "ratelimit.result"), Some("over_limit"));
            assert!(text(&span.attributes, "ratelimit.rule").unwrap().starts_with("api_key_#"));
        }
    }
}

#[test]
fn a_collector_that_is_away_is_logged_and_stops_nothing() {
    let server = Tollbar::builder()
        .rules(super::RULES)
        .args(["--otlp", &format!("http://{}", free_address()), "--drain", "0s"])
        .env("OTEL_BSP_SCHEDULE_DELAY", "10")
        .start();
    assert_eq!(server.client().admitted(3, "edge", &["user=ann"]), 2);
    server.wait_for_log("cannot send spans");
    assert!(server.terminate().success());
}
