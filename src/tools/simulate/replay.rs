//! Decides each row under every scenario, and keeps count.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::clients::{Clients, Roster};
use super::report::{ClientReport, Counts, Fate, Report, ScenarioReport, Traffic};
use super::row::{Charging, Shape};
use super::timeline::Timeline;
use super::{Mapping, Options, Row, Scenario};
use crate::algorithm::Micros;
use crate::descriptor::Entry;
use crate::descriptor::text::escaped_entries;
use crate::limiter::{Decision, Descriptor, Request, Status};
use crate::rules::Rule;
use crate::telemetry::series::Ruling;
use crate::tools::agenda::Agenda;
use crate::tools::offline::Offline;
use crate::tools::unmatched::why_unmatched;

pub struct Replay {
    shapes: Vec<Shape>,
    /// Reused from row to row, with the allocations of its descriptors.
    request: Request,
    /// Which of its descriptors are looks that a report will follow.
    looks: Vec<usize>,
    trials: Vec<Trial>,
    clients: Clients,
    first_time: Option<Micros>,
}

/// One scenario's limiter and counts.
struct Trial {
    limiter: Offline,
    domain: Bytes,
    /// The calls that will report costs, each at the end of its request.
    cost_reports: Agenda<Request>,
    has_matched: bool,
    by_path: HashMap<Arc<str>, Counts>,
    report: ScenarioReport,
}

impl Replay {
    pub fn new(
        mapping: &Mapping,
        scenarios: Vec<Scenario>,
        timeout: Option<Micros>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            shapes: mapping.shapes(),
            request: Request { timeout, ..Request::default() },
            looks: Vec::new(),
            clients: Clients::new(scenarios.len()),
            trials: scenarios.into_iter().map(Trial::new).collect::<Result<_, _>>()?,
            first_time: None,
        })
    }

    /// Rows must come in time order.
    pub fn decide(&mut self, row: &Row, clients: &[usize]) -> anyhow::Result<()> {
        let elapsed = row.time - *self.first_time.get_or_insert(row.time);
        self.fill_request(row);
        for (scenario, trial) in self.trials.iter_mut().enumerate() {
            if clients.is_empty() {
                // Envoy makes no call, and lets the request through.
                trial.report.record(elapsed, Fate::Allowed { delay: 0 });
                continue;
            }
            while let Some((end, call)) = trial.cost_reports.pop_due(row.time) {
                // Envoy discards the answer.
                trial.limiter.decide(end, &call, |_| {})?;
            }
            std::mem::swap(&mut self.request.domain, &mut trial.domain);
            let fate = trial.limiter.decide(row.time, &self.request, |decision| {
                for (status, &client) in decision.statuses.iter().zip(clients) {
                    let applied = status.applied();
                    let fate = fate(decision, applied.map(|applied| applied.ruling));
                    self.clients.add(client, scenario, fate);
                    trial.has_matched |= !matches!(status, Status::Unmatched);
                    if let Some(applied) = applied {
                        trial
                            .by_path
                            .entry(applied.series.name.path.clone())
                            .or_default()
                            .add(fate);
                    }
                }
                let culprit = decision.culprit();
                if let Some(reason) =
                    culprit.and_then(|it| it.reason).filter(|_| decision.is_refused())
                {
                    *trial.report.refusal_reasons.entry(reason.name()).or_default() += 1;
                }
                fate(decision, culprit.map(|it| it.ruling))
            })?;
            std::mem::swap(&mut self.request.domain, &mut trial.domain);
            trial.report.record(elapsed, fate);

            // A refused request never reaches the backend, so it has no cost to report.
            if !self.looks.is_empty()
                && let Some((end, cost)) = fate.delay().and_then(|delay| row.report(delay))
            {
                let charged = |&at: &usize| Descriptor {
                    cost: Some(cost),
                    ..self.request.descriptors[at].clone()
                };
                let call = Request {
                    domain: trial.domain.clone(),
                    descriptors: self.looks.iter().map(charged).collect(),
                    ..Request::default()
                };
                trial.cost_reports.add(end, call);
            }
        }
        Ok(())
    }

    fn fill_request(&mut self, row: &Row) {
        let (descriptors, mut filled) = (&mut self.request.descriptors, 0);
        self.looks.clear();
        for (shape, values) in row.descriptors(&self.shapes) {
            if filled == descriptors.len() {
                descriptors.push(Descriptor::default());
            }
            if shape.charging == Charging::AtEnd {
                self.looks.push(filled);
            }
            let Descriptor { entries, cost, .. } = &mut descriptors[filled];
            *cost = shape.charging.first_cost(row);
            entries.clear();
            entries.extend(shape.entries(values));
            filled += 1;
        }
        descriptors.truncate(filled);
    }

    pub fn report(self, traffic: Traffic, roster: &Roster, options: &Options) -> Report {
        // The first scenario's rules say what is secret.
        let name = |entries: &[Entry]| match self.trials.first().filter(|_| !options.show_secrets) {
            Some(trial) => escaped_entries(&trial.limiter.rules().mask(&trial.domain, entries).0),
            None => escaped_entries(entries),
        };
        let top = self.clients.top(roster, options.top).into_iter();
        let top_clients = top
            .map(|(entries, scenarios)| ClientReport { client: name(&entries), scenarios })
            .collect();
        let has_early_costs = self.shapes.iter().any(|shape| shape.charging == Charging::AtStart);
        let scenarios = self.trials.into_iter().map(|it| it.into_report(roster, has_early_costs));
        Report { traffic, top_clients, scenarios: scenarios.collect() }
    }
}

