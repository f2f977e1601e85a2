//! A set of rules to try the traffic on.

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::Mapping;
use crate::algorithm::Algorithm;
use crate::rules::{self, RuleSet, SourceFile};

pub struct Scenario {
    pub name: String,
    pub(super) rules: RuleSet,
    pub(super) domain: String,
}

impl Scenario {
    /// `domain` may be left out if the rules have only one.
    pub fn new(name: String, rules: RuleSet, domain: Option<&str>) -> anyhow::Result<Self> {
        let known: Vec<&str> = rules.domains().iter().map(|domain| &*domain.name).collect();
        let domain = match (domain, &known[..]) {
            (Some(domain), _) if known.contains(&domain) => domain,
            (None, [only]) => only,
            _ => bail!("give --domain with one of the domains in {name}: {}", known.join(", ")),
        };
        Ok(Self { name, domain: domain.to_owned(), rules })
    }

    /// One limit for each of the mapping's descriptors. `size` is the burst or the queue.
    pub fn of_rate(
        rate: &str,
        algorithm: Algorithm,
        size: Option<u64>,
        mapping: &Mapping,
    ) -> anyhow::Result<Self> {
        let mut limit = json!({ "rate": rate, "algorithm": algorithm.name() });
        if let Some(size) = size {
            let field = if algorithm == Algorithm::LeakyBucket { "queue" } else { "burst" };
            limit[field] = size.into();
        }
        let mut file = json!({ "domain": "simulate" });
        for descriptor in &mapping.descriptors {
            let leaf = descriptor.0.iter().try_fold(&mut file, |node, (key, _)| child(node, key));
            leaf.context("cannot make a rule of --descriptor")?["rate_limit"] = limit.clone();
        }
        // JSON is YAML, so these rules pass the same validator as any others.
        let file = SourceFile { name: "--rate".into(), text: format!("{file:#}") };
        Self::new(algorithm.name().into(), rules::load(&[file], rules::Options::default())?, None)
    }
}

/// The rule for `key` under `node`, added if it is not there yet.
fn child<'a>(node: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let children =
        node.as_object_mut()?.entry("descriptors").or_insert(json!([])).as_array_mut()?;
    if children.iter().all(|child| child["key"] != key) {
        children.push(json!({ "key": key }));
    }
    children.iter_mut().find(|child| child["key"] == key)
}
