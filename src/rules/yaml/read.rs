//! YAML nodes to specs.

use super::fields::{DOCUMENT, Fields, IP_PREFIX, LIMIT, REPLACED, RULE, Shape};
use super::scalars::Reader;
use super::tree::Node;
use crate::algorithm::Algorithm;
use crate::rules::policy::MAX_LIMITS;
use crate::rules::problems::Problems;
use crate::rules::spec::{IpPrefixSpec, LimitSpec, Placed, RuleSpec};
use crate::rules::{Compiler, MAX_DEPTH, OnStoreFailure, Pacing, Parent};

fn open<'a, 'p>(
    node: Node<'a>,
    shape: &Shape,
    problems: &'p mut Problems,
) -> Option<Reader<'a, 'p>> {
    Some(Reader { fields: Fields::read(node, shape, problems)?, problems })
}

pub(super) fn document(node: Node, compiler: &mut Compiler) {
    let Some(node) = Some(node).filter(|node| !node.is_null()) else { return };
    let Some(mut reader) = open(node, &DOCUMENT, &mut compiler.problems) else { return };
    let (name, rules) = (reader.text("domain"), reader.list("descriptors"));
    let is_extension = |name: Node| name.text().is_some_and(|name| name.starts_with("x-"));
    let domain = match name {
        Some(name) => compiler.domain(name),
        // A misspelt `domain` is reported already. The rules still get checked, under a name that
        // no other document has.
        None if reader.fields.has_errors => {
            compiler.domain(node.place().holds(&format!("{:?}", node.place())))
        }
        None if node.pairs().iter().all(|pair| is_extension(pair.name)) => return,
        None => compiler.domain(node.place().holds("")),
    };
    for node in rules {
        add(node, domain, compiler);
    }
}

/// One rule at a time, since a spec is far larger than the text it comes from.
fn add(node: Node, parent: Parent, compiler: &mut Compiler) {
    let Some((spec, nested)) = rule(node, &mut compiler.problems) else { return };
    let Some(parent) = compiler.add(parent, spec) else { return };
    for node in nested {
        add(node, parent, compiler);
    }
}

/// The rule, and those nested in it.
fn rule<'a>(
    node: Node<'a>,
    problems: &mut Problems,
) -> Option<(RuleSpec<'a>, impl Iterator<Item = Node<'a>> + use<'a>)> {
    let mut reader = open(node, &RULE, problems)?;
    let spec = RuleSpec {
        place: node.place(),
        key: reader.text("key").map_or("", |key| key.value),
        value: reader.text("value"),
        regex: reader.text("regex"),
        unreadable: reader.fields.has_errors,
        cidr: texts(&reader.fields, "cidr"),
        ip_prefix: reader.fields.get("ip_prefix").and_then(|node| ip_prefix(node, reader.problems)),
        share_threshold: reader.flag("share_threshold").filter(|on| on.value).map(|on| on.place),
        limits: limits(&mut reader),
        shadow_mode: reader.is_set("shadow_mode"),
        quota_mode: reader.is_set("quota_mode"),
        detailed_metric: reader.is_set("detailed_metric"),
        value_to_metric: reader.is_set("value_to_metric"),
        secret: reader.flag("secret").map(|secret| secret.value),
        metadata: reader.object("metadata"),
    };
    let nested = reader.list("descriptors");
    if !spec.unreadable {
        report_surprises(&spec, &mut reader);
    }
    Some((spec, nested))
}

/// Things that parse, and would not do what they seem to.
fn report_surprises(spec: &RuleSpec, Reader { fields, problems }: &mut Reader) {
    let written = |name| fields.pair(name).map(|pair| pair.name.place());
    // A template that rendered nothing must not widen a rule to every value.
    for (name, is_empty) in [("regex", spec.regex.is_none()), ("cidr", spec.cidr.is_none())] {
        if let Some(place) = written(name).filter(|_| is_empty) {
            problems.error(place, format!("`{name}` is empty"));
        }
    }
    let value = fields.pair("value").map(|pair| pair.value);
    if let Some(null) = value.filter(|value| value.is_null() && value.text() != Some("")) {
        problems
            .warning(null.place(), "a null `value` matches any value: quote it to match the text");
    }
    if fields.get("rate_limit").is_some() {
        return;
    }
    if let Some(place) = written("rate_limit") {
        problems.warning(place, "`rate_limit` is empty, so this rule limits nothing");
    }
    for (name, is_set) in [
        ("shadow_mode", spec.shadow_mode),
        ("quota_mode", spec.quota_mode),
        ("detailed_metric", spec.detailed_metric),
        ("metadata", spec.metadata.is_some()),
    ] {
        if let Some(place) = written(name).filter(|_| is_set) {
            let message =
                format!("`{name}` is ignored without `rate_limit`: nested rules do not inherit it");
            problems.warning(place, message);
        }
    }
}

