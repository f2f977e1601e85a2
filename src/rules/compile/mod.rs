//! The one validator: specs from any source in, a rule set or every error out.

mod finish;

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::patterns::PatternCompiler;
use super::per::Lineage;
use super::problems::Problems;
use super::rule::{MetricDetail, Spellings};
use super::selector::{Selector, path_segment};
use super::spec::{Place, Placed, RuleSpec};
use super::{
    Domain, MAX_DEPTH, MAX_RULES, MatchKind, Options, Origin, Rule, RuleSet, policy, surprises,
};
use crate::descriptor::text;

/// A path repeats those above it, so a small file can ask for a great deal of text.
const ALL_PATH_BYTES: usize = 128 << 20;

/// What a rule is nested in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Parent {
    pub(super) domain: usize,
    pub(super) rule: Option<usize>,
    /// 0 for a domain.
    depth: usize,
}

#[derive(Default)]
pub(crate) struct Compiler {
    pub(super) problems: Problems,
    /// The rules are ones that envoyproxy/ratelimit has served.
    pub(super) is_compat: bool,
    options: Options,
    sources: Vec<Arc<str>>,
    set: RuleSet,
    /// Of each rule.
    places: Vec<Place>,
    members: BTreeMap<Parent, Vec<usize>>,
    written: HashMap<(Parent, Box<str>, MatchKind, Arc<str>), Place>,
    patterns: PatternCompiler,
    names: HashSet<Box<str>>,
    replaced: Vec<Placed<Arc<str>>>,
    path_bytes: usize,
    full: bool,
}

impl Compiler {
    pub(crate) fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// Registers a file or resource, and returns the place that stands for all of it.
    pub(crate) fn source(&mut self, name: &str) -> Place {
        self.sources.push(text::escaped(name.as_bytes()).into());
        Place { source: self.sources.len() as u32 - 1, ..Place::default() }
    }

    /// Reports something that the source could not turn into a spec.
    pub(crate) fn error(&mut self, place: Place, message: impl Into<String>) {
        self.problems.error(place, message);
    }

    /// Whether there is neither a domain nor an error so far.
    pub(super) fn is_empty(&self) -> bool {
        self.set.domains.is_empty() && self.problems.errors == 0
    }

    /// The top level of a domain, which may have come up before.
    pub(crate) fn domain(&mut self, name: Placed<&str>) -> Parent {
        if name.value.is_empty() {
            self.error(name.place, "`domain` is missing or empty");
        }
        surprises::report_invisible("domain", name, &mut self.problems);
        let domains = &mut self.set.domains;
        let domain =
            *self.set.domain_indexes.entry(name.value.as_bytes().into()).or_insert_with(|| {
                domains.push(Domain {
                    name: name.value.into(),
                    index: domains.len(),
                    secret_keys: HashSet::default(),
                    reveals_values: false,
                });
                domains.len() - 1
            });
        Parent { domain, rule: None, depth: 0 }
    }

    /// Adds one rule. Unless it is past a limit, returns the parent for those nested in it.
    pub(crate) fn add(&mut self, parent: Parent, spec: RuleSpec) -> Option<Parent> {
        let index = self.compile(parent, spec);
        self.problems.current_rule = None;
        Some(Parent { rule: Some(index?), depth: parent.depth + 1, ..parent })
    }

    fn compile(&mut self, parent: Parent, spec: RuleSpec) -> Option<usize> {
        let path = self.path(parent, &spec)?;
        self.problems.current_rule = Some(path.clone());
        if parent.depth >= MAX_DEPTH {
            self.error(spec.place, format!("rules may nest at most {MAX_DEPTH} deep"));
            return None;
        }
        let selector = self.selector(parent, &spec);
        let replaces = self.note_names(&spec);
        let above = parent.rule.map(|index| &self.set.rules[index]);
        let index = self.set.rules.len();
        let domain = &self.set.domains[parent.domain].name;
        let lineage = spec.limits.iter().any(|limit| limit.per.is_some()).then(|| {
            let levels = above.into_iter().flat_map(|above| self.set.selectors(above));
            Lineage::new(domain, levels.chain([&selector]))
        });
        let policy =
            policy::compile(&spec.limits, lineage.as_ref(), self.options, &mut self.problems);
        super::blocks::check_modes(&spec, &mut self.problems);
        let mut rule = Rule {
            index,
            domain: domain.clone(),
            path,
            policy,
            replaces,
            shadow: spec.shadow_mode,
            quota: spec.quota_mode,
            origin: self.origin(spec.place),
            parent: parent.rule,
            groups_values: false,
            spellings: Spellings::default(),
            metric_detail: self.metric_detail(&spec, above),
            metadata: spec.metadata.filter(|metadata| !metadata.is_empty()),
            selector,
        };
        rule.spellings = Spellings::of(rule.limits());
        let uses_rate = rule.spellings.rate;
        let groups_values = self.set.selectors(&rule).any(|level| level.groups_values(uses_rate));
        self.set.rules.push(Rule { groups_values, ..rule });
        self.places.push(spec.place);
        self.members.entry(parent).or_default().push(index);
        Some(index)
    }

