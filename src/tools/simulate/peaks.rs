//! The most that each client used in a second, a minute and an hour, and had in flight at once.

use anyhow::Context;
use foldhash::HashMap;

use super::report::Traffic;
use super::row::Charging;
use super::{Mapping, Options, Rows, feed};
use crate::algorithm::{MAX_COUNT, Micros, SECOND, SLIDING_SLICES};
use crate::descriptor::Entry;
use crate::rules::{Rule, RuleSet};
use crate::tools::agenda::Agenda;

pub(super) struct Period {
    pub length: Micros,
    /// As a rate writes it.
    pub unit: &'static str,
    pub name: &'static str,
}

pub(super) const PERIODS: [Period; 3] = [
    Period { length: SECOND, unit: "s", name: "second" },
    Period { length: 60 * SECOND, unit: "min", name: "minute" },
    Period { length: 3600 * SECOND, unit: "hour", name: "hour" },
];

/// One client's usage over one period, in the slices that a sliding window counts in: ten span
/// the period, and the limiter counts an eleventh because part of it may still be inside.
#[derive(Clone, Copy, Default)]
struct Window {
    /// The number of the newest slice since the epoch.
    newest: u64,
    /// The usage in all of the slices.
    total: u64,
    /// The most used in ten slices, which is one whole period.
    peak: u64,
    /// The smallest sliding window that would have refused nothing.
    needed: u64,
    /// A ring, indexed by each slice's number.
    slices: [u64; SLIDING_SLICES],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// One for each of [`PERIODS`].
    windows: [Window; 3],
    in_flight: u32,
    peak_in_flight: u32,
}

/// What a limit can bound.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    /// The usage in the one of [`PERIODS`] that has this index.
    Rate(usize),
    InFlight,
}

impl Usage {
    pub(super) fn peak(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Rate(period) => self.windows[period].peak,
            Measure::InFlight => self.peak_in_flight.into(),
        }
    }

    /// The lowest limit that would have refused nothing.
    pub(crate) fn needed(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Rate(period) => self.windows[period].needed,
            Measure::InFlight => self.peak(measure),
        }
    }

    /// Notes a call that needs `room` to pass, and then uses `cost`. `now` must never go back.
    fn record(&mut self, now: Micros, room: Option<u64>, cost: u64) {
        const SLICES: u64 = SLIDING_SLICES as u64;
        // No rule can hold a larger count, and sums of these cannot overflow.
        const MAX_SLICE: u64 = MAX_COUNT / (SLICES + 1);
        for (window, period) in self.windows.iter_mut().zip(PERIODS) {
            let slice = now / (period.length / (SLICES - 1));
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

pub(super) struct Measured {
    pub traffic: Traffic,
    /// The usage of each bucket, under the index of its rule.
    pub by_rule: Vec<Vec<Usage>>,
    pub longest_request: Micros,
}

pub(super) fn rule_of<'a>(outline: &'a RuleSet, entries: &[Entry]) -> anyhow::Result<&'a Rule> {
    let rule = outline.domains().first().and_then(|domain| outline.find(domain, entries));
    rule.context("cannot make a rule of --descriptor")
}

/// The index of a rule, and of a bucket among that rule's.
type Position = (usize, usize);

struct Buckets {
    by_rule: Vec<Vec<Usage>>,
    cost_reports: Agenda<(Position, u64)>,
    releases: Agenda<Position>,
}

impl Buckets {
    fn acquire(&mut self, position @ (rule, bucket): Position, until: Micros) {
        let usage = &mut self.by_rule[rule][bucket];
        usage.in_flight += 1;
        usage.peak_in_flight = usage.peak_in_flight.max(usage.in_flight);
        self.releases.add(until, position);
    }

    fn end_requests_until(&mut self, now: Micros) {
        while let Some((_, (rule, bucket))) = self.releases.pop_due(now) {
            self.by_rule[rule][bucket].in_flight -= 1;
        }
        while let Some((end, ((rule, bucket), cost))) = self.cost_reports.pop_due(now) {
            self.by_rule[rule][bucket].record(end, None, cost);
        }
    }
}

/// `outline` has the rules that say which requests share a bucket.
pub(crate) fn measure(
    rows: Rows<'_>,
    mapping: &Mapping,
    options: &Options,
    outline: &RuleSet,
) -> anyhow::Result<Measured> {
    let by_rule = vec![Vec::new(); outline.rules().len()];
    let mut buckets =
        Buckets { by_rule, cost_reports: Agenda::default(), releases: Agenda::default() };
    let (mut by_identity, mut by_client) = (HashMap::default(), Vec::<Position>::new());
    let (shapes, mut longest_request) = (mapping.shapes(), 0);
    let (traffic, _) = feed::feed(rows, mapping, options, |row, clients| {
        buckets.end_requests_until(row.time);
        longest_request = row.duration.unwrap_or(0).max(longest_request);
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
            let position @ (rule, bucket) = by_client[client];
            let cost = shape.charging.first_cost(row).unwrap_or(1);
            // A look needs room for one unit.
            buckets.by_rule[rule][bucket].record(row.time, Some(cost.max(1)), cost);
            if mapping.holds_places {
                buckets.acquire(position, row.end(0));
            }
            if let Some((end, cost)) = row.report(0).filter(|_| shape.charging == Charging::AtEnd) {
                buckets.cost_reports.add(end, (position, cost));
            }
        }
        Ok(())
    })?;
    buckets.end_requests_until(Micros::MAX);
    Ok(Measured { traffic, by_rule: buckets.by_rule, longest_request })
}
