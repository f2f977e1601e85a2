//! `tollbar schema`.

use std::process::ExitCode;

use super::output;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Save the output, and name it on the first line of the file:
  tollbar schema > rules.schema.json
  # yaml-language-server: $schema=rules.schema.json")]
pub(super) struct Args {
    /// Which kind of file to describe
    #[arg(value_enum, default_value = "rules")]
    kind: Kind,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    /// Rule files
    Rules,
    /// The cases of `tollbar test`
    Test,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    output::print_json(&match args.kind {
        Kind::Rules => crate::rules::schema(),
        Kind::Test => crate::tools::test::schema(),
    })?;
    Ok(ExitCode::SUCCESS)
}
