//! The flags of `serve`, and the checked settings that follow from them.

mod admin;
mod answers;
mod log;
mod rules;
mod stats;
mod store;
mod tls;
mod traces;
mod values;
mod xds;

use std::time::Duration;

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum, value_parser};

use crate::compat::variables::{unread_by_serve, variable_of};
use crate::limiter::Options;
use crate::net::Endpoint;
use crate::rules::durations;
use crate::store::Options as StoreOptions;
pub(crate) use admin::AdminSettings;
pub(crate) use answers::AnswerSettings;
pub(crate) use log::LogSettings;
pub(crate) use rules::{RuleReading, RuleSettings};
pub(crate) use stats::StatsSettings;
pub(crate) use store::StoreSettings;
pub(crate) use tls::TlsSettings;
pub(crate) use traces::TraceSettings;
pub(crate) use values::Secret;
pub use values::algorithm;
use values::{positive_duration, ratio};
pub(crate) use xds::XdsSettings;

#[derive(Debug, Args)]
pub struct Settings {
    #[command(flatten, next_help_heading = "Rules")]
    pub rules: RuleSettings,
    #[command(flatten, next_help_heading = "Rules from a control plane")]
    pub xds: XdsSettings,
    #[command(flatten, next_help_heading = "Listeners")]
    pub listeners: ListenerSettings,
    #[command(flatten, next_help_heading = "Limiting")]
    pub limits: LimitSettings,
    #[command(flatten, next_help_heading = "Answers")]
    pub answers: AnswerSettings,
    #[command(flatten, next_help_heading = "Store")]
    pub store: StoreSettings,
    #[command(flatten, next_help_heading = "TLS on the gRPC listener")]
    pub tls: TlsSettings,
    #[command(flatten, next_help_heading = "Metrics under envoyproxy/ratelimit's names")]
    pub stats: StatsSettings,
    #[command(flatten, next_help_heading = "Traces")]
    pub traces: TraceSettings,
    #[command(flatten, next_help_heading = "Process")]
    pub process: ProcessSettings,
    #[command(flatten, next_help_heading = "Log")]
    pub log: LogSettings,
    /// Warnings about how these settings came about, for when the log has started.
    #[arg(skip = unread_variables())]
    pub notices: Vec<String>,
}

fn unread_variables() -> Vec<String> {
    unread_by_serve(std::env::vars_os(), &Settings::augment_args(clap::Command::new("serve")))
}

/// Gives every flag its `TOLLBAR_*` variable, and lets a switch be set as people write booleans.
pub(crate) fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_args(|flag| {
        let variable = variable_of(flag.get_long().unwrap_or_default());
        let flag = flag.env(variable).hide_env_values(true);
        match flag.get_action() {
            ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
            _ => flag,
        }
    })
}

#[derive(Debug, Args)]
pub struct ListenerSettings {
    /// Where Envoy calls: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    pub grpc: Endpoint,
    /// Where /json, /healthcheck and /metrics are served
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub http: Endpoint,
    #[command(flatten)]
    pub admin: AdminSettings,
    /// Send GOAWAY on gRPC connections of this age, give or take a tenth
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, default_value = "1h")]
    pub max_connection_age: Duration,
    /// How long open calls may take after that GOAWAY
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, default_value = "10m")]
    pub max_connection_age_grace: Duration,
}

#[derive(Debug, Args)]
pub struct LimitSettings {
    /// Buckets kept in memory; a full table drops the least used
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), default_value_t = StoreOptions::DEFAULT.max_keys as u32)]
    pub max_keys: u32,
    /// Calls that may wait at once for a leaky bucket's slot or a place; at most half of them for one bucket
    #[arg(long, value_name = "N", default_value_t = Options::DEFAULT.max_held)]
    pub max_held: usize,
    /// Enforce 1/N of every limit: always without a store, and with one only while it does not answer [default: 1 without a store, and the count of heartbeats with one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pub replicas: Option<u32>,
    /// Count and report refusals, but refuse and delay nothing
    #[arg(long)]
    pub shadow: bool,
    /// Refuse a request only when all of its descriptors are over their limits
    #[arg(long)]
    pub quota: bool,
    /// The used fraction of a limit above which hits count as near it
    #[arg(long, value_name = "RATIO", value_parser = ratio, default_value_t = Options::DEFAULT.near_limit_ratio)]
    pub near_limit_ratio: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum HealthNeed {
    /// Rules have arrived, even an empty set
    FirstLoad,
    /// At least one domain is loaded
    Rules,
    /// The store answers
    Store,
}

#[derive(Debug, Args)]
pub struct ProcessSettings {
    /// Threads that answer calls [default: the cores available, at most 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1_024))]
    pub workers: Option<u16>,
    /// On SIGTERM, fail health checks but keep answering for this long
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, default_value = "2s")]
    pub drain: Duration,
    /// After that, how long open calls may take before the process exits
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, default_value = "10s")]
    pub shutdown_timeout: Duration,
    /// Also fail health checks without this; never use it behind a liveness probe
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub health_needs: Vec<HealthNeed>,
}

impl ProcessSettings {
    pub fn workers(&self) -> usize {
        /// Two million calls a second is more than one process is ever sent.
        const MAX_BY_DEFAULT: usize = 8;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.workers.map_or_else(|| cores().min(MAX_BY_DEFAULT), usize::from)
    }
}

impl Settings {
    /// Checks what no single flag's parser can.
    pub fn check(&self) -> anyhow::Result<()> {
        let has_store = self.store.target()?.is_some();
        ensure!(
            !(has_store && self.store.state_file.is_some()),
            "--state-file is for buckets in memory; the store keeps its own"
        );
        let is_reachable = self.listeners.grpc.is_reachable() || self.listeners.http.is_reachable();
        ensure!(
            !(is_reachable && self.falls_back_to_demo_rules()),
            "serving off loopback needs --rules or --xds-server, or --demo for the demo rules"
        );
        Ok(())
    }

    /// The demo rules match no real traffic, so a server that has them by mistake limits nothing.
    pub(crate) fn falls_back_to_demo_rules(&self) -> bool {
        self.rules.paths.is_empty() && self.xds.xds_server.is_none() && !self.rules.demo
    }

    pub(crate) fn store_options(&self) -> StoreOptions {
        StoreOptions { max_keys: self.limits.max_keys as usize, replicas: self.limits.replicas }
    }

    pub(crate) fn limiter_options(&self) -> Options {
        let limits = &self.limits;
        Options {
            max_held: limits.max_held,
            default_algorithm: self.rules.reading.default_algorithm,
            shadow: limits.shadow,
            quota: limits.quota,
            near_limit_ratio: limits.near_limit_ratio,
            on_store_failure: self.store.on_store_failure,
            log_decisions: self.log.decisions(),
        }
    }
}
