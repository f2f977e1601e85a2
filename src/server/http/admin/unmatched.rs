//! `/api/unmatched`: the shapes of recent descriptors that reached no rule, each with its nearest.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::explanation::Finding;
use crate::algorithm::MILLISECOND;
use crate::descriptor::text::escaped;
use crate::limiter::Limiter;
use crate::limiter::recent::{UnmatchedShape, start_of};
use crate::rules::{Ending, RuleSet};
use crate::runtime::background;

const MAX_SHAPES: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shapes {
    pub shapes: Vec<ShapeSummary>,
    /// Rarer ones that the list leaves out.
    pub more: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShapeSummary {
    pub id: String,
    pub domain: String,
    /// One descriptor of this shape, with secrets masked.
    pub example: String,
    /// Whether `example` is neither masked nor cut, and so can be explained.
    pub is_verbatim: bool,
    pub outcome: Finding,
    /// What is wrong and what was most likely meant, in words.
    pub summary: String,
    pub calls: u64,
    pub last_ms_ago: u64,
}

/// A shape, and how many times rules had been loaded when its example came and when it was judged.
type Judged = (u64, u64, u64);

pub(super) struct Report {
    limiter: Arc<Limiter>,
    /// The previous call's findings, since each may take a comparison with every rule.
    known: Mutex<HashMap<Judged, Option<ShapeSummary>>>,
}

pub(super) async fn list(State(report): State<Arc<Report>>) -> Json<Shapes> {
    Json(background::run(move || report.shapes()).await)
}

impl Report {
    pub(super) fn new(limiter: Arc<Limiter>) -> Self {
        Self { limiter, known: Mutex::default() }
    }

    fn shapes(&self) -> Shapes {
        let loads = self.limiter.metrics().reloads.ok.get();
        let Some(active) = self.limiter.active() else { return Shapes::default() };
        let (now, mut known) = (self.limiter.clock().now().steady, self.known.lock());
        let mut before = std::mem::take(&mut *known);
        let mut all = self.limiter.recent().unmatched.all(now).into_iter();
        let describe = |shape: UnmatchedShape| {
            let judged = (shape.key, shape.item.loads, loads);
            let summary = before.remove(&judged).unwrap_or_else(|| judge(&active.rules, &shape));
            known.insert(judged, summary.clone());
            let last_ms_ago = now.saturating_sub(shape.last) / MILLISECOND;
            Some(ShapeSummary { calls: shape.times, last_ms_ago, ..summary? })
        };
        let shapes = all.by_ref().filter_map(describe).take(MAX_SHAPES).collect();
        Shapes { shapes, more: all.len() }
    }
}

/// `None` if the rules have since come to take its example.
fn judge(rules: &RuleSet, shape: &UnmatchedShape) -> Option<ShapeSummary> {
    let (domain, kept) = (&shape.item.domain, &shape.item.descriptor);
    let trace = rules.trace(domain, &kept.entries);
    let key = kept.entries.get(trace.steps.len()).map(|entry| escaped(&entry.key));
    let (outcome, fault) = match trace.ending {
        Ending::Matched(_) => return None,
        Ending::UnknownDomain { .. } => {
            (Finding::UnknownDomain, format!("There is no domain {}", escaped(domain)))
        }
        Ending::TooShort { .. } => (Finding::TooShort, "It has too few entries".into()),
        Ending::TooLong { .. } => (Finding::TooLong, "It has too many entries".into()),
        Ending::NoRule { .. } => {
            let fault = key.map(|key| format!("No rule takes its {key} entry"));
            (Finding::NoRule, fault.unwrap_or_else(|| "It has no entries".into()))
        }
    };
    let example = start_of(&kept.masked(rules, domain).0);
    Some(ShapeSummary {
        id: format!("{:016x}", shape.key),
        domain: escaped(domain),
        is_verbatim: !kept.is_cut && example.0 == kept.entries,
        example: example.to_string(),
        outcome,
        summary: format!("{fault}{}.", trace.ending.hint()),
        calls: 0,
        last_ms_ago: 0,
    })
}
