//! `tollbar schema`.

use std::process::ExitCode;

use super::output;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Save the output, and name it on the first line of a rule file:
  tollbar schema > rules.schema.json
  # yaml-language-server: $schema=rules.schema.json")]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    output::print_json(&crate::rules::schema())?;
    Ok(ExitCode::SUCCESS)
}
