//! The fields that each kind of mapping takes, and what is said about any other.

use super::tree::{Node, Pair};
use crate::descriptor::text;
use crate::rules::problems::{Problems, suggestion};

pub(super) struct Shape {
    /// Finishes "this field belongs in ...".
    pub what: &'static str,
    pub upstream: &'static [&'static str],
    pub ours: &'static [&'static str],
}

pub(crate) const DOCUMENT: Shape =
    Shape { what: "the top level of a file", upstream: &["domain", "descriptors"], ours: &[] };
pub(crate) const RULE: Shape = Shape {
    what: "an item of `descriptors`",
    upstream: &[
        "key",
        "value",
        "rate_limit",
        "descriptors",
        "shadow_mode",
        "quota_mode",
        "share_threshold",
        "detailed_metric",
        "value_to_metric",
        "metadata",
    ],
    ours: &["regex", "cidr", "ip_prefix", "secret"],
};
pub(super) const LIMIT: Shape = Shape {
    what: "`rate_limit`",
    upstream: &["unit", "requests_per_unit", "unlimited", "name", "replaces"],
    ours: &[
        "rate",
        "algorithm",
        "burst",
        "queue",
        "pacing",
        "overdraft",
        "on_store_failure",
        "shadow_mode",
        "per",
        "timezone",
        "starts_on",
        "message",
        "concurrent",
        "lease",
        "block_for",
        "forget_after",
    ],
};
pub(crate) const REPLACED: Shape =
    Shape { what: "an item of `replaces`", upstream: &["name"], ours: &[] };
pub(crate) const IP_PREFIX: Shape =
    Shape { what: "`ip_prefix`", upstream: &[], ours: &["v4", "v6"] };

/// The shape that a field belongs in.
pub(crate) fn home_of(name: &str) -> Option<&'static Shape> {
    [&RULE, &LIMIT, &DOCUMENT, &IP_PREFIX].into_iter().find(|shape| shape.takes(name))
}

impl Shape {
    pub(super) fn names(&self) -> Vec<&'static str> {
        [self.upstream, self.ours].concat()
    }

    fn takes(&self, name: &str) -> bool {
        self.upstream.contains(&name) || self.ours.contains(&name)
    }
}

/// The known fields of one mapping.
pub(super) struct Fields<'a> {
    known: Vec<(&'a str, Pair<'a>)>,
    /// Some field has been reported, and may be the one that seems to be missing.
    pub has_errors: bool,
    /// A limit with `rate` or `concurrent` is not envoyproxy/ratelimit's, so nothing is overlooked.
    is_strict: bool,
}

impl<'a> Fields<'a> {
    pub(super) fn read(node: Node<'a>, shape: &Shape, problems: &mut Problems) -> Option<Self> {
        if !node.is_map() {
            let names = shape.names();
            let examples = names[..names.len().min(2)].join("` and `");
            let message = format!("{} must be a mapping, with `{examples}`", shape.what);
            problems.error(node.place(), message);
            return None;
        }
        let is_strict =
            shape.takes("rate") && node.field("rate").or(node.field("concurrent")).is_some();
        let mut fields = Self { known: Vec::new(), has_errors: false, is_strict };
        for pair in node.pairs() {
            let name = pair.name.text().unwrap_or_default();
            let needs_rate = name == "shadow_mode" && shape.takes("rate");
            if needs_rate && !is_strict {
                let message = "`shadow_mode` is ignored here: it belongs beside `rate_limit`, \
                               or in a limit that has `rate` or `concurrent`";
                problems.warning(pair.name.place(), message);
            } else if shape.takes(name) {
                fields.insert(name, pair, problems);
            } else if !(name.starts_with("x-") && shape.takes("domain")) {
                fields.has_errors |= refuse(name, pair, shape, is_strict, problems);
            }
        }
        Some(fields)
    }

    fn insert(&mut self, name: &'a str, pair: Pair<'a>, problems: &mut Problems) {
        match self.known.iter_mut().find(|(known, _)| *known == name) {
            Some((_, earlier)) => {
                if !earlier.merged && self.is_strict {
                    let message = format!("`{name}` is set twice");
                    problems.clash(pair.name.place(), earlier.name.place(), message);
                } else if !earlier.merged {
                    let message = format!("this `{name}` is ignored, since it is set again below");
                    problems.warning(earlier.name.place(), message);
                }
                *earlier = pair;
            }
            None => self.known.push((name, pair)),
        }
    }

    /// A field as written, even if it is null.
    pub(super) fn pair(&self, name: &str) -> Option<Pair<'a>> {
        self.known.iter().find(|(known, _)| *known == name).map(|(_, pair)| *pair)
    }

    /// A null counts as absent.
    pub(super) fn get(&self, name: &str) -> Option<Node<'a>> {
        self.pair(name).map(|pair| pair.value).filter(|value| !value.is_null())
    }
}

/// Reports a field that `shape` does not take, and returns whether that is an error.
fn refuse(name: &str, pair: Pair, shape: &Shape, is_strict: bool, problems: &mut Problems) -> bool {
    let message = match home_of(name) {
        // envoyproxy/ratelimit checks names against one list, wherever they stand.
        Some(home) if home.upstream.contains(&name) && !is_strict => {
            let message = format!("`{name}` is ignored here: it belongs in {}", home.what);
            problems.warning(pair.name.place(), message);
            return false;
        }
        Some(home) => format!("`{name}` belongs in {}", home.what),
        None if name == "<<" => "`<<` takes a mapping or a list of mappings".to_owned(),
        None => {
            let quoted = format!(" `{}`", text::escaped(name.as_bytes()));
            let quoted = if looks_like_a_field(pair) { &quoted } else { "" };
            format!("unknown field{quoted}: {}", suggestion(name, &shape.names()))
        }
    };
    problems.error(pair.name.place(), message);
    true
}

/// A slip such as `{value:secret}` or `{value: sec,ret}` turns a value into a name with no value.
pub(crate) fn looks_like_a_field(pair: Pair) -> bool {
    !pair.value.is_null() && pair.name.text().is_some_and(|name| !name.contains([':', '=']))
}
