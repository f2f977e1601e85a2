//! `tollbar serve`, and the same under upstream's name.

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};

use super::{BAD_USAGE, Command, command, one_line, output, parse};
use crate::rules::Diagnostics;
use crate::settings::{Settings, upstream};

pub fn run(settings: &Settings) -> anyhow::Result<ExitCode> {
    crate::app::run(settings).map(|()| ExitCode::SUCCESS)
}

/// Serves with the flags that upstream's variables stand for.
pub fn as_upstream() -> anyhow::Result<ExitCode> {
    let commands = command();
    let serve = commands.find_subcommand("serve").context("serve is missing")?;
    let translation = upstream::translate(std::env::vars_os(), serve)?;
    let flags = translation.flags.iter().map(String::as_str);
    let mut settings =
        match parse([upstream::PROGRAM, "serve"].into_iter().chain(flags).map(Into::into)) {
            Ok(Command::Serve(settings)) => settings,
            Ok(_) => bail!("the arguments are not those of serve"),
            Err(error) => {
                output::complain(translation.in_own_words(&one_line(&error)));
                return Ok(BAD_USAGE.into());
            }
        };
    settings.notices.clone_from(&translation.notices);
    run(&settings).map_err(|error| {
        // Diagnostics quote rule files, where two dashes are no flag.
        if error.is::<Diagnostics>() {
            error
        } else {
            anyhow!(translation.in_own_words(&format!("{error:#}")))
        }
    })
}
