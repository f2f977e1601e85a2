//! `tollbar schema`.

use std::io::Write;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Save the output, and name it on the first line of a rule file:
  tollbar schema > rules.schema.json
  # yaml-language-server: $schema=rules.schema.json")]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    writeln!(std::io::stdout(), "{:#}", crate::rules::schema())?;
    Ok(ExitCode::SUCCESS)
}