/// What became of a request, seen from a descriptor with this `ruling` of its own.
fn fate(decision: &Decision, ruling: Option<Ruling>) -> Fate {
    match (decision.is_refused(), ruling) {
        (true, Some(Ruling::OverLimit)) => Fate::Refused,
        (true, _) => Fate::RefusedElsewhere,
        (false, Some(Ruling::Shadow)) => Fate::ShadowRefused { delay: decision.delay },
        (false, _) => Fate::Allowed { delay: decision.delay },
    }
}

impl Trial {
    fn new(scenario: Scenario) -> anyhow::Result<Self> {
        let limits: Vec<_> = scenario.rules.rules().iter().flat_map(Rule::limits).collect();
        let description =
            limits.first().filter(|first| limits.iter().all(|it| it.limit == first.limit));
        let report = ScenarioReport {
            name: scenario.name,
            limit: description.map(|limit| limit.description()),
            total: Counts::default(),
            refusal_reasons: BTreeMap::new(),
            rules: BTreeMap::new(),
            unmatched: None,
            expects_reports: false,
            timeline: Timeline::default(),
        };
        Ok(Self {
            limiter: Offline::new(scenario.rules)?,
            domain: scenario.domain.into(),
            cost_reports: Agenda::default(),
            has_matched: false,
            by_path: HashMap::default(),
            report,
        })
    }

    /// Rules go by their path, followed by the names of their limits.
    fn into_report(mut self, roster: &Roster, has_early_costs: bool) -> ScenarioReport {
        let rules = self.limiter.rules();
        for rule in rules.rules().iter().filter(|rule| rule.domain.as_bytes() == self.domain) {
            let Some(counts) = self.by_path.remove(&rule.path) else { continue };
            let names: Vec<_> = rule.limits().iter().filter_map(|it| it.name.as_deref()).collect();
            let label = match names.join(", ") {
                names if names.is_empty() => rule.path.to_string(),
                names => format!("{} ({names})", rule.path),
            };
            self.report.rules.insert(label, counts);
            self.report.expects_reports |=
                has_early_costs && rule.limits().iter().any(|it| it.overdraft == Some(true));
        }
        if !self.has_matched {
            let why = |entries: Vec<Entry>| why_unmatched(rules, &self.domain, &entries);
            self.report.unmatched = roster.samples().map(why).collect();
        }
        self.report
    }
}
