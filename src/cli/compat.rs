//! The binary under the name `ratelimit`, where it stands in for envoyproxy/ratelimit.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitCode};

use anyhow::{Context, anyhow, bail, ensure};

use super::{BAD_USAGE, Command, command, one_line, output, parse};
use crate::compat::variables::{self, PROGRAM};
use crate::rules::Diagnostics;

const HELP_AND_VERSION: [&str; 5] = ["help", "--help", "-h", "--version", "-V"];

/// `None` leaves the arguments to the ordinary command line.
///
/// This name is the image's entry point, so it is also given every command of `docker run`.
pub(crate) fn dispatch(arguments: &[OsString]) -> anyhow::Result<Option<ExitCode>> {
    let is_named = |path: &OsString, name: &str| Path::new(path).ends_with(name);
    match arguments {
        [] => Ok(None),
        [path, ..] if !is_named(path, PROGRAM) => Ok(None),
        [_, path, rest @ ..] if is_named(path, command().get_name()) => {
            let error = process::Command::new(path).args(rest).exec();
            Err(error).with_context(|| format!("cannot run {}", path.display()))
        }
        [_, first, ..] if is_command(first) => {
            ensure!(
                !matches!(parse(arguments.to_vec()), Ok(Command::Serve(settings)) if settings.falls_back_to_demo_rules()),
                "`{PROGRAM} serve` needs --rules or --xds-server, or --demo for the demo rules; \
                 envoyproxy/ratelimit's variables are read only without `serve`"
            );
            Ok(None)
        }
        [_, ignored @ ..] => serve_from_variables(!ignored.is_empty()).map(Some),
    }
}

fn is_command(word: &OsString) -> bool {
    HELP_AND_VERSION.iter().any(|known| word == known) || command().find_subcommand(word).is_some()
}

/// Serves with the flags that envoyproxy/ratelimit's variables stand for.
fn serve_from_variables(has_arguments: bool) -> anyhow::Result<ExitCode> {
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
    if has_arguments {
        // They are not quoted, because one may be a password.
        settings.notices.push(format!(
            "the arguments are ignored, as `{PROGRAM}` reads only variables; flags must follow `serve`"
        ));
    }
    super::serve(&settings).map_err(|error| {
        // Diagnostics quote rule files, where two dashes are no flag.
        if error.is::<Diagnostics>() {
            error
        } else {
            anyhow!(translation.in_own_words(&format!("{error:#}")))
        }
    })
}
