//! A set of rules to try the traffic on.

use anyhow::anyhow;

use super::Mapping;
use super::rule_tree::{RuleTree, scalar};
use crate::algorithm::Algorithm;
use crate::rules::{Rule, RuleLimit, RuleSet};
use crate::tools::offline::choose_domain;

pub struct Scenario {
    pub name: String,
    pub(super) rules: RuleSet,
    pub(super) domain: String,
}

impl Scenario {
    /// `domain` may be left out if the rules have only one.
    pub fn new(name: String, rules: RuleSet, domain: Option<&str>) -> anyhow::Result<Self> {
        let domain = choose_domain(&rules, domain)
            .map_err(|known| anyhow!("give --domain with one of the domains in {name}: {known}"))?;
        Ok(Self { name, domain, rules })
    }

    pub(crate) fn has_concurrent_limits(&self) -> bool {
        self.limits().any(|it| it.limit.algorithm == Algorithm::Concurrent)
    }

    /// Those of its domain.
    pub(super) fn limits(&self) -> impl Iterator<Item = &RuleLimit> {
        self.rules.rules().iter().filter(|rule| *rule.domain == self.domain).flat_map(Rule::limits)
    }

    /// One limit for each of the mapping's descriptors. `size` is the burst or the queue.
    pub(crate) fn of_rate(
        rate: &str,
        algorithm: Algorithm,
        size: Option<u64>,
        mapping: &Mapping,
    ) -> anyhow::Result<Self> {
        let field = if algorithm == Algorithm::LeakyBucket { "queue" } else { "burst" };
        let size = size.map(|size| format!(", {field}: {size}")).unwrap_or_default();
        let limit = format!("{{ rate: {}, algorithm: {algorithm}{size} }}", scalar(rate));
        let mut tree = RuleTree::default();
        for descriptor in &mapping.descriptors {
            tree.add(descriptor, |_| false, vec![limit.clone()]);
        }
        Self::new(algorithm.name().into(), tree.load("--rate", "simulate")?, None)
    }
}
