//! Files that people take for rule files. One line about what the file is helps more than an error
//! for each of its fields.

use super::fields::DOCUMENT;
use super::tree::{Node, Tree};
use crate::rules::spec::{Place, Placed};

const TEMPLATE: &str =
    "this is a template: render it first, as in `helm template CHART | tollbar check -`";
const HELM_VALUES: &str = "these are Helm values, not rules: render the chart, as in \
                           `helm template CHART -f VALUES | tollbar check -`";
const LIMITADOR: &str = "these are Limitador's limits, which tollbar does not read: write each \
                         `namespace` as a `domain`, each variable as a `key`, and `max_value` and \
                         `seconds` as a `rate`";
const OTHER: &str =
    "this is not a rule file, which has `domain` and `descriptors` at its top level";

const HELM_FIELDS: [&str; 8] = [
    "replicaCount",
    "replicas",
    "image",
    "resources",
    "service",
    "global",
    "nameOverride",
    "fullnameOverride",
];
/// A file with no more unknown fields than this is told about each.
const FEW_FIELDS: usize = 2;

/// The first template action in a file that does not parse, or that parses as `{{` does by
/// accident: as a mapping whose key is a mapping.
pub fn template(text: &str, tree: Option<&Tree>, whole: Place) -> Option<Placed<&'static str>> {
    let find_action = |line: &str| line.find("{{").or_else(|| line.find("{%"));
    let has_odd_key = |node: Node| {
        node.is_map() && !node.is_alias() && node.pairs().iter().any(|pair| pair.name.is_map())
    };
    find_action(text)?;
    if tree.is_some_and(|tree| !tree.nodes_from(0).any(has_odd_key)) {
        return None;
    }
    let mut start = 0;
    text.split_inclusive('\n').zip(1..).find_map(|(content, line)| {
        let line_start = start;
        start += content.len() as u32;
        let start = line_start + find_action(content.split('#').next()?)? as u32;
        Some(Place { line, start, end: start + 2, ..whole }.holds(TEMPLATE))
    })
}

/// What a document is, if it is clearly not rules.
pub fn document(node: Node) -> Option<&'static str> {
    let is_limitador = |limit: Node| limit.field("max_value").is_some();
    if node.field("limits").unwrap_or(node).one_or_many().any(is_limitador) {
        return Some(LIMITADOR);
    }
    if !node.is_map() || node.field("descriptors").is_some() {
        return None;
    }
    let pairs = node.pairs();
    let named = pairs.iter().filter_map(|pair| Some((pair.name.text()?, pair.value)));
    let fields: Vec<_> = named.filter(|(name, _)| !name.starts_with("x-")).collect();
    let is_known = |name: &str| DOCUMENT.names().iter().any(|it| name.eq_ignore_ascii_case(it));
    if fields.iter().any(|(name, _)| HELM_FIELDS.contains(name)) {
        Some(HELM_VALUES)
    } else if fields.iter().any(|(name, _)| is_known(name)) {
        None
    } else if fields.iter().any(|(_, value)| holds_rules(*value)) {
        Some(HELM_VALUES)
    } else {
        (fields.len() > FEW_FIELDS).then_some(OTHER)
    }
}

/// Whether a whole rule file stands somewhere inside, as YAML or as text.
fn holds_rules(node: Node) -> bool {
    match node.text() {
        Some(text) => text.contains("descriptors:"),
        None if node.is_list() => node.one_or_many().any(holds_rules),
        None => {
            (node.field("domain").is_some() && node.field("descriptors").is_some())
                || node.pairs().iter().any(|pair| holds_rules(pair.value))
        }
    }
}
