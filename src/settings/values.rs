//! Parsers for the values that flags take.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::algorithm::Algorithm;
use crate::net::Address;
use crate::rules::durations;

/// Text that must not reach a log, a panic message or `--help`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    /// The secret given directly, else the content of `file` without its final line break.
    pub fn resolve(given: Option<&Self>, file: Option<&Path>) -> anyhow::Result<Option<String>> {
        let Some(file) = file else {
            return Ok(given.map(|secret| secret.0.clone()).filter(|secret| !secret.is_empty()));
        };
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()))?;
        let secret = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        ensure!(!secret.is_empty(), "{} is empty", file.display());
        Ok(Some(secret.to_owned()))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(secret)")
    }
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(durations::parse(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected more than 0".into())
}

pub(super) fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or("expected a number from 0 to 1")
}

pub(crate) fn host_and_port(text: &str) -> anyhow::Result<String> {
    Ok(Address::tcp(text, None).ok().context("expected HOST:PORT")?.to_string())
}

pub(super) fn header_name(text: &str) -> Result<String, http::header::InvalidHeaderName> {
    http::HeaderName::try_from(text).map(|_| text.to_owned())
}

pub fn algorithm() -> impl TypedValueParser<Value = Algorithm> {
    one_of(Algorithm::ALL, Algorithm::name)
}

/// Reads a closed set by its names, which keeps clap out of the pure modules.
pub(crate) fn one_of<Choice: Copy + Send + Sync + 'static, const COUNT: usize>(
    choices: [Choice; COUNT],
    name: fn(Choice) -> &'static str,
) -> impl TypedValueParser<Value = Choice> {
    AnySpelling(PossibleValuesParser::new(choices.map(name))).try_map(move |given| {
        choices
            .into_iter()
            .find(|&choice| is_spelling_of(name(choice), &given))
            .ok_or("unknown name")
    })
}

/// In any letter case, and with `-` or a space for `_`.
fn is_spelling_of(name: &str, given: &str) -> bool {
    name.replace('-', "_").eq_ignore_ascii_case(&given.trim().replace(['-', ' '], "_"))
}

/// Takes any spelling of a name, whether or not the flag has `ignore_case`.
#[derive(Clone)]
struct AnySpelling(PossibleValuesParser);

impl TypedValueParser for AnySpelling {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        given: &OsStr,
    ) -> Result<String, clap::Error> {
        let mut names = self.possible_values().into_iter().flatten();
        match names.find(|name| is_spelling_of(name.get_name(), &given.to_string_lossy())) {
            Some(name) => Ok(name.get_name().to_owned()),
            None => self.0.parse_ref(command, flag, given),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
