//! `tollbar test`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::output;
use crate::settings::RuleReading;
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
pub struct Args {
    /// Files of test cases; - is standard input
    #[arg(required = true, value_name = "CASES")]
    cases: Vec<PathBuf>,
    /// A rule file or folder; may be repeated
    #[arg(long, required = true, value_name = "PATH")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    reading: RuleReading,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let piped = args.cases.iter().chain(&args.rules).filter(|path| *path == "-");
    ensure!(piped.count() <= 1, "standard input can be read only once");
    let mut rules = args.reading.load(&args.rules)?;
    let files: Vec<_> = args.cases.iter().map(|path| read(path)).collect::<Result<_, _>>()?;
    let suites = files.iter().map(|(name, text)| Suite::parse(name, text, &rules));
    let mut verdicts = Vec::new();
    for suite in suites.collect::<Result<Vec<_>, _>>()? {
        rules = suite.run(rules, &mut verdicts)?;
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

/// What to call the file, and its text.
fn read(path: &Path) -> anyhow::Result<(String, String)> {
    let (name, input): (_, io::Result<Box<dyn Read>>) = if path == "-" {
        ("standard input".to_owned(), Ok(Box::new(io::stdin())))
    } else {
        (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
    };
    let mut bytes = Vec::new();
    (input.and_then(|input| input.take(MAX_BYTES + 1).read_to_end(&mut bytes)))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than {} MiB", MAX_BYTES >> 20);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not UTF-8 text: save it as UTF-8");
    Ok((name, text.into_owned()))
}
