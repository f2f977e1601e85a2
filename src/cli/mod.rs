//! The command line: a file for each subcommand that has flags of its own.

mod admin_client;
mod ask;
mod bench;
mod change;
mod check;
mod clients;
mod compat;
mod explain;
mod input;
mod lift;
mod output;
mod schema;
mod simulate;
mod test;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::settings::{self, Settings};

/// A rate-limit decision service for Envoy
#[derive(Debug, Parser)]
#[command(name = "tollbar", version)]
enum Command {
    /// Answer Envoy's rate limit calls
    Serve(Box<Settings>),
    /// Validate rule files, and show every error
    Check(check::Args),
    /// Make one call to a running server
    Ask(ask::Args),
    /// Show which rule a descriptor matches, without charging it
    Explain(explain::Args),
    /// Stop refusing a descriptor for a while
    Lift(lift::Args),
    /// Give one client a limit of its own
    Set(change::SetArgs),
    /// Give one client extra calls until its window ends
    Grant(change::GrantArgs),
    /// Refuse all of one client's requests
    Block(change::BlockArgs),
    /// Show how much of each limit clients have used
    Usage(usage::Args),
    /// List, remove, export or import clients' settings
    #[command(subcommand)]
    Clients(clients::Command),
    /// Replay traffic through the rules on a virtual clock
    Simulate(simulate::Args),
    /// Run test cases against the rules on a virtual clock
    Test(test::Args),
    /// Measure any Envoy rate limit service
    Bench(bench::Args),
    /// Print the JSON Schema of rule files or test cases, for editors
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn command() -> clap::Command {
    Command::command().mut_subcommand("serve", settings::with_variables)
}

/// What clap exits with.
const BAD_USAGE: u8 = 2;

fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Command, clap::Error> {
    Command::from_arg_matches(&command().try_get_matches_from(arguments)?)
}

pub fn run() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        output::complain(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn dispatch() -> anyhow::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let Some(code) = compat::dispatch(&arguments)? {
        return Ok(code);
    }
    match parse(arguments) {
        Ok(Command::Serve(settings)) => serve(&settings),
        Ok(Command::Check(args)) => check::run(args),
        Ok(Command::Ask(args)) => ask::run(args),
        Ok(Command::Explain(args)) => explain::run(args),
        Ok(Command::Lift(args)) => lift::run(args),
        Ok(Command::Set(args)) => change::set(args),
        Ok(Command::Grant(args)) => change::grant(args),
        Ok(Command::Block(args)) => change::block(args),
        Ok(Command::Usage(args)) => usage::run(args),
        Ok(Command::Clients(command)) => clients::run(command),
        Ok(Command::Simulate(args)) => simulate::run(args),
        Ok(Command::Test(args)) => test::run(args),
        Ok(Command::Bench(args)) => bench::run(args),
        Ok(Command::Schema(args)) => schema::run(args),
        Ok(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "tollbar", &mut script);
            output::print(String::from_utf8(script)?)?;
            Ok(ExitCode::SUCCESS)
        }
        Err(error)
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            output::complain(one_line(&error));
            Ok(BAD_USAGE.into())
        }
    }
}

fn serve(settings: &Settings) -> anyhow::Result<ExitCode> {
    crate::app::run(settings).map(|()| ExitCode::SUCCESS)
}

/// clap's cause and tips, without its usage text: a container's log shows one line best.
fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text.lines().map(str::trim).take_while(|line| {
        !line.starts_with("Usage:") && !line.starts_with("For more information")
    });
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ").replace(" tip:", "; tip:")
}
