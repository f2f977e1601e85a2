//! The rules in force, with the counters that belong to each.

use std::sync::Arc;

use dashmap::DashMap;
use foldhash::quality::RandomState;
use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::descriptor::Entry;
use crate::rules::{Policy, Rule, RuleSet};
use crate::telemetry::series::{Series, SeriesName, Tally};

/// Series that `detailed_metric` and `value_to_metric` may add. Further values count under their rule.
const MAX_DETAILED_SERIES: usize = 10_000;
/// Names a request's own limit, unless that stands in for a rule.
const OVERRIDE: &str = "(override)";

pub struct Active {
    pub rules: RuleSet,
    /// For each rule, one for each limit. An unlimited rule has one, and an exempt rule none.
    by_rule: Vec<SmallVec<[Arc<Series>; 1]>>,
    by_domain: Vec<DomainCounters>,
    distinct: Vec<Arc<Series>>,
    detailed: Arc<Detailed>,
}

pub struct DomainCounters {
    pub overrides: Arc<Series>,
    pub unmatched: Arc<Tally>,
}

#[derive(Default)]
struct Detailed {
    series: DashMap<SeriesName, Arc<Series>, RandomState>,
    made: Tally,
}

impl Active {
    /// Rules that `previous` also had keep their counters.
    pub fn new(rules: RuleSet, previous: Option<&Self>) -> Self {
        let old_series = previous.map_or(&[][..], |previous| &previous.distinct);
        let kept: HashMap<_, _> = old_series.iter().map(|series| (&series.name, series)).collect();
        let mut made = HashMap::with_capacity(rules.rules().len() + rules.domains().len());
        let mut series = |domain: &Arc<str>, name: Option<&Arc<str>>, path: &Arc<str>| {
            let name = SeriesName {
                domain: domain.clone(),
                rule: name.unwrap_or(path).clone(),
                path: path.clone(),
            };
            let keep_or_make = |name: &SeriesName| {
                kept.get(name)
                    .map_or_else(|| Arc::new(Series::new(name.clone())), |&kept| kept.clone())
            };
            made.entry(name).or_insert_with_key(keep_or_make).clone()
        };
        let by_rule = (rules.rules().iter())
            .map(|rule| match &rule.policy {
                Policy::Exempt => SmallVec::new(),
                Policy::Unlimited { name } => {
                    [series(&rule.domain, name.as_ref(), &rule.path)].into()
                }
                Policy::Limits(limits) => limits
                    .iter()
                    .map(|limit| series(&rule.domain, limit.name.as_ref(), &rule.path))
                    .collect(),
            })
            .collect();
        let by_domain = (rules.domains().iter())
            .map(|domain| {
                let old = previous.and_then(|previous| {
                    Some(previous.domain(previous.rules.domain(domain.name.as_bytes())?.index))
                });
                let unmatched = old.map(|old| old.unmatched.clone()).unwrap_or_default();
                DomainCounters {
                    overrides: series(&domain.name, None, &OVERRIDE.into()),
                    unmatched,
                }
            })
            .collect();
        let detailed = previous.map(|previous| previous.detailed.clone()).unwrap_or_default();
        let distinct = made.into_values().collect();
        Self { rules, by_rule, by_domain, distinct, detailed }
    }

    pub fn series(&self, rule: &Rule) -> &[Arc<Series>] {
        &self.by_rule[rule.index]
    }

    pub fn domain(&self, index: usize) -> &DomainCounters {
        &self.by_domain[index]
    }

    /// The series that names this descriptor's values, if the rule asks for one and there is room.
    #[inline]
    pub fn detailed_series(&self, rule: &Rule, entries: &[Entry]) -> Option<Arc<Series>> {
        let path: Arc<str> =
            self.rules.detailed_path(rule, entries).filter(|path| **path != *rule.path)?.into();
        let name = SeriesName { domain: rule.domain.clone(), rule: path.clone(), path };
        if let Some(series) = self.detailed.series.get(&name) {
            return Some(series.clone());
        }
        (self.detailed.made.get() < MAX_DETAILED_SERIES as u64).then(|| {
            self.detailed.made.add(1);
            self.detailed
                .series
                .entry(name.clone())
                .or_insert_with(|| Arc::new(Series::new(name)))
                .clone()
        })
    }

    pub fn all_series(&self) -> Vec<Arc<Series>> {
        let configured = self
            .distinct
            .iter()
            .filter(|series| &*series.name.path != OVERRIDE || !series.is_unused());
        configured
            .cloned()
            .chain(self.detailed.series.iter().map(|series| series.clone()))
            .collect()
    }

    pub fn unmatched(&self) -> Vec<(Arc<str>, u64)> {
        let count = |index| self.domain(index).unmatched.get();
        self.rules
            .domains()
            .iter()
            .map(|domain| (domain.name.clone(), count(domain.index)))
            .collect()
    }
}
