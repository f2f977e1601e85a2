//! The flags for traces.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use url::Url;

use super::values::{Secret, ratio};
use crate::net::tls::Identity;
use crate::telemetry::traces::{Config, Protocol, TRACES_PATH};

#[derive(Debug, Args)]
pub struct TraceSettings {
    /// Send a span for each call to this collector, such as http://collector:4318
    #[arg(long, value_name = "URL")]
    pub otlp: Option<Secret>,
    /// How to speak to it; OTEL_EXPORTER_OTLP_HEADERS adds headers
    #[arg(long, value_name = "PROTOCOL", default_value = "http", ignore_case = true)]
    pub otlp_protocol: Protocol,
    /// Trust these authorities for an https collector [default: the system's]
    #[arg(long, value_name = "PATH", requires = "otlp")]
    pub otlp_ca: Option<PathBuf>,
    /// Show the collector this client certificate
    #[arg(long, value_name = "PATH", requires_all = ["otlp", "otlp_key"])]
    pub otlp_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PATH", requires = "otlp_cert")]
    pub otlp_key: Option<PathBuf>,
    /// The share of calls without a traceparent to trace; the others follow Envoy's choice
    #[arg(long, value_name = "RATIO", value_parser = ratio, default_value_t = 1.0)]
    pub trace_ratio: f64,
    /// The spans' service.name
    #[arg(long, value_name = "NAME", default_value = "tollbar")]
    pub trace_service: String,
    /// Their service.namespace
    #[arg(long, value_name = "NAME")]
    pub trace_namespace: Option<String>,
    /// Their service.instance.id [default: random]
    #[arg(long, value_name = "ID")]
    pub trace_instance: Option<String>,
}

impl TraceSettings {
    pub fn config(&self) -> anyhow::Result<Option<Config>> {
        let Some(url) = &self.otlp else { return Ok(None) };
        // A login would not be sent, and the exporter's errors would show it.
        let mut url = (Url::parse(url.expose()).ok())
            .filter(|url| {
                matches!(url.scheme(), "http" | "https") && !url.authority().contains('@')
            })
            .context(
                "invalid --otlp: expected http://HOST:PORT or https://HOST:PORT, with no login",
            )?;
        if self.otlp_protocol == Protocol::Http && url.path() == "/" {
            url.set_path(TRACES_PATH);
        }
        Ok(Some(Config {
            collector: url.as_str().parse().context("invalid --otlp")?,
            protocol: self.otlp_protocol,
            ca: self.otlp_ca.clone(),
            identity: Identity::of(&self.otlp_cert, &self.otlp_key),
            ratio: self.trace_ratio,
            service: self.trace_service.clone(),
            namespace: self.trace_namespace.clone(),
            instance: self.trace_instance.clone(),
        }))
    }
}
