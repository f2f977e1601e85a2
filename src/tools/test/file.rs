//! A file of cases as it is written.

use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::expect::Expect;
use super::problem::Problem;
use super::span::Span;
use crate::algorithm::Micros;
use crate::descriptor::pairs::Pairs;
use crate::tools::offline::MAX_TIME;

pub(crate) const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub domain: Option<Spanned<String>>,
    pub tests: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    pub domain: Option<Spanned<String>>,
    pub start: Option<Instant>,
    pub steps: Vec<Spanned<Step>>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub wait: Option<Span>,
    pub send: Option<Sent>,
    pub times: Option<u64>,
    pub every: Option<Span>,
    pub timeout: Option<Span>,
    pub cost: Option<u64>,
    pub look: Option<bool>,
    pub refund: Option<bool>,
    pub acquire: Option<String>,
    pub release: Option<String>,
    pub expect: Option<Expect>,
}

/// One descriptor, or a list of them.
#[derive(PartialEq)]
pub(super) struct Sent(pub Vec<SentDescriptor>);

/// Where it sets none of the last three, the step's apply.
#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct SentDescriptor {
    pub descriptor: Pairs,
    pub cost: Option<u64>,
    pub look: Option<bool>,
    pub refund: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Instant(pub Micros);

pub(super) fn parse(text: &str) -> Result<Vec<Document>, Problem> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        coerce_quoted_scalars: true,
        // One step may well be reused a hundred times. Other budgets still stop an alias bomb.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let mut message = error.render_with_formatter(&UserMessageFormatter);
        message.truncate(message.rfind(" at line ").unwrap_or(message.len()));
        if message.starts_with("unknown field") && message.contains('=') {
            message = "a comma ends a value between { and }: put the descriptor in quotes".into();
        }
        if message.contains("too large or too complex") {
            message = "this file is too large once its aliases are expanded".into();
        }
        Problem::new(error.location().unwrap_or(serde_saphyr::Location::UNKNOWN), message)
    })
}

impl TryFrom<String> for Instant {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = text.parse::<jiff::Timestamp>().ok();
        let time = time.and_then(|time| Micros::try_from(time.as_microsecond()).ok());
        (time.filter(|&time| time < MAX_TIME).map(Self))
            .ok_or("expected a time from 1970 to 2199, such as 2026-03-31T23:59:00Z")
    }
}

impl<'de> Deserialize<'de> for Sent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SentVisitor)
    }
}

/// An untagged enum would hide what is wrong inside each form.
struct SentVisitor;

impl<'de> Visitor<'de> for SentVisitor {
    type Value = Sent;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a descriptor such as user=ann, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Sent, E> {
        let descriptor = text.parse().map_err(E::custom)?;
        Ok(Sent(vec![SentDescriptor { descriptor, cost: None, look: None, refund: None }]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Sent, A::Error> {
        Ok(Sent(vec![SentDescriptor::deserialize(MapAccessDeserializer::new(map))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Sent, A::Error> {
        let mut all = Vec::new();
        while let Some(Sent(more)) = items.next_element()? {
            all.extend(more);
        }
        Ok(Sent(all))
    }
}
