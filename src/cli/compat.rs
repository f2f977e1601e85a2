//! The binary under the name `ratelimit`, where it stands in for envoyproxy/ratelimit.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};

use super::serve::run;
use super::{BAD_USAGE, Command, command, one_line, output, parse};
use crate::compat::variables::{self, PROGRAM};
use crate::rules::Diagnostics;

/// `None` leaves the arguments to the ordinary command line.
pub fn dispatch(arguments: &[OsString]) -> anyhow::Result<Option<ExitCode>> {
    if !arguments.first().is_some_and(|path| Path::new(path).ends_with(PROGRAM)) {
        return Ok(None);
    }
    if arguments.len() == 1 {
        return serve_from_variables().map(Some);
    }
    ensure!(
        !matches!(parse(arguments.to_vec()), Ok(Command::Serve(settings)) if settings.uses_demo_rules()),
        "`{PROGRAM} serve` needs --rules or --xds-server; only `{PROGRAM}` alone reads upstream's variables"
    );
    Ok(None)
}

/// Serves with the flags that upstream's variables stand for.
fn serve_from_variables() -> anyhow::Result<ExitCode> {
    let commands = command();
    let serve = commands.find_subcommand("serve").context("serve is missing")?;
    let translation = variables::translate(std::env::vars_os(), serve)?;
    let flags = translation.flags.iter().map(String::as_str);
    let mut settings = match parse([PROGRAM, "serve"].into_iter().chain(flags).map(Into::into)) {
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
