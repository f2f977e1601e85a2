//! Tallies a document, with its aliases expanded.

use super::tree::Node;
use crate::rules::Census;

/// Counts the rules under a document or a rule.
pub(super) fn rules(node: Node, census: &mut Census) {
    for rule in items(node, "descriptors") {
        census.rules += 1;
        for limit in items(rule, "rate_limit") {
            census.replaced += items(limit, "replaces").count();
        }
        if let Some(node) = rule.field("metadata") {
            metadata(node, census);
        }
        rules(rule, census);
    }
}

fn metadata(node: Node, census: &mut Census) {
    if node.is_map() {
        census.metadata_collections += 1;
        node.pairs().into_iter().for_each(|pair| metadata(pair.value, census));
    } else if node.is_list() {
        census.metadata_collections += 1;
        node.one_or_many().for_each(|item| metadata(item, census));
    } else {
        census.metadata_scalars += 1;
    }
}

fn items<'a>(node: Node<'a>, name: &str) -> impl Iterator<Item = Node<'a>> {
    node.field(name).into_iter().flat_map(Node::one_or_many)
}
