//! `tollbar test`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use super::{input, output};
use crate::settings::RuleReading;
use crate::tools::offline::Offline;
use crate::tools::test::{MAX_BYTES, Suite};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exits with 0 if every test passes, and 1 if not. `tollbar schema test` describes the format:

  domain: shop
  tests:
    - name: two an hour
      steps:
        - { send: remote_address=192.0.2.1, times: 3, expect: { ok: 2, refused_by: per-address } }
        - { wait: 30m }
        - { send: remote_address=192.0.2.1, expect: { ok: 1 } }")]
pub(super) struct Args {
    /// Files of test cases; - is standard input
    #[arg(required = true, value_name = "CASES")]
    cases: Vec<PathBuf>,
    /// A rule file or folder; may be repeated
    #[arg(long, required = true, value_name = "PATH")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    reading: RuleReading,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let piped = args.cases.iter().chain(&args.rules).filter(|path| *path == "-");
    ensure!(piped.count() <= 1, "standard input can be read only once");
    let mut limiter = Offline::new(args.reading.load(&args.rules)?)?;
    let files: Vec<_> =
        args.cases.iter().map(|path| input::read(path, MAX_BYTES)).collect::<Result<_, _>>()?;
    let suites = files.iter().map(|(name, text)| Suite::parse(name, text, limiter.rules()));
    let mut verdicts = Vec::new();
    for suite in suites.collect::<Result<Vec<_>, _>>()? {
        suite.run(&mut limiter, &mut verdicts)?;
    }
    for verdict in &verdicts {
        match &verdict.failure {
            None => output::print_line(format_args!("ok    {}", verdict.name))?,
            Some(failure) => {
                output::print_line(format_args!("FAIL  {}\n{failure}\n", verdict.name))?
            }
        }
    }
    let failed = verdicts.iter().filter(|verdict| verdict.failure.is_some()).count();
    output::print_line(format_args!("{} passed, {failed} failed", verdicts.len() - failed))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
