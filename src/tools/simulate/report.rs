//! What a replay found. The JSON form is these types as they are.

use std::collections::BTreeMap;

use serde::Serialize;

use super::timeline::Timeline;
use crate::algorithm::Micros;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub scenarios: Vec<ScenarioReport>,
    pub top_clients: Vec<ClientReport>,
}

/// What the input held, whatever the rules.
#[derive(Debug, Default, Serialize)]
pub struct Traffic {
    pub rows: u64,
    /// These are allowed: Envoy makes no call for them.
    pub rows_without_descriptor: u64,
    /// Their costs are reported as they start.
    pub rows_without_duration: u64,
    /// Under `concurrent` limits, those with no duration. They need a place, and free it at once.
    pub rows_without_place: u64,
    /// Lines of a log that are no requests.
    pub messages: u64,
    pub bad_rows: u64,
    pub first_bad_row: Option<String>,
    /// Too far out of order to be put right, and so replayed later than they happened.
    pub late_rows: u64,
    /// From the first row to the last.
    pub span_us: Micros,
    pub clients: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct ScenarioReport {
    pub name: String,
    /// In words, if every rule has the same one.
    pub limit: Option<String>,
    pub total: Counts,
    pub refusal_reasons: BTreeMap<&'static str, u64>,
    pub rules: BTreeMap<String, Counts>,
    /// By the name of each limit with `block_for` that blocked anyone.
    pub blocks_started: BTreeMap<String, u64>,
    /// By the name of each `concurrent` limit: the most that one client held at once.
    pub peak_places: BTreeMap<String, u64>,
    /// Allowed requests that took longer than their lease, and so lost their place early.
    pub outlasted_lease: u64,
    /// If no row matched any rule: why not, for one client of each descriptor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmatched: Option<Vec<String>>,
    /// Costs were charged at the start, under a limit that is written for costs reported later.
    #[serde(skip)]
    pub(super) expects_reports: bool,
    #[serde(skip)]
    pub(super) timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct ClientReport {
    pub client: String,
    /// In the order of the report's scenarios.
    pub scenarios: Vec<Counts>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    Allowed { delay: Micros },
    ShadowRefused { delay: Micros },
    Refused,
    RefusedElsewhere,
}

impl Fate {
    /// `None` if the request never leaves.
    pub(super) fn delay(self) -> Option<Micros> {
        match self {
            Self::Allowed { delay } | Self::ShadowRefused { delay } => Some(delay),
            Self::Refused | Self::RefusedElsewhere => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub allowed: u64,
    pub refused: u64,
    /// Refused because of another of the request's descriptors.
    pub refused_elsewhere: u64,
    /// The part of `allowed` that only shadow mode let through.
    pub shadow_refused: u64,
    /// The part of `allowed` that waited.
    pub delayed: u64,
    pub total_delay_us: Micros,
    pub max_delay_us: Micros,
}

impl Counts {
    pub fn requests(&self) -> u64 {
        self.allowed + self.refused + self.refused_elsewhere
    }

    pub(super) fn add(&mut self, fate: Fate) {
        self.refused += u64::from(matches!(fate, Fate::Refused));
        self.refused_elsewhere += u64::from(matches!(fate, Fate::RefusedElsewhere));
        self.shadow_refused += u64::from(matches!(fate, Fate::ShadowRefused { .. }));
        if let Some(delay) = fate.delay() {
            self.allowed += 1;
            self.delayed += u64::from(delay > 0);
            self.total_delay_us = self.total_delay_us.saturating_add(delay);
            self.max_delay_us = self.max_delay_us.max(delay);
        }
    }
}

impl ScenarioReport {
    pub(super) fn record(&mut self, arrival: Micros, fate: Fate) {
        self.total.add(fate);
        self.timeline.record(arrival, fate.delay());
    }
}
