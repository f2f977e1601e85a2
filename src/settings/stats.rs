//! The flags for metrics under envoyproxy/ratelimit's names.

use std::time::Duration;

use clap::Args;

use super::values::{host_and_port, positive_duration};
use crate::compat::stats::mapper::Mapper;
use crate::compat::stats::statsd;
use crate::net::Endpoint;

#[derive(Debug, Args)]
pub struct StatsSettings {
    /// Serve Prometheus metrics under envoyproxy/ratelimit's names here, along with our own
    #[arg(long, value_name = "ADDR")]
    pub prometheus: Option<Endpoint>,
    /// The path of those metrics
    #[arg(long, value_name = "PATH", value_parser = url_path, default_value = "/metrics")]
    pub prometheus_path: String,
    /// Name them by this statsd_exporter mapping file, or by YAML in braces [default: as envoyproxy/ratelimit does]
    #[arg(long, value_name = "PATH", value_parser = mapper, requires = "prometheus")]
    pub prometheus_mapper: Option<Mapper>,
    /// Without a mapping file, give response times in milliseconds, as older versions of envoyproxy/ratelimit do
    #[arg(long)]
    pub prometheus_milliseconds: bool,
    /// In those names, write `_` for each dot in a descriptor's key or value
    #[arg(long)]
    pub sanitize_stat_dots: bool,
    /// Push envoyproxy/ratelimit's stats to this StatsD server
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub statsd: Option<String>,
    /// How to speak to it
    #[arg(long, value_name = "PROTOCOL", default_value = "udp", ignore_case = true)]
    pub statsd_protocol: statsd::Protocol,
    /// Add this tag to every stat; repeat it or separate with commas
    #[arg(long, value_name = "NAME:VALUE", value_parser = tag, value_delimiter = ',')]
    pub statsd_tag: Vec<(String, String)>,
    /// Rename and tag stats by a mapping of the same kind
    #[arg(long, value_name = "PATH", value_parser = mapper, requires = "statsd")]
    pub statsd_mapper: Option<Mapper>,
    /// How often stats are pushed, besides at shutdown
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, default_value = "10s")]
    pub statsd_interval: Duration,
}

impl StatsSettings {
    pub(crate) fn prometheus_mapper(&self) -> Mapper {
        let timer_scale = if self.prometheus_milliseconds { 1.0 } else { 0.001 };
        self.prometheus_mapper.clone().unwrap_or_else(|| Mapper::standard(timer_scale))
    }

    pub fn statsd(&self) -> Option<statsd::Config> {
        Some(statsd::Config {
            server: self.statsd.clone()?,
            protocol: self.statsd_protocol,
            tags: self.statsd_tag.clone(),
            mapper: self.statsd_mapper.clone().unwrap_or_default(),
            sanitize_dots: self.sanitize_stat_dots,
            interval: self.statsd_interval,
        })
    }
}

fn mapper(source: &str) -> Result<Mapper, String> {
    Mapper::load(source).map_err(|error| format!("{error:#}"))
}

fn url_path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("expected a path that starts with /")
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected NAME:VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
