//! What a line about a decision says. `docs/logs.md` gives the fields.

use std::io::{Cursor, Write};

use super::event::Event;
use crate::algorithm::{Algorithm, Limit, MILLISECOND, Micros};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::{Entry, text};
use crate::rules::RuleSet;
use crate::telemetry::logs::{AT_ANY_LEVEL, Line};

const MAX_DESCRIPTOR_BYTES: usize = 1_024;

pub(super) struct DecisionLine {
    pub event: Event,
    pub domain: Option<String>,
    pub descriptor: Option<String>,
    pub rule: Option<String>,
    pub reason: Option<&'static str>,
    pub details: Details,
}

/// What differs from one call to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Details {
    pub limit: Option<Limit>,
    pub cost: Option<u64>,
    pub wait: Option<Micros>,
    pub remaining: Option<u64>,
}

impl Line for DecisionLine {
    fn write(&self, count: u64) {
        let Details { limit, cost, wait, remaining } =
            if count == 1 { self.details } else { Details::default() };
        tracing::info!(
            target: AT_ANY_LEVEL,
            event = self.event.name(),
            domain = self.domain,
            descriptor = self.descriptor,
            rule = self.rule,
            reason = self.reason,
            limit = limit.map(|limit| match limit.algorithm {
                Algorithm::Concurrent => format!("{} in flight", limit.count),
                _ => format!("{}/{}", limit.count, limit.period),
            }),
            cost,
            remaining,
            wait_ms = wait.map(|wait| wait.div_ceil(MILLISECOND)),
            count,
            "decision"
        );
    }
}

/// A descriptor as people type it, with secrets masked and a long one cut.
pub(super) fn shown(rules: &RuleSet, domain: &[u8], entries: &[Entry]) -> String {
    // With a misspelt domain, no rule says which values are secrets.
    let hidden =
        |Entry { key, value }: &Entry| Entry::new(key.clone(), text::masked_if(key, value, true));
    let pairs = match rules.domain(domain) {
        Some(_) => rules.mask(domain, entries),
        None => Pairs(entries.iter().map(hidden).collect()),
    };
    let mut buffer = Cursor::new([0; MAX_DESCRIPTOR_BYTES]);
    let ending = if write!(buffer, "{pairs}").is_ok() { "" } else { "…" };
    let mut chunks = buffer.get_ref()[..buffer.position() as usize].utf8_chunks();
    [chunks.next().map_or("", |chunk| chunk.valid()), ending].concat()
}
