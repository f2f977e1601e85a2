//! Spans, sent to a collector over OTLP.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanBuilder, SpanKind, TracerProvider};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    Sampler, SdkTracer, SdkTracerProvider, Span, SpanData, SpanExporter,
};
use tokio::runtime::Handle;

use crate::net::tls::{self, Identity};

/// Where a collector takes spans over HTTP.
pub(crate) const TRACES_PATH: &str = "/v1/traces";
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    #[value(alias = "http/protobuf")]
    Http,
    Grpc,
}

#[derive(Debug)]
pub struct Config {
    pub collector: Uri,
    pub protocol: Protocol,
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    /// Of the calls that come with no decision from Envoy.
    pub ratio: f64,
    pub service: String,
    pub namespace: Option<String>,
    pub instance: Option<String>,
}

#[derive(Clone)]
pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    propagator: TraceContextPropagator,
}

impl Tracer {
    /// The collector need not be up. Its connections run on the current runtime.
    pub fn start(config: Config) -> anyhow::Result<Self> {
        let exporter = Exporter {
            otlp: otlp(&config).context("cannot set up traces")?,
            runtime: Handle::current(),
            is_failing: false.into(),
        };
        let instance = config.instance.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
        let resource = Resource::builder()
            .with_service_name(config.service)
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attribute(KeyValue::new("service.instance.id", instance))
            .with_attributes(config.namespace.map(|name| KeyValue::new("service.namespace", name)));
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(config.ratio))))
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        let tracer = provider.tracer(env!("CARGO_PKG_NAME"));
        Ok(Self { provider, tracer, propagator: TraceContextPropagator::new() })
    }

    /// A child of the span that `traceparent` names, if any. It ends when dropped.
    pub(crate) fn server_span(&self, name: &'static str, headers: &HeaderMap) -> Span {
        let parent = self.propagator.extract(&HeaderExtractor(headers));
        SpanBuilder::from_name(name)
            .with_kind(SpanKind::Server)
            .start_with_context(&self.tracer, &parent)
    }

    /// Sends the spans that are still queued.
    pub(crate) async fn close(self) {
        // This runtime must keep driving the connections meanwhile.
        let flush = move || self.provider.shutdown_with_timeout(FLUSH_TIMEOUT);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}

/// The library reads `OTEL_EXPORTER_OTLP_HEADERS` by itself.
fn otlp(config: &Config) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let tls = tls::client_config(config.ca.as_deref(), config.identity.as_ref())?;
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let builder = opentelemetry_otlp::SpanExporter::builder();
    Ok(match config.protocol {
        Protocol::Http => builder
            .with_http()
            .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
            .with_endpoint(config.collector.to_string())
            .with_http_client(HyperClient::new(
                connector.enable_http1().build(),
                EXPORT_TIMEOUT,
                None,
            ))
            .build()?,
        Protocol::Grpc => {
            let channel = tonic::transport::Endpoint::from(config.collector.clone())
                .connect_timeout(EXPORT_TIMEOUT)
                .timeout(EXPORT_TIMEOUT)
                .connect_with_connector_lazy(connector.enable_http2().build());
            let builder = builder.with_tonic().with_protocol(opentelemetry_otlp::Protocol::Grpc);
            builder.with_channel(channel).build()?
        }
    })
}

/// Lends a runtime to the SDK's export thread, which has none, and logs when failures begin.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Handle,
    is_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.runtime.block_on(self.otlp.export(batch));
        let was_failing = self.is_failing.swap(result.is_err(), Relaxed);
        if let (Err(error), false) = (&result, was_failing) {
            tracing::warn!(%error, "cannot send spans");
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
