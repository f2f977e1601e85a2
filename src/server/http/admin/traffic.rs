//! `/api/traffic`: the counters of the rules that matter most now.
//!
//! Totals would rank last month's busy rule above today's, so each call compares the counters with
//! the previous call's. Nothing is sampled while nobody asks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::exchange::JsonBody;
use super::search::{Query, Search};
use crate::algorithm::{MILLISECOND, Micros, SECOND};
use crate::limiter::Limiter;
use crate::runtime::background;
use crate::telemetry::series::{Ruling, Series, SeriesName};

const MAX_RULES: usize = 20;
/// Long enough that the order holds still from one second to the next.
const HALF_LIFE: Micros = 15 * SECOND;

pub(super) struct Traffic {
    limiter: Arc<Limiter>,
    last: Mutex<Option<Sample>>,
}

type Ranked = (Activity, Arc<Series>);

struct Sample {
    time: Micros,
    rules: HashMap<SeriesName, Activity>,
}

/// The fields are in order of rank. Recent counts fade, and reach 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Activity {
    recent_refusals: u64,
    recent_decisions: u64,
    refusals: u64,
    decisions: u64,
}

impl Activity {
    fn of(series: &Series) -> Self {
        Self {
            refusals: series.decisions(Ruling::OverLimit),
            decisions: Ruling::ALL.iter().map(|&ruling| series.decisions(ruling)).sum(),
            ..Self::default()
        }
    }

    fn since(self, before: Self, elapsed: Micros) -> Self {
        let kept = 0.5_f64.powf(elapsed as f64 / HALF_LIFE as f64);
        // In thousandths, so that one call fades slowly too.
        let recent = |faded: u64, total: u64, total_before: u64| {
            (faded as f64 * kept + total.saturating_sub(total_before) as f64 * 1_000.0) as u64
        };
        Self {
            recent_refusals: recent(before.recent_refusals, self.refusals, before.refusals),
            recent_decisions: recent(before.recent_decisions, self.decisions, before.decisions),
            ..self
        }
    }
}

pub(super) async fn busiest(
    State(traffic): State<Arc<Traffic>>,
    JsonBody(query): JsonBody<Query>,
) -> Json<Value> {
    Json(background::run(move || traffic.report(&query.search)).await)
}

impl Traffic {
    pub(super) fn new(limiter: Arc<Limiter>) -> Self {
        Self { limiter, last: Mutex::default() }
    }

    fn report(&self, search: &Search) -> Value {
        let is_found = |(_, series): &Ranked| {
            search.finds([&series.name.domain, &series.name.rule, &series.name.path])
        };
        let rank = |(one, first): &Ranked, (other, second): &Ranked| {
            other.cmp(one).then_with(|| first.name.path.cmp(&second.name.path))
        };
        let (mut busiest, mut matching) = (Vec::new(), 0);
        for rule in self.sample().into_iter().filter(is_found) {
            busiest.insert(busiest.partition_point(|other| rank(other, &rule).is_le()), rule);
            busiest.truncate(MAX_RULES);
            matching += 1;
        }
        let rules: Value = busiest.iter().map(|(_, rule)| counters(rule)).collect();
        let time_ms = self.limiter.clock().now().steady / MILLISECOND;
        json!({ "time_ms": time_ms, "matching": matching, "rules": rules })
    }

    /// Every rule that has had a call.
    fn sample(&self) -> Vec<Ranked> {
        let mut last = self.last.lock();
        let time = self.limiter.clock().now().steady;
        // What happened long ago, while nobody asked, is not recent.
        let before = last.take().filter(|sample| time - sample.time < 4 * HALF_LIFE);
        let measure = |series: Arc<Series>| {
            let now = Activity::of(&series);
            let activity = before.as_ref().map_or(now, |before| {
                let earlier = before.rules.get(&series.name).copied().unwrap_or_default();
                now.since(earlier, time - before.time)
            });
            (activity, series)
        };
        let all = self.limiter.all_series();
        let used: Vec<_> =
            all.into_iter().filter(|series| !series.is_unused()).map(measure).collect();
        let rules = used.iter().map(|(activity, series)| (series.name.clone(), *activity));
        *last = Some(Sample { time, rules: rules.collect() });
        used
    }
}

fn counters(series: &Series) -> Value {
    let SeriesName { domain, rule, path } = &series.name;
    let decisions: Value =
        Ruling::ALL.iter().map(|&ruling| (ruling.name(), series.decisions(ruling))).collect();
    let refused_elsewhere = series.refused_elsewhere.get();
    json!({ "domain": domain, "rule": rule, "path": path, "decisions": decisions, "refused_elsewhere": refused_elsewhere })
}
