//! A length of time in a file of cases.

use std::fmt;

use serde::Deserialize;

use crate::algorithm::Micros;
use crate::rules::durations::{self, in_words, rounded_up};
use crate::runtime::clock::micros;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub(super) struct Span(pub Micros);

impl Span {
    /// As a person would write `actual`: as it is shown, or as Retry-After rounds it.
    pub(crate) fn describes(self, actual: Micros) -> bool {
        let shown = Self::try_from(in_words(actual)).map_or(actual, |shown| shown.0);
        [actual, shown, rounded_up(actual)].contains(&self.0)
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        durations::parse(&text).map(micros).map(Self)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&in_words(self.0))
    }
}
