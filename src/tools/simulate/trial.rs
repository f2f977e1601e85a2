//! One scenario's limiter, and what it did to the traffic.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::clients::Roster;
use super::places_and_blocks::PlacesAndBlocks;
use super::report::{Counts, Fate, ScenarioReport};
use super::{Row, Scenario};
use crate::algorithm::Micros;
use crate::descriptor::Entry;
use crate::limiter::{Decision, Descriptor, LeaseCall, Request, Status};
use crate::rules::Rule;
use crate::telemetry::series::{Reason, Ruling};
use crate::tools::agenda::Agenda;
use crate::tools::offline::Offline;
use crate::tools::unmatched::why_unmatched;

pub(super) struct Trial {
    pub limiter: Offline,
    pub domain: Bytes,
    /// The releases and reports of costs, each at the end of its request.
    closing_calls: Agenda<Request>,
    places_and_blocks: PlacesAndBlocks,
    has_matched: bool,
    by_path: HashMap<Arc<str>, Counts>,
    pub report: ScenarioReport,
}

impl Trial {
    pub(super) fn new(scenario: Scenario) -> anyhow::Result<Self> {
        let limits: Vec<_> = scenario.rules.rules().iter().flat_map(Rule::limits).collect();
        let description =
            limits.first().filter(|first| limits.iter().all(|it| it.limit == first.limit));
        let places_and_blocks = PlacesAndBlocks::new(&scenario);
        let limit = description.map(|limit| limit.description());
        let report = ScenarioReport { name: scenario.name, limit, ..ScenarioReport::default() };
        Ok(Self {
            limiter: Offline::new(scenario.rules)?,
            domain: scenario.domain.into(),
            closing_calls: Agenda::default(),
            places_and_blocks,
            has_matched: false,
            by_path: HashMap::default(),
            report,
        })
    }

    /// Makes the call with which `row` starts. `count` gets the index and fate of each descriptor.
    #[inline]
    pub(super) fn start(
        &mut self,
        row: &Row,
        request: &mut Request,
        mut count: impl FnMut(usize, Fate),
    ) -> anyhow::Result<Fate> {
        while let Some((end, call)) = self.closing_calls.pop_due(row.time) {
            // Envoy discards the answer.
            self.limiter.decide(end, &call, |_| {})?;
        }
        request.lease = self.places_and_blocks.next_id(&self.limiter).map(LeaseCall::Acquire);
        let fate = self.limiter.decide(row.time, request, |decision| {
            for (at, status) in decision.statuses.iter().enumerate() {
                let applied = status.applied();
                let fate = fate(decision, applied.map(|applied| applied.ruling));
                count(at, fate);
                self.has_matched |= !matches!(status, Status::Unmatched);
                if let Some(applied) = applied {
                    self.by_path.entry(applied.series.name.path.clone()).or_default().add(fate);
                }
            }
            let culprit = decision.culprit();
            let reason = culprit.and_then(|it| it.reason).filter(|_| decision.is_refused());
            if let Some(reason) = reason.map(Reason::name) {
                *self.report.refusal_reasons.entry(reason).or_default() += 1;
            }
            fate(decision, culprit.map(|it| it.ruling))
        })?;
        self.places_and_blocks.observe(&self.limiter, row, request, fate, &mut self.report)?;
        Ok(fate)
    }

    /// Plans the calls with which an allowed `request` ends. `looks` are the indices of the
    /// descriptors whose cost is reported then.
    #[inline]
    pub(crate) fn plan_end(
        &mut self,
        row: &Row,
        delay: Micros,
        request: &Request,
        looks: &[usize],
    ) {
        if let Some(LeaseCall::Acquire(id)) = request.lease {
            let release = Request { lease: Some(LeaseCall::Release(id)), ..request.clone() };
            self.closing_calls.add(row.end(delay), release);
        }
        if !looks.is_empty()
            && let Some((end, cost)) = row.report(delay)
        {
            let charged =
                |&at: &usize| Descriptor { cost: Some(cost), ..request.descriptors[at].clone() };
            // Without the request's id, the report would take a place of its own.
            let report = Request {
                domain: request.domain.clone(),
                descriptors: looks.iter().map(charged).collect(),
                lease: request.lease,
                ..Request::default()
            };
            self.closing_calls.add(end, report);
        }
    }

    /// Rules go by their path, followed by the names of their limits.
    pub(crate) fn into_report(mut self, roster: &Roster, has_early_costs: bool) -> ScenarioReport {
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

/// What became of a request, seen from a descriptor with this `ruling` of its own.
fn fate(decision: &Decision, ruling: Option<Ruling>) -> Fate {
    match (decision.is_refused(), ruling) {
        (true, Some(Ruling::OverLimit)) => Fate::Refused,
        (true, _) => Fate::RefusedElsewhere,
        (false, Some(Ruling::Shadow)) => Fate::ShadowRefused { delay: decision.delay },
        (false, _) => Fate::Allowed { delay: decision.delay },
    }
}