    /// None once there are too many rules.
    fn path(&mut self, parent: Parent, spec: &RuleSpec) -> Option<Arc<str>> {
        if self.full {
            return None;
        }
        let subnets = spec.cidr.iter().flat_map(|cidr| &cidr.value).copied();
        let written: Vec<_> = spec
            .value
            .into_iter()
            .chain(spec.regex)
            .chain(subnets)
            .map(|text| text.value)
            .collect();
        let mut path = path_segment(spec.key, written.join(",").as_bytes(), spec.secret);
        if let Some(above) = parent.rule {
            path = format!("{}.{path}", self.set.rules[above].path);
        }
        self.path_bytes += path.len();
        self.full = self.set.rules.len() == MAX_RULES || self.path_bytes > ALL_PATH_BYTES;
        if self.full {
            let mib = ALL_PATH_BYTES >> 20;
            let message =
                format!("there may be at most {MAX_RULES} rules, with {mib} MiB of paths");
            self.error(spec.place, message);
        }
        (!self.full).then(|| path.into())
    }

    fn selector(&mut self, parent: Parent, spec: &RuleSpec) -> Selector {
        let selector = Selector::new(spec, &mut self.problems);
        if let (Some(regex), MatchKind::Regex) = (spec.regex, selector.kind)
            && let Err(message) = self.patterns.regexes.add(&selector.text)
        {
            self.error(regex.place, message);
        }
        let domain = &mut self.set.domains[parent.domain];
        match spec.secret {
            Some(true) => drop(domain.secret_keys.insert(spec.key.as_bytes().into())),
            Some(false) => domain.reveals_values = true,
            None => {}
        }
        if spec.unreadable {
            return selector;
        }
        surprises::report(spec, &mut self.problems);
        if spec.key.is_empty() {
            self.error(spec.place, "`key` is missing or empty");
            return selector;
        }
        let identity = (parent, selector.key.clone(), selector.kind, selector.text.clone());
        match self.written.entry(identity) {
            Entry::Occupied(first) => {
                self.problems.clash(spec.place, *first.get(), "the same rule is written twice");
            }
            Entry::Vacant(slot) => drop(slot.insert(spec.place)),
        }
        selector
    }

    /// Remembers the names that the rule gives and replaces, and returns the latter.
    fn note_names(&mut self, spec: &RuleSpec) -> Vec<Arc<str>> {
        self.names.extend(spec.limits.iter().filter_map(|limit| limit.name).map(Box::from));
        let known = self.replaced.len();
        let names = spec.limits.iter().flat_map(|limit| &limit.replaces);
        self.replaced.extend(names.map(|name| name.place.holds(name.value.into())));
        self.replaced[known..].iter().map(|name| name.value.clone()).collect()
    }

    fn metric_detail(&self, spec: &RuleSpec, above: Option<&Rule>) -> MetricDetail {
        let inherits = |above| self.set.selectors(above).any(|selector| selector.value_to_metric);
        if spec.detailed_metric {
            MetricDetail::All
        } else if spec.value_to_metric || above.is_some_and(inherits) {
            MetricDetail::Chosen
        } else {
            MetricDetail::None
        }
    }

    fn origin(&self, place: Place) -> Origin {
        let source = self.sources[place.source as usize].clone();
        Origin { source, line: (place.line > 0).then_some(place.line) }
    }
}
