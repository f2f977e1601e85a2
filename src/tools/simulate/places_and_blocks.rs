//! Follows the places that requests hold and the blocks that they start, which answers do not show.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::report::{Fate, ScenarioReport};
use super::{Row, Scenario};
use crate::algorithm::{Algorithm, Micros};
use crate::descriptor::{BucketId, LeaseId};
use crate::limiter::{BucketUsage, Request};
use crate::rules::RuleLimit;
use crate::tools::offline::Offline;

/// A sweep visits every key, so a small table is not worth one more often than this.
const MIN_IDS_PER_SWEEP: u64 = 1 << 16;

pub(super) struct PlacesAndBlocks {
    has_places: bool,
    has_blocks: bool,
    ids: u64,
    /// Each id leaves a key behind, so without sweeps memory would grow with the rows.
    sweep_at_id: u64,
    /// When each client's latest block ends, which tells a new block from one already counted.
    blocked_until: HashMap<BucketId, Micros>,
}

impl PlacesAndBlocks {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self {
            has_places: scenario.has_concurrent_limits(),
            has_blocks: scenario.limits().any(|limit| limit.escalation.is_some()),
            ids: 0,
            sweep_at_id: MIN_IDS_PER_SWEEP,
            blocked_until: HashMap::default(),
        }
    }

    /// The id of the next request, if any limit needs one.
    #[inline]
    pub(crate) fn next_id(&mut self, limiter: &Offline) -> Option<LeaseId> {
        self.has_places.then(|| {
            self.ids += 1;
            if self.ids == self.sweep_at_id {
                self.sweep_at_id += MIN_IDS_PER_SWEEP.max(limiter.sweep() as u64);
            }
            LeaseId::of(&self.ids.to_le_bytes())
        })
    }

    /// Adds to `report` what `request` has just changed.
    #[inline]
    pub(crate) fn observe(
        &mut self,
        limiter: &Offline,
        row: &Row,
        request: &Request,
        fate: Fate,
        report: &mut ScenarioReport,
    ) -> anyhow::Result<()> {
        // Only an allowed request takes a place, and only a refused one starts a block.
        match fate.delay() {
            Some(delay) if self.has_places => {
                count_places(limiter, request, row.end(delay) - row.time, report)
            }
            None if self.has_blocks => self.count_blocks(limiter, request, row.time, report),
            _ => Ok(()),
        }
    }

    fn count_blocks(
        &mut self,
        limiter: &Offline,
        request: &Request,
        now: Micros,
        report: &mut ScenarioReport,
    ) -> anyhow::Result<()> {
        let blocks = |limit: &RuleLimit| limit.escalation.is_some();
        for_each_bucket(limiter, request, blocks, |name, bucket, usage| {
            let until = now + usage.blocked_for;
            if until > now && self.blocked_until.insert(bucket(), until) != Some(until) {
                update(&mut report.blocks_started, name, |count| count + 1);
            }
        })
    }
}

fn count_places(
    limiter: &Offline,
    request: &Request,
    held_for: Micros,
    report: &mut ScenarioReport,
) -> anyhow::Result<()> {
    let mut outlasts_a_lease = false;
    let has_places = |it: &RuleLimit| it.limit.algorithm == Algorithm::Concurrent;
    for_each_bucket(limiter, request, has_places, |name, _, usage| {
        update(&mut report.peak_places, name, |peak| peak.max(usage.in_use));
        outlasts_a_lease |= held_for > usage.limit.period.length();
    })?;
    report.outlasted_lease += u64::from(outlasts_a_lease);
    Ok(())
}

/// Shows `visit` the request's buckets under the limits that are `wanted`: the limit's name, a way
/// to get the bucket's id, which costs a hash, and its usage.
fn for_each_bucket(
    limiter: &Offline,
    request: &Request,
    wanted: impl Fn(&RuleLimit) -> bool,
    mut visit: impl FnMut(&str, &dyn Fn() -> BucketId, &BucketUsage),
) -> anyhow::Result<()> {
    let rules = limiter.rules();
    for descriptor in &request.descriptors {
        let entries = &descriptor.entries;
        let rule = rules.domain(&request.domain).and_then(|domain| rules.find(domain, entries));
        let Some(rule) = rule.filter(|rule| rule.limits().iter().any(&wanted)) else { continue };
        for usage in limiter.usage(&request.domain, descriptor)? {
            let limit = &rule.limits()[usage.position];
            let bucket = || {
                let client = rules.client_of(rule, limit, entries);
                limit.bucket(client.unwrap_or_else(|| rules.identity(rule, entries)))
            };
            if wanted(limit) {
                visit(limit.name.as_ref().unwrap_or(&rule.path), &bucket, &usage);
            }
        }
    }
    Ok(())
}

/// Copies the name only the first time.
fn update(counts: &mut BTreeMap<String, u64>, name: &str, change: impl FnOnce(u64) -> u64) {
    match counts.get_mut(name) {
        Some(count) => *count = change(*count),
        None => drop(counts.insert(name.into(), change(0))),
    }
}
