//! Decides each row under every scenario, and keeps count.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::clients::{Clients, Roster};
use super::report::{ClientReport, Counts, Fate, Flaws, Report, ScenarioReport};
use super::timeline::Timeline;
use super::{Mapping, Options, Row, Scenario};
use crate::algorithm::Micros;
use crate::descriptor::Entry;
use crate::descriptor::text::{escaped_entries, masked_entries};
use crate::limiter::{Decision, Descriptor, Limiter, Request};
use crate::rules::Rule;
use crate::runtime::clock::Clock;
use crate::telemetry::series::Ruling;

pub struct Replay {
    clock: Arc<Clock>,
    /// Each descriptor's keys.
    keys: Vec<Vec<Bytes>>,
    /// Reused from row to row, with the allocations of its descriptors.
    request: Request,
    trials: Vec<Trial>,
    clients: Clients,
    first_time: Option<Micros>,
    rows: u64,
    rows_without_descriptor: u64,
}

/// One scenario's limiter and counts.
struct Trial {
    limiter: Limiter,
    domain: Bytes,
    /// Held calls by release time and row. Each counts against `--max-held` until it is dropped.
    held: BTreeMap<(Micros, u64), Decision>,
    by_path: HashMap<Arc<str>, Counts>,
    report: ScenarioReport,
}

impl Replay {
    pub fn new(mapping: &Mapping, scenarios: Vec<Scenario>, timeout: Option<Micros>) -> Self {
        let clock = Arc::new(Clock::manual(0));
        Self {
            keys: mapping.keys(),
            request: Request { timeout, ..Request::default() },
            clients: Clients::new(scenarios.len()),
            trials: scenarios.into_iter().map(|scenario| Trial::new(scenario, &clock)).collect(),
            clock,
            first_time: None,
            rows: 0,
            rows_without_descriptor: 0,
        }
    }

    /// Rows must come in time order.
    pub fn decide(&mut self, row: &Row, clients: &[usize]) -> anyhow::Result<()> {
        self.rows += 1;
        self.clock.set(row.time);
        let elapsed = row.time - *self.first_time.get_or_insert(row.time);
        self.fill_request(row);
        if self.request.descriptors.is_empty() {
            // Envoy makes no call, and lets the request through.
            self.rows_without_descriptor += 1;
            for Trial { report, .. } in &mut self.trials {
                report.record(elapsed, Fate::Allowed { delay: 0 });
            }
            return Ok(());
        }
        for (scenario, trial) in self.trials.iter_mut().enumerate() {
            while let Some(call) = trial.held.first_entry().filter(|call| call.key().0 <= elapsed) {
                call.remove();
            }
            std::mem::swap(&mut self.request.domain, &mut trial.domain);
            let decision = trial.limiter.decide_offline(&self.request)?;
            std::mem::swap(&mut self.request.domain, &mut trial.domain);

            for (status, &client) in decision.statuses.iter().zip(clients) {
                let applied = status.applied();
                let outcome = outcome(&decision, applied.map(|applied| applied.ruling));
                self.clients.counts_mut(client, scenario).add(outcome);
                if let Some(applied) = applied {
                    trial.by_path.entry(applied.series.name.path.clone()).or_default().add(outcome);
                }
            }
            let culprit = decision.culprit();
            trial.report.record(elapsed, outcome(&decision, culprit.map(|it| it.ruling)));
            if let Some(reason) = culprit.and_then(|it| it.reason).filter(|_| decision.is_refused())
            {
                *trial.report.refusal_reasons.entry(reason.name()).or_default() += 1;
            }
            if decision.permit.is_some() {
                trial.held.insert((elapsed + decision.hold, self.rows), decision);
            }
        }
        Ok(())
    }

    fn fill_request(&mut self, row: &Row) {
        let (descriptors, mut filled) = (&mut self.request.descriptors, 0);
        for pairs in row.descriptors(&self.keys) {
            if filled == descriptors.len() {
                descriptors.push(Descriptor::default());
            }
            let Descriptor { entries, cost, .. } = &mut descriptors[filled];
            *cost = row.cost;
            entries.clear();
            entries
                .extend(pairs.map(|(key, value)| Entry { key: key.clone(), value: value.clone() }));
            filled += 1;
        }
        descriptors.truncate(filled);
    }

    pub fn report(self, roster: &Roster, flaws: Flaws, options: &Options) -> Report {
        let name = if options.show_secrets { escaped_entries } else { masked_entries };
        let top = self.clients.top(roster, options.top).map(|(entries, counts)| ClientReport {
            client: name(&entries),
            scenarios: counts.to_vec(),
        });
        Report {
            rows: self.rows,
            rows_without_descriptor: self.rows_without_descriptor,
            flaws,
            span_us: self.first_time.map_or(0, |first| self.clock.now().steady - first),
            clients: roster.count(),
            top_clients: top.collect(),
            scenarios: self.trials.into_iter().map(Trial::into_report).collect(),
        }
    }
}

/// What became of a request, seen from a descriptor with this `ruling` of its own.
fn outcome(decision: &Decision, ruling: Option<Ruling>) -> Fate {
    match (decision.is_refused(), ruling) {
        (true, Some(Ruling::OverLimit)) => Fate::Refused,
        (true, _) => Fate::RefusedElsewhere,
        (false, Some(Ruling::Shadow)) => Fate::ShadowRefused { delay: decision.delay },
        (false, _) => Fate::Allowed { delay: decision.delay },
    }
}

impl Trial {
    fn new(scenario: Scenario, clock: &Arc<Clock>) -> Self {
        let limits: Vec<_> = scenario.rules.rules().iter().flat_map(Rule::limits).collect();
        let description =
            limits.first().filter(|first| limits.iter().all(|it| it.limit == first.limit));
        let report = ScenarioReport {
            name: scenario.name,
            limit: description.map(|limit| limit.description()),
            total: Counts::default(),
            refusal_reasons: BTreeMap::new(),
            rules: BTreeMap::new(),
            timeline: Timeline::default(),
        };
        Self {
            limiter: Limiter::offline(scenario.rules, clock.clone()),
            domain: scenario.domain.into(),
            held: BTreeMap::new(),
            by_path: HashMap::default(),
            report,
        }
    }

    /// Rules go by their path, followed by the names of their limits.
    fn into_report(mut self) -> ScenarioReport {
        let active = self.limiter.active();
        let rules = active.iter().flat_map(|active| active.rules.rules());
        for rule in rules.filter(|rule| rule.domain.as_bytes() == self.domain) {
            let Some(counts) = self.by_path.remove(&rule.path) else { continue };
            let names: Vec<_> = rule.limits().iter().filter_map(|it| it.name.as_deref()).collect();
            let label = match names.join(", ") {
                names if names.is_empty() => rule.path.to_string(),
                names => format!("{} ({names})", rule.path),
            };
            self.report.rules.insert(label, counts);
        }
        self.report
    }
}
