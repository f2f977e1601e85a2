//! Tallies a document, with its aliases expanded.

use super::tree::Node;
use crate::breaks::WithBreaks;
use crate::rules::Tally;

/// Counts the rules under a document or a rule.
pub fn rules(node: Node, tally: &mut Tally) {
    for rule in items(node, "descriptors").with_breaks() {
        tally.rules += 1;
        for limit in items(rule, "rate_limit") {
            tally.replaced += items(limit, "replaces").count();
        }
        if let Some(node) = field(rule, "metadata") {
            metadata(node, tally);
        }
        rules(rule, tally);
    }
}

fn metadata(node: Node, tally: &mut Tally) {
    if node.is_map() {
        tally.metadata_collections += 1;
        node.pairs().into_iter().for_each(|pair| metadata(pair.value, tally));
    } else if node.is_list() {
        tally.metadata_collections += 1;
        node.one_or_many().for_each(|item| metadata(item, tally));
    } else {
        tally.metadata_scalars += 1;
    }
}

fn field<'a>(node: Node<'a>, name: &str) -> Option<Node<'a>> {
    let pairs = node.is_map().then(|| node.pairs())?;
    let last = pairs.into_iter().rfind(|pair| pair.name.text() == Some(name))?;
    Some(last.value).filter(|value| !value.is_null())
}

fn items<'a>(node: Node<'a>, name: &str) -> impl Iterator<Item = Node<'a>> {
    field(node, name).into_iter().flat_map(Node::one_or_many)
}
