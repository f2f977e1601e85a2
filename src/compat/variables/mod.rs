//! Upstream's variables as flags of `serve`, so that the same code validates both.

mod convert;
mod environment;
mod redis;
mod table;
mod unread;

use std::collections::BTreeSet;
use std::ffi::OsString;

use anyhow::Context;
use regex::{Captures, Regex};

use environment::Environment;
pub(crate) use environment::variable_of;
pub use table::{IGNORED, MAPPINGS};
use unread::Reader;

/// The name under which the binary stands in for upstream's.
pub(crate) const PROGRAM: &str = "ratelimit";

pub struct Translation {
    /// Each reads `--flag=value`, or `--switch`. They hold secrets.
    pub flags: Vec<String>,
    /// For the log, once it has started.
    pub notices: Vec<String>,
    environment: Environment,
}

/// `serve` tells which flags conflict with each other.
pub fn translate(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
    serve: &clap::Command,
) -> anyhow::Result<Translation> {
    let environment = Environment::new(variables);
    let mut flags = Vec::new();
    for mapping in MAPPINGS {
        let flag = (serve.get_arguments().find(|flag| flag.get_long() == Some(mapping.flag)))
            .with_context(|| format!("serve has no --{}", mapping.flag))?;
        let excludes = |one, other| serve.get_arg_conflicts_with(one).contains(&other);
        let is_displaced = serve.get_arguments().any(|own| {
            own.get_long().is_some_and(|name| environment.overrides(name))
                && (own == flag || excludes(own, flag) || excludes(flag, own))
        });
        if is_displaced || !(mapping.applies)(&environment)? {
            continue;
        }
        let variables = mapping.from.iter().map(|name| environment.get(name));
        match (mapping.convert)(&variables.collect::<Result<Vec<_>, _>>()?, &environment)? {
            Some(value) if flag.get_action().takes_values() => {
                flags.push(format!("--{}={value}", mapping.flag));
            }
            Some(_) => flags.push(format!("--{}", mapping.flag)),
            None => {}
        }
    }
    let mut notices = notices(&environment)?;
    notices.extend(unread::warnings(&environment, serve, Reader::Ratelimit));
    Ok(Translation { flags, notices, environment })
}

/// Warnings about the variables that `tollbar serve` does not read, although they seem meant for it.
pub fn unread_by_serve(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
    serve: &clap::Command,
) -> Vec<String> {
    unread::warnings(&Environment::new(variables), serve, Reader::Tollbar)
}

/// Every variable of upstream's that has a fixed name.
pub fn variables() -> BTreeSet<&'static str> {
    let mapped = MAPPINGS.iter().flat_map(|mapping| mapping.names());
    mapped.chain(table::SELECTORS.iter().chain(IGNORED).copied().map(environment::name)).collect()
}

fn notices(environment: &Environment) -> anyhow::Result<Vec<String>> {
    let mut notices = Vec::new();
    if !environment.overrides("store") && !table::uses_redis(environment)? {
        if !environment.get(table::BACKEND_TYPE)?.is_set {
            notices.push("REDIS_URL is not set, so this process counts alone, in memory".into());
        }
    } else if environment.get(table::REDIS_PERSECOND)?.is_true()? {
        notices.push(
            "REDIS_PERSECOND is not followed: per-second limits are counted in the main Redis, \
             which takes their load too"
                .into(),
        );
    }
    let unused: Vec<_> =
        variables().into_iter().filter(|name| environment.is_unused(name)).collect();
    if !unused.is_empty() {
        notices.push(format!("these variables have no effect here: {}", unused.join(", ")));
    }
    Ok(notices)
}

impl Translation {
    /// `message` with the variables that the user set in place of each flag.
    pub(crate) fn in_own_words(&self, message: &str) -> String {
        let flags =
            Regex::new(r"\B--([a-z][a-z-]*[a-z])(?: <[A-Z:]+>)?").expect("the pattern is valid");
        let variables = |flag: &Captures| {
            let mapping = MAPPINGS.iter().find(|mapping| mapping.flag == &flag[1]);
            let Some(mapping) = mapping.filter(|_| !self.environment.overrides(&flag[1])) else {
                return variable_of(&flag[1]);
            };
            let set: Vec<_> = mapping.names().filter(|name| self.environment.has(name)).collect();
            if set.is_empty() { mapping.names().collect() } else { set }.join(" or ")
        };
        flags.replace_all(message, variables).into()
    }
}
