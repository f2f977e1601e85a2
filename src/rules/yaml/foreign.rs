//! Files that people take for rule files. One line about what the file is helps more than an error
//! for each of its fields.

use super::fields::DOCUMENT;
use super::tree::{Node, Tree};
use crate::rules::spec::{Place, Placed};

pub(crate) const TEMPLATE: &str =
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

/// The template action that explains why a file does not parse, or why it parses as `{{` does by
/// accident: as a mapping whose key is a mapping. Any other `{{` is just text, as in an alert.
pub(super) fn template(text: &str, tree: &Result<Tree, Placed<String>>) -> Option<Place> {
    let find_action = |text: &str| text.find("{{").or_else(|| text.find("{%"));
    find_action(text)?;
    let has_odd_key = |node: &Node| {
        node.is_map() && !node.is_alias() && node.pairs().iter().any(|pair| pair.name.is_map())
    };
    let fault = match tree {
        Ok(tree) => tree.nodes_from(0).find(has_odd_key)?.place(),
        Err(error) => error.place,
    };
    // The parser may notice only on the line after the action.
    let (before, after) = text.split_at_checked(fault.start as usize)?;
    let start = before.rmatch_indices('\n').nth(1).map_or(0, |(at, _)| at + 1);
    let end = before.len() + after.find('\n').unwrap_or(after.len());
    find_action(&text[start..end]).map(|_| fault)
}

/// What a document is, if it is clearly not rules.
pub(super) fn document(node: Node) -> Option<&'static str> {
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
