//! Finds limits that would have refused a chosen share of the clients.

use std::str::FromStr;

use anyhow::ensure;

use super::peaks::{Measure, Measured, PERIODS, Usage, measure, rule_of};
use super::row::Charging;
use super::rule_tree::RuleTree;
use super::suggestion::{DescriptorReport, INSTANT, Peaks, Suggestion};
use super::{DescriptorSpec, Mapping, Options, Rows, Source};
use crate::algorithm::{Micros, SECOND};
use crate::descriptor::Entry;
use crate::rules::durations::exactly;
use crate::rules::{DEFAULT_LEASE, MAX_CONCURRENT, MAX_LEASE};

/// A part of the whole, written `0.1%`, `1/1000` or `0.001`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share(f64);

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.trim().strip_suffix('%').map(|part| (part, "100"));
        let (part, whole) = percent.or(text.split_once('/')).unwrap_or((text, "1"));
        let number = |text: &str| text.trim().parse().unwrap_or(f64::NAN);
        let share = Some(number(part) / number(whole)).filter(|share| (0.0..1.0).contains(share));
        share.map(Self).ok_or("write a share below the whole, such as 1%, 1/1000 or 0.001")
    }
}

impl Share {
    /// Rounded down, but not for a float's error: 29% of 100 is 29.
    fn of(self, count: usize) -> usize {
        ((self.0 * count as f64 + 1e-6) as usize).min(count - 1)
    }
}

/// `rows` must have been made with `mapping`.
pub(crate) fn suggest(
    rows: Rows<'_>,
    mapping: &Mapping,
    options: &Options,
    domain: &str,
    share: Share,
) -> anyhow::Result<Suggestion> {
    // A key that some descriptor takes from a column must match any value.
    let is_fixed = |key: &str| {
        mapping.entries().all(|(own, source)| own != key || matches!(source, Source::Constant(_)))
    };
    // Rules of the final shape tell which values share a bucket, as those of one IPv6 subnet do.
    let mut outline = RuleTree::default();
    for descriptor in &mapping.descriptors {
        outline.add(descriptor, is_fixed, vec!["{ rate: 1/s }".into()]);
    }
    let outline = outline.load("--descriptor", domain)?;
    let Measured { traffic, by_rule, longest_request } = measure(rows, mapping, options, &outline)?;
    let periods = PERIODS.iter().filter(|period| period.length <= traffic.span_us).count().max(1);
    // In flight comes first, so that those which get a limit are all at the front.
    let in_flight = mapping.holds_places.then_some(Measure::InFlight);
    let measures: Vec<_> =
        in_flight.into_iter().chain((0..PERIODS.len()).map(Measure::Rate)).collect();
    let limited = &measures[..usize::from(mapping.holds_places) + periods];

    let (mut tree, mut descriptors, mut done) = (RuleTree::default(), Vec::new(), Vec::new());
    for descriptor in &mapping.descriptors {
        let rule = rule_of(&outline, &sample_of(descriptor))?.index;
        let clients = &by_rule[rule];
        if clients.is_empty() || done.contains(&rule) {
            continue;
        }
        done.push(rule);
        let (limits, refused_clients) = choose_limits(clients, limited, share.of(clients.len()));
        ensure!(
            !mapping.holds_places || limits[0] <= MAX_CONCURRENT,
            "a client has {} requests in flight, and `concurrent` can be at most {MAX_CONCURRENT}: \
             check --duration-unit",
            limits[0]
        );
        let is_reported = mapping.charging(descriptor) == Charging::AtEnd;
        let overdraft = if is_reported { ", overdraft: true" } else { "" };
        let lines = limits.iter().zip(limited).map(|(count, measure)| match *measure {
            Measure::Rate(period) => {
                let unit = PERIODS[period].unit;
                format!("{{ rate: {count}/{unit}, algorithm: sliding_window{overdraft} }}")
            }
            Measure::InFlight => {
                format!("{{ concurrent: {count}, lease: {} }}", exactly(lease(longest_request)))
            }
        });
        tree.add(descriptor, is_fixed, lines.collect());
        let keys: Vec<_> =
            descriptor.0.iter().map(|(key, _)| key.escape_debug().to_string()).collect();
        descriptors.push(DescriptorReport {
            descriptor: keys.join(","),
            clients: clients.len(),
            refused_clients,
            peaks: (measures.iter().enumerate())
                .map(|(at, &measure)| peaks(clients, measure, limits.get(at).copied()))
                .collect(),
        });
    }
    Ok(Suggestion { traffic, descriptors, rules: tree.yaml(domain) })
}

/// Twice the longest request, since one that outlasts its lease is no longer counted.
fn lease(longest_request: Micros) -> Micros {
    (2 * longest_request).next_multiple_of(60 * SECOND).clamp(DEFAULT_LEASE, MAX_LEASE)
}

fn sample_of(descriptor: &DescriptorSpec) -> Vec<Entry> {
    let entry = |(key, source): &(String, Source)| match source {
        Source::Constant(value) => Entry::new(key, value),
        Source::Column(column) => Entry::new(key, column),
    };
    descriptor.0.iter().map(entry).collect()
}

/// The lowest limits on `measures` that together refuse at most `most` clients, and how many they
/// do refuse. Each limit stops the same number of its busiest clients.
fn choose_limits(clients: &[Usage], measures: &[Measure], most: usize) -> (Vec<u64>, usize) {
    let needs: Vec<_> =
        measures.iter().map(|&measure| sorted(clients, |usage| usage.needed(measure))).collect();
    let stopping = |busiest: usize| {
        let limits: Vec<_> = needs.iter().map(|needs| needs[clients.len() - 1 - busiest]).collect();
        let is_over = |usage: &&Usage| {
            measures.iter().zip(&limits).any(|(&measure, &limit)| usage.needed(measure) > limit)
        };
        let refused = clients.iter().filter(is_over).count();
        (limits, refused)
    };
    let choices: Vec<_> = (0..=most).collect();
    stopping(choices.partition_point(|&busiest| stopping(busiest).1 <= most) - 1)
}

fn sorted(clients: &[Usage], measure: impl Fn(&Usage) -> u64) -> Vec<u64> {
    let mut values: Vec<_> = clients.iter().map(measure).collect();
    values.sort_unstable();
    values
}

fn peaks(clients: &[Usage], measure: Measure, limit: Option<u64>) -> Peaks {
    let peaks = sorted(clients, |usage| usage.peak(measure));
    let [median, p99, max] =
        [50, 99, 100].map(|rank| peaks[(peaks.len() * rank).div_ceil(100) - 1]);
    let period = match measure {
        Measure::Rate(period) => PERIODS[period].name,
        Measure::InFlight => INSTANT,
    };
    Peaks { period, median, p99, max, limit }
}