/// One text, or a list of them.
fn texts<'a>(fields: &Fields<'a>, name: &str) -> Option<Placed<Vec<Placed<&'a str>>>> {
    let node = fields.get(name)?;
    let items = node.one_or_many().map(|item| item.place().holds(item.text().unwrap_or_default()));
    Some(node.place().holds(items.collect()))
}

fn ip_prefix(node: Node, problems: &mut Problems) -> Option<Placed<IpPrefixSpec>> {
    let mut reader = open(node, &IP_PREFIX, problems)?;
    Some(node.place().holds(IpPrefixSpec { v4: reader.number("v4"), v6: reader.number("v6") }))
}

fn limits<'a>(reader: &mut Reader<'a, '_>) -> Vec<LimitSpec<'a>> {
    let Some(node) = reader.fields.get("rate_limit") else { return Vec::new() };
    if node.one_or_many().next().is_none() {
        reader.problems.error(node.place(), "the list of limits is empty");
    }
    let mut limits = Vec::with_capacity(1);
    let written = node.one_or_many().filter_map(|item| limit(item, reader.problems));
    // One too many is enough for the compiler to refuse the list.
    limits.extend(written.take(MAX_LIMITS + 1));
    limits
}

fn limit<'a>(node: Node<'a>, problems: &mut Problems) -> Option<LimitSpec<'a>> {
    let mut reader = open(node, &LIMIT, problems)?;
    Some(LimitSpec {
        place: node.resolved().place(),
        name: reader.text("name").map(|name| name.value),
        replaces: (reader.list("replaces"))
            .filter_map(|item| replaced(item, reader.problems))
            .collect(),
        unlimited: reader.is_set("unlimited"),
        rate: reader.text("rate"),
        unit: reader.text("unit"),
        requests_per_unit: reader.number("requests_per_unit"),
        algorithm: reader.choice("algorithm", Algorithm::ALL, Algorithm::name),
        burst: reader.number("burst"),
        queue: reader.number("queue"),
        pacing: reader.choice("pacing", Pacing::ALL, Pacing::name),
        overdraft: reader.flag("overdraft"),
        shadow_mode: reader.is_set("shadow_mode"),
        on_store_failure: reader.choice(
            "on_store_failure",
            OnStoreFailure::ALL,
            OnStoreFailure::name,
        ),
        per: per(&mut reader),
        timezone: reader.text("timezone"),
        starts_on: reader.text("starts_on"),
        message: reader.text("message"),
        concurrent: reader.number("concurrent"),
        lease: reader.text("lease"),
        block_for: texts(&reader.fields, "block_for"),
        forget_after: reader.text("forget_after"),
        unreadable: reader.fields.has_errors,
    })
}

fn per<'a>(reader: &mut Reader<'a, '_>) -> Option<Placed<Vec<Placed<&'a str>>>> {
    let pair = reader.fields.pair("per")?;
    let key = |item: Node<'a>| {
        let text = item.text().filter(|text| !text.is_empty() && !item.is_null())?;
        Some(item.place().holds(text))
    };
    // With more keys than a rule has levels, one of these is wrong already.
    let keys: Option<_> = pair.value.one_or_many().take(MAX_DEPTH + 1).map(key).collect();
    if keys.is_none() {
        let message = "`per` must be a list of keys, or `[]` for one bucket for the whole rule";
        reader.refuse(pair.name.place(), message.into());
    }
    Some(pair.name.place().holds(keys?))
}

fn replaced<'a>(node: Node<'a>, problems: &mut Problems) -> Option<Placed<&'a str>> {
    let mut reader = open(node, &REPLACED, problems)?;
    reader.text("name").or((!reader.fields.has_errors).then(|| node.place().holds("")))
}
