//! The most that each client used in a second, a minute and an hour.

use anyhow::Context;
use foldhash::HashMap;

use super::report::Traffic;
use super::row::Charging;
use super::{Mapping, Options, Rows, feed};
use crate::algorithm::{MAX_COUNT, Micros, SECOND, SLIDING_SLICES};
use crate::descriptor::Entry;
use crate::rules::{Rule, RuleSet};
use crate::tools::agenda::Agenda;

/// Each period's length, its unit in a rate, and its name.
pub const PERIODS: [(Micros, &str, &str); 3] =
    [(SECOND, "s", "second"), (60 * SECOND, "min", "minute"), (3600 * SECOND, "hour", "hour")];

/// One client's usage over one period, in the slices that a sliding window counts in: ten span
/// the period, and the limiter counts an eleventh because part of it may still be inside.
#[derive(Clone, Copy, Default)]
pub struct Window {
    /// The number of the newest slice since the epoch.
    newest: u64,
    /// The usage in all of the slices.
    total: u64,
    /// The most used in ten slices, which is one whole period.
    pub peak: u64,
    /// The smallest sliding window that would have refused nothing.
    pub needed: u64,
    /// A ring, indexed by each slice's number.
    slices: [u64; SLIDING_SLICES],
}

/// One for each of [`PERIODS`].
#[derive(Clone, Copy, Default)]
pub struct Usage(pub [Window; 3]);

impl Usage {
    /// Notes a call that needs `room` to pass, and then uses `cost`. `now` must never go back.
    fn record(&mut self, now: Micros, room: Option<u64>, cost: u64) {
        const SLICES: u64 = SLIDING_SLICES as u64;
        // No rule can hold a larger count, and sums of these cannot overflow.
        const MAX_SLICE: u64 = MAX_COUNT / (SLICES + 1);
        for (window, (period, ..)) in self.0.iter_mut().zip(PERIODS) {
            let slice = now / (period / (SLICES - 1));
            let index = |slice: u64| (slice % SLICES) as usize;
            if slice - window.newest >= SLICES {
                (window.slices, window.total) = Default::default();
            } else {
                for reused in window.newest + 1..=slice {
                    window.total -= std::mem::take(&mut window.slices[index(reused)]);
                }
            }
            window.newest = slice;
            if let Some(room) = room {
                window.needed = window.needed.max(window.total + room.min(MAX_SLICE));
            }
            let cost = cost.min(MAX_SLICE - window.slices[index(slice)]);
            window.slices[index(slice)] += cost;
            window.total += cost;
            window.peak = window.peak.max(window.total - window.slices[index(slice + 1)]);
        }
    }
}

pub fn rule_of<'a>(outline: &'a RuleSet, entries: &[Entry]) -> anyhow::Result<&'a Rule> {
    let rule = outline.domains().first().and_then(|domain| outline.find(domain, entries));
    rule.context("cannot make a rule of --descriptor")
}

/// The index of a rule, and of a bucket among that rule's.
type Place = (usize, usize);

struct Buckets {
    by_rule: Vec<Vec<Usage>>,
    cost_reports: Agenda<(Place, u64)>,
}

impl Buckets {
    fn report_costs_until(&mut self, now: Micros) {
        while let Some((end, ((rule, bucket), cost))) = self.cost_reports.pop_due(now) {
            self.by_rule[rule][bucket].record(end, None, cost);
        }
    }
}

/// The usage of each bucket, under the index of its rule in `outline`.
pub fn measure(
    rows: Rows<'_>,
    mapping: &Mapping,
    options: &Options,
    outline: &RuleSet,
) -> anyhow::Result<(Traffic, Vec<Vec<Usage>>)> {
    let by_rule = vec![Vec::new(); outline.rules().len()];
    let mut buckets = Buckets { by_rule, cost_reports: Agenda::default() };
    let (mut by_identity, mut by_client) = (HashMap::default(), Vec::<Place>::new());
    let shapes = mapping.shapes();
    let (traffic, _) = feed::feed(rows, mapping, options, |row, clients| {
        buckets.report_costs_until(row.time);
        for ((shape, values), &client) in row.descriptors(&shapes).zip(clients) {
            if client == by_client.len() {
                let entries: Vec<_> = shape.entries(values).collect();
                let rule = rule_of(outline, &entries)?;
                let own = &mut buckets.by_rule[rule.index];
                let bucket =
                    by_identity.entry(outline.identity(rule, &entries)).or_insert_with(|| {
                        own.push(Usage::default());
                        own.len() - 1
                    });
                by_client.push((rule.index, *bucket));
            }
            let place @ (rule, bucket) = by_client[client];
            let cost = shape.charging.first_cost(row).unwrap_or(1);
            // A look needs room for one unit.
            buckets.by_rule[rule][bucket].record(row.time, Some(cost.max(1)), cost);
            if let Some((end, cost)) = row.report(0).filter(|_| shape.charging == Charging::AtEnd) {
                buckets.cost_reports.add(end, (place, cost));
            }
        }
        Ok(())
    })?;
    buckets.report_costs_until(Micros::MAX);
    Ok((traffic, buckets.by_rule))
}
