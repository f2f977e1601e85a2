//! The rules in force, with the counters that belong to each.

use std::sync::Arc;

use dashmap::DashMap;
use foldhash::quality::RandomState;
use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::descriptor::Entry;
use crate::rules::{Domain, Policy, Rule, RuleLimit, RuleSet};
use crate::telemetry::Counter;
use crate::telemetry::series::{Series, SeriesName};

/// Series that `detailed_metric` and `value_to_metric` may add. Further values count under their rule.
const MAX_DETAILED_SERIES: usize = 10_000;
/// Names a request's own limit, unless that stands in for a rule.
const OVERRIDE: &str = "(override)";
/// Names the blocks that operators set.
const BLOCK: &str = "(block)";

pub struct Active {
    pub rules: RuleSet,
    /// For each rule, one for each limit. An unlimited rule has one, and an exempt rule none.
    /// After the rules, each domain has one for the limits that requests bring, and one for blocks.
    by_rule: Vec<SmallVec<[Arc<Series>; 1]>>,
    /// For each domain.
    unmatched: Vec<Arc<Counter>>,
    distinct: Vec<Arc<Series>>,
    detailed: Arc<Detailed>,
}

/// Names a series of [`Active`] without borrowing it.
#[derive(Clone, Copy, Debug)]
pub struct SeriesId {
    rule: u32,
    limit: u32,
}

#[derive(Default)]
struct Detailed {
    series: DashMap<SeriesName, Arc<Series>, RandomState>,
    made: Counter,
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
        let mut by_rule: Vec<SmallVec<_>> = (rules.rules().iter())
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
        for domain in rules.domains() {
            by_rule.push(
                [OVERRIDE, BLOCK]
                    .map(|path| series(&domain.name, None, &path.into()))
                    .into_iter()
                    .collect(),
            );
        }
        let unmatched = (rules.domains().iter())
            .map(|domain| {
                let old = |old: &Self| {
                    Some(old.unmatched[old.rules.domain(domain.name.as_bytes())?.index].clone())
                };
                previous.and_then(old).unwrap_or_default()
            })
            .collect();
        let detailed = previous.map(|previous| previous.detailed.clone()).unwrap_or_default();
        let distinct = made.into_values().collect();
        Self { rules, by_rule, unmatched, distinct, detailed }
    }

    #[inline]
    pub fn series(&self, id: SeriesId) -> &Arc<Series> {
        &self.by_rule[id.rule as usize][id.limit as usize]
    }

    /// Tells a limit's buckets from those of nearly all other limits.
    #[inline]
    pub fn tag(&self, id: SeriesId) -> u16 {
        // Limits without names share their rule's series. 0 stands for an unknown limit.
        self.series(id).tag.wrapping_add(id.limit as u16).max(1)
    }

    /// Sums a count that is kept by [`tag`](Self::tag) for each domain and rule that has any.
    pub(crate) fn sum_by_name(&self, count: impl Fn(u16) -> u64) -> HashMap<(&str, &str), u64> {
        let mut sums = HashMap::new();
        for (rule, limits) in (0..).zip(&self.by_rule) {
            for (limit, series) in (0..).zip(limits) {
                if let count @ 1.. = count(self.tag(SeriesId { rule, limit })) {
                    *sums.entry((&*series.name.domain, &*series.name.rule)).or_default() += count;
                }
            }
        }
        sums
    }

    /// The series for a limit that a request brings. It is that of the rule that it stands in for,
    /// if that has one.
    pub(crate) fn series_of_override(&self, domain: &Domain, replaced: Option<&Rule>) -> SeriesId {
        let counted = replaced.filter(|rule| !self.by_rule[rule.index].is_empty());
        let rule = counted.map_or(self.rules.rules().len() + domain.index, |rule| rule.index);
        SeriesId { rule: rule as u32, limit: 0 }
    }

    pub(crate) fn series_of_blocks(&self, domain: &Domain) -> SeriesId {
        SeriesId { rule: (self.rules.rules().len() + domain.index) as u32, limit: 1 }
    }

    /// The rule's limit that a series counts, unless it counts overrides or blocks.
    pub fn limit(&self, id: SeriesId) -> Option<&RuleLimit> {
        self.rules.rules().get(id.rule as usize)?.limits().get(id.limit as usize)
    }

    pub(crate) fn count_unmatched(&self, domain: usize) {
        self.unmatched[domain].add(1);
    }

    /// The series that names this descriptor's values, if the rule asks for one and there is room.
    #[inline]
    pub(crate) fn detailed_series(&self, rule: &Rule, entries: &[Entry]) -> Option<Arc<Series>> {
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

    pub(crate) fn all_series(&self) -> Vec<Arc<Series>> {
        let configured = self.distinct.iter().filter(|series| {
            ![OVERRIDE, BLOCK].contains(&&*series.name.path) || !series.is_unused()
        });
        configured
            .cloned()
            .chain(self.detailed.series.iter().map(|series| series.clone()))
            .collect()
    }

    /// For each domain, the descriptors that no limit applied to.
    pub fn unmatched(&self) -> impl Iterator<Item = (&str, u64)> {
        let names = self.rules.domains().iter().map(|domain| &*domain.name);
        names.zip(self.unmatched.iter().map(|count| count.get()))
    }
}

impl SeriesId {
    /// Of its limit in the rule's list.
    pub fn position(self) -> usize {
        self.limit as usize
    }

    pub fn of(rule: &Rule, limit: usize) -> Self {
        Self { rule: rule.index as u32, limit: limit as u32 }
    }
}
