//! The command line: one file for each subcommand.

mod bench;
mod check;
mod schema;
mod simulate;

use std::process::ExitCode;

use clap::Parser;

/// A rate-limit decision service for Envoy
#[derive(Debug, Parser)]
#[command(name = "tollbar", version)]
enum Command {
    /// Validate rule files, and show every error
    Check(check::Args),
    /// Replay traffic through the rules on a virtual clock
    Simulate(simulate::Args),
    /// Measure any Envoy rate limit service
    Bench(bench::Args),
    /// Print the JSON Schema of rule files, for editors
    Schema(schema::Args),
}

pub fn run() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Check(args) => check::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Schema(args) => schema::run(args),
    }
}
