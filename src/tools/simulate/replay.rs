//! Decides each row under every scenario, and keeps count.

use super::clients::{ClientCounts, Roster};
use super::report::{ClientReport, Fate, Report, Traffic};
use super::row::{Charging, Shape};
use super::trial::Trial;
use super::{Mapping, Options, Row, Scenario};
use crate::algorithm::Micros;
use crate::descriptor::Entry;
use crate::descriptor::text::escaped_entries;
use crate::limiter::{Descriptor, Request};

pub(super) struct Replay {
    shapes: Vec<Shape>,
    /// Reused from row to row, with the allocations of its descriptors.
    request: Request,
    /// Which of its descriptors are looks that a report will follow.
    looks: Vec<usize>,
    trials: Vec<Trial>,
    clients: ClientCounts,
    first_time: Option<Micros>,
}

impl Replay {
    pub(super) fn new(
        mapping: &Mapping,
        scenarios: Vec<Scenario>,
        timeout: Option<Micros>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            shapes: mapping.shapes(),
            request: Request { timeout, ..Request::default() },
            looks: Vec::new(),
            clients: ClientCounts::new(scenarios.len()),
            trials: scenarios.into_iter().map(Trial::new).collect::<Result<_, _>>()?,
            first_time: None,
        })
    }

    /// Rows must come in time order.
    pub(super) fn decide(&mut self, row: &Row, clients: &[usize]) -> anyhow::Result<()> {
        let elapsed = row.time - *self.first_time.get_or_insert(row.time);
        self.fill_request(row);
        for (scenario, trial) in self.trials.iter_mut().enumerate() {
            if clients.is_empty() {
                // Envoy makes no call, and lets the request through.
                trial.report.record(elapsed, Fate::Allowed { delay: 0 });
                continue;
            }
            std::mem::swap(&mut self.request.domain, &mut trial.domain);
            let count = |at: usize, fate| self.clients.add(clients[at], scenario, fate);
            let fate = trial.start(row, &mut self.request, count)?;
            trial.report.record(elapsed, fate);
            // A refused request never reaches the backend, so it has no place to free or cost to report.
            if let Some(delay) = fate.delay() {
                trial.plan_end(row, delay, &self.request, &self.looks);
            }
            std::mem::swap(&mut self.request.domain, &mut trial.domain);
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

    pub(super) fn report(self, traffic: Traffic, roster: &Roster, options: &Options) -> Report {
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
