//! Which clients are refused most, and why each was refused last.

use std::sync::Arc;

use super::frequent::{Frequent, Seen};
use super::kept::{Kept, start_of};
use crate::algorithm::{Limit, Micros};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::{DescriptorId, Entry};
use crate::limiter::Override;
use crate::rules::{Rule, RuleSet};
use crate::telemetry::series::{Reason, Series};

/// Envoy takes 60 KB of headers by default, so nearly any client is kept whole.
const MAX_WHOLE_BYTES: usize = 64 << 10;

pub(crate) type MostRefused = Frequent<DescriptorId, Client>;
pub type RefusedClient = Seen<DescriptorId, Client>;

#[derive(Clone, Debug)]
pub struct Client {
    /// The first descriptor that was refused under this identity.
    pub descriptor: Kept,
    /// The subnet or pattern that all descriptors with this identity have in common, masked.
    pub shared_as: Option<Pairs>,
    /// The latest.
    pub refusal: Refusal,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub series: Arc<Series>,
    pub limit: Limit,
    pub reason: Reason,
    /// Whether no bucket decided it, as with an operator's block.
    pub is_denial: bool,
    pub cost: u64,
    /// The limit that came with the descriptor.
    pub sent_limit: Option<Override>,
    /// How long the caller would wait.
    pub timeout: Option<Micros>,
    /// How many times rules had been loaded.
    pub loads: u64,
}

impl MostRefused {
    /// `rule` is the one that gave `entries` their `id`.
    pub(in crate::limiter) fn record(
        &self,
        (id, entries): (DescriptorId, &[Entry]),
        (rules, rule): (&RuleSet, Option<&Rule>),
        refusal: Refusal,
        now: Micros,
    ) {
        let mut group = self.group_of(id).lock();
        if let Some(client) = group.count(id, now) {
            client.refusal = refusal;
            return;
        }
        group.offer(id, Kept::size(entries, MAX_WHOLE_BYTES), now, || {
            let domain = refusal.series.name.domain.as_bytes();
            let shared = rule.and_then(|rule| rules.shared_as(rule, entries));
            Client {
                descriptor: Kept::new(rules, domain, entries, MAX_WHOLE_BYTES),
                shared_as: shared.map(|shared| start_of(&rules.mask(domain, &shared).0)),
                refusal,
            }
        });
    }
}
