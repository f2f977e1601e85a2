//! Rule files inside Kubernetes manifests.

use super::tree::{Node, Tree};
use crate::rules::problems::similarity;

/// Where the lines of a text stand in the file that holds it.
#[derive(Clone, Copy)]
pub(super) enum Position {
    /// Line for line, below this many others and indented by this much.
    Block { lines_above: u32, indent: usize },
    /// In a quoted or folded scalar that starts on this line.
    Scalar { line: u32 },
}

impl Position {
    pub(crate) const WHOLE_FILE: Self = Self::Block { lines_above: 0, indent: 0 };

    pub(super) fn line(self, own_line: u32) -> u32 {
        match self {
            Self::Block { lines_above, .. } => lines_above + own_line,
            Self::Scalar { line } => line,
        }
    }

    pub(super) fn indent(self) -> usize {
        match self {
            Self::Block { indent, .. } => indent,
            Self::Scalar { .. } => 0,
        }
    }
}

pub(crate) fn is_object(document: Node) -> bool {
    document.field("kind").is_some() && !has_rule_fields(document)
}

pub(crate) fn has_rule_fields(document: Node) -> bool {
    ["domain", "descriptors"].iter().any(|name| document.field(name).is_some())
}

/// The files in an object's ConfigMaps that could be rules. `text` is the whole manifest.
pub(super) fn files(object: Node, text: &str, found: &mut Vec<(String, Position)>) {
    // The items of a `ConfigMapList` do not repeat their kind.
    match object.field("kind").and_then(Node::text).unwrap_or("ConfigMap") {
        "List" | "ConfigMapList" => {
            let items = object.field("items").into_iter().flat_map(Node::one_or_many);
            items.for_each(|item| files(item, text, found));
        }
        "ConfigMap" => {
            let data = object.field("data").filter(|data| data.is_map());
            for file in data.into_iter().flat_map(Node::pairs).map(|pair| pair.value.resolved()) {
                let could_be_rules =
                    |it: &&str| it.contains("domain") || it.contains("descriptors");
                if let Some(content) = file.text().filter(could_be_rules) {
                    found.push((content.to_owned(), position(file, content, text)));
                }
            }
        }
        _ => {}
    }
}

/// The parser marks a block scalar from its first line that is not empty.
fn position(file: Node, content: &str, text: &str) -> Position {
    let place = file.place();
    let written = text.get(place.range()).unwrap_or_default();
    let filled = content.trim_start_matches('\n');
    let is_same = |(one, other): (&str, &str)| one.trim() == other.trim();
    if !written.lines().zip(filled.lines()).all(is_same) {
        return Position::Scalar { line: place.line };
    }
    let empty_lines = (content.len() - filled.len()) as u32;
    let before = text.as_bytes()[..place.start as usize].iter().rev();
    Position::Block {
        lines_above: place.line.saturating_sub(empty_lines + 1),
        indent: before.take_while(|byte| **byte == b' ').count(),
    }
}

/// Tells rules, even faulty ones, from the other files that ConfigMaps hold.
pub(crate) fn holds_rules(content: &str, tree: Option<&Tree>) -> bool {
    let has_limits = content.contains("rate_limit");
    let Some(tree) = tree else {
        let starts_a_line = |name| content.lines().any(|line| line.trim_start().starts_with(name));
        return starts_a_line("domain:") && (has_limits || starts_a_line("descriptors:"));
    };
    let is_rule_field = |name: &str| name == "domain" || similarity(name, "descriptors") > 0.9;
    tree.documents().any(|document| {
        let has_no_other_field =
            || document.pairs().iter().all(|pair| pair.name.text().is_some_and(is_rule_field));
        document.field("descriptors").is_some()
            || (document.field("domain").is_some() && (has_limits || has_no_other_field()))
    })
}
