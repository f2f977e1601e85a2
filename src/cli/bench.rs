//! `tollbar bench`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;

use super::output;
use crate::rules::durations;
use crate::tools::bench::{self, KeyOrder, Length, Plan, Tls};

const EXAMPLES: &str = "\
Examples:
  tollbar bench                                  top speed against a local `tollbar serve`
  tollbar bench --rate 50000 --duration 10s      latency under a steady load
  tollbar bench --keys 1 --calls 5000            how many calls one client gets through
  tollbar bench --sequential --keys 1000000 --calls 1000000 --pid 4242
                                                 memory after exactly a million keys
  tollbar bench rls.test:8081 --domain edge --key remote_address --tls-ca ca.pem

The calls are real, and are charged to the buckets that they name.";

/// Boxed, to keep the enum of subcommands small.
pub(super) type Args = Box<Flags>;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// The service's gRPC listener: host:port or unix:PATH
    #[arg(value_name = "ADDR", default_value_t = Plan::default().address)]
    address: String,
    /// Trust the authorities in this PEM file, and connect with TLS
    #[arg(long, value_name = "PATH")]
    tls_ca: Option<PathBuf>,
    /// The name on the server's certificate [default: the host in ADDR]
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    tls_name: Option<String>,
    /// Also report this process's CPU per decision and resident memory (repeatable; Linux)
    #[arg(long = "pid", value_name = "PID")]
    pids: Vec<u32>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// The domain of every call
    #[arg(long, default_value_t = Plan::default().domain, help_heading = "Calls")]
    domain: String,
    /// The key of every descriptor
    #[arg(long, default_value_t = Plan::default().key, help_heading = "Calls")]
    key: String,
    /// Distinct values, and so buckets, in all
    #[arg(long, value_name = "N", default_value_t = Plan::default().keys, help_heading = "Calls")]
    keys: u64,
    /// Take the values in turn, not at random
    #[arg(long, help_heading = "Calls")]
    sequential: bool,
    /// The seed of the random order
    #[arg(
        long,
        value_name = "N",
        default_value_t,
        conflicts_with = "sequential",
        help_heading = "Calls"
    )]
    seed: u64,
    /// Descriptors in each call, each with another value
    #[arg(long, value_name = "N", default_value_t = Plan::default().descriptors, help_heading = "Calls")]
    descriptors: usize,
    /// Add a descriptor with only this many values for each N, as for a tenant or a global limit
    #[arg(long, value_name = "N,...", value_delimiter = ',', help_heading = "Calls")]
    shared: Vec<u64>,
    /// Make every other call acquire a place, and the next one release it
    #[arg(long, help_heading = "Calls")]
    leases: bool,
    /// Pad each value to this length
    #[arg(long, value_name = "N", help_heading = "Calls")]
    value_bytes: Option<usize>,
    /// Sent in the timeout headers (0s sends none). Later answers are counted, not cancelled
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, default_value = written(Plan::default().timeout), help_heading = "Calls")]
    timeout: Duration,

    /// Connections to keep open
    #[arg(long, value_name = "N", default_value_t = Plan::default().connections, help_heading = "Load")]
    connections: usize,
    /// The most calls open on each connection
    #[arg(long, value_name = "N", default_value_t = Plan::default().in_flight, help_heading = "Load")]
    in_flight: usize,
    /// Send this many calls a second, and time each from when it was due [default: top speed]
    #[arg(long, value_name = "R", help_heading = "Load")]
    rate: Option<f64>,
    /// How long to measure
    #[arg(long, value_parser = durations::parse, default_value = "5s", help_heading = "Load")]
    duration: Duration,
    /// Measure exactly this many calls instead
    #[arg(long, value_name = "N", conflicts_with = "duration", help_heading = "Load")]
    calls: Option<u64>,
    /// Send for this long before measuring [default: 1s, or none with --calls]
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, help_heading = "Load")]
    warmup: Option<Duration>,
    /// Stop after this long without an answer, and count the remaining calls as errors
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, default_value = written(Plan::default().max_silence), help_heading = "Load")]
    patience: Duration,
}

fn written(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let args = *args;
    let (length, usual_warmup) = match args.calls {
        Some(calls) => (Length::Calls(calls), Duration::ZERO),
        None => (Length::Time(args.duration), Duration::from_secs(1)),
    };
    let report = bench::run(&Plan {
        address: args.address,
        tls: args.tls_ca.map(|ca| Tls { ca, name: args.tls_name }),
        domain: args.domain,
        key: args.key,
        keys: args.keys,
        order: if args.sequential {
            KeyOrder::Sequential
        } else {
            KeyOrder::Random { seed: args.seed }
        },
        descriptors: args.descriptors,
        shared: args.shared,
        leases: args.leases,
        value_bytes: args.value_bytes,
        connections: args.connections,
        in_flight: args.in_flight,
        warmup: args.warmup.unwrap_or(usual_warmup),
        length,
        rate: args.rate,
        timeout: args.timeout,
        max_silence: args.patience,
        pids: args.pids,
    })?;
    ensure!(report.decisions() + report.errors > 0, "the server stopped answering in the warm-up");
    ensure!(report.decisions() > 0, "every call failed: {}", report.error_causes());
    output::print_either(args.json, &report, &report)?;
    Ok(ExitCode::SUCCESS)
}
