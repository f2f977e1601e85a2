//! The line that a diagnostic quotes, as written and with secrets masked.
//!
//! Only a faulty file gets quoted, so its structure cannot be trusted to reveal every secret. The
//! masked line therefore shows only what is known to be harmless.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::fields::{home_of, looks_like_a_field};
use super::scalars::boolean;
use super::tree::{Node, Pair, Tree};
use crate::descriptor::text;
use crate::rules::diagnostics::Excerpt;
use crate::rules::problems::similarity;
use crate::rules::spec::Place;

/// Bytes of a long line that are quoted before, in and after the mark.
const CONTEXT: usize = 100;

/// A scalar that aliases put to several uses takes the last of these that applies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Secrecy {
    Unknown,
    Harmless,
    Secret,
}

#[derive(Default)]
pub(super) struct Quoter<'a> {
    sources: HashMap<u32, Source<'a>>,
    /// Those with `secret: true` in any file.
    secret_keys: OnceCell<HashSet<String>>,
}

struct Source<'a> {
    text: Cow<'a, str>,
    tree: Option<Tree>,
    /// How far a manifest indents the text.
    indent: usize,
    /// For each node of the tree.
    secrecy: OnceCell<Vec<Secrecy>>,
}

impl<'a> Quoter<'a> {
    pub(super) fn add(
        &mut self,
        source: u32,
        text: Cow<'a, str>,
        tree: Option<Tree>,
        indent: usize,
    ) {
        self.sources.insert(source, Source { text, tree, indent, secrecy: OnceCell::new() });
    }

    pub(super) fn quote(&self, place: Place) -> Option<Excerpt> {
        let trees = self.sources.values().filter_map(|source| source.tree.as_ref());
        let secret_keys =
            self.secret_keys.get_or_init(|| trees.flat_map(maps).filter_map(secret_key).collect());
        self.sources.get(&place.source)?.quote(place, secret_keys)
    }
}

impl Source<'_> {
    fn quote(&self, place: Place, secret_keys: &HashSet<String>) -> Option<Excerpt> {
        let (text, mark) = (&*self.text, place.range());
        let (before, after) = text.split_at_checked(mark.start).filter(|_| place.line > 0)?;
        let line_start = memchr::memrchr2(b'\n', b'\r', before.as_bytes()).map_or(0, |at| at + 1);
        let line_end =
            mark.start + memchr::memchr2(b'\n', b'\r', after.as_bytes()).unwrap_or(after.len());
        let within_line =
            |offset: usize| text.floor_char_boundary(offset.clamp(line_start, line_end));
        let mark_end = within_line(mark.end.clamp(mark.start, mark.start + CONTEXT));
        let pieces = [
            within_line(mark.start.saturating_sub(CONTEXT))..mark.start,
            mark.start..mark_end,
            mark_end..within_line(mark_end + CONTEXT),
        ];
        Some(Excerpt {
            column: self.indent + before[line_start..].chars().count() + 1,
            verbatim: pieces.clone().map(|piece| text[piece].to_owned()),
            masked: self
                .tree
                .as_ref()
                .map(|tree| pieces.map(|piece| self.masked(tree, piece, secret_keys))),
        })
    }

    fn masked(&self, tree: &Tree, piece: Range<usize>, secret_keys: &HashSet<String>) -> String {
        let secrecy = self.secrecy.get_or_init(|| classify(tree, secret_keys));
        let first = tree.slots.partition_point(|slot| (slot.start as usize) < piece.start);
        let (mut shown, mut done) = (String::new(), piece.start);
        // The node before the piece may reach into it.
        for node in tree.nodes_from(first.saturating_sub(1)) {
            let (Some(value), span) = (node.text(), tree.slots[node.index].range()) else {
                continue;
            };
            if span.start >= piece.end {
                break;
            }
            let span = span.start.max(done)..span.end.min(piece.end);
            if span.is_empty() || node.is_alias() {
                continue;
            }
            if !push_punctuation(&mut shown, &self.text[done..span.start]) {
                return shown;
            }
            done = span.end;
            match secrecy[node.index] {
                Secrecy::Harmless => shown.push_str(&self.text[span]),
                Secrecy::Secret => shown.push_str(&text::mask(value.as_bytes())),
                Secrecy::Unknown => shown.push_str("..."),
            }
        }
        push_punctuation(&mut shown, &self.text[done..piece.end]);
        shown
    }
}

/// Adds the text between scalars. It stops at a comment, which could say anything, and returns false.
fn push_punctuation(shown: &mut String, between: &str) -> bool {
    let code = between.split_once('#').map(|(code, _)| code.trim_end());
    shown.push_str(code.unwrap_or(between));
    code.is_none()
}

fn maps(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    tree.nodes_from(0).filter(|node| node.is_map() && !node.is_alias())
}

/// The key of a rule that has `secret: true`, or a misspelling of that.
fn secret_key(rule: Node) -> Option<String> {
    let declares = |pair: &Pair| {
        pair.name
            .text()
            .is_some_and(|name| name.starts_with(['s', 'S']) && similarity(name, "secret") > 0.9)
            && pair.value.text().and_then(boolean) != Some(false)
    };
    rule.pairs().iter().any(declares).then(|| Some(rule.field("key")?.text()?.to_owned()))?
}

fn classify(tree: &Tree, secret_keys: &HashSet<String>) -> Vec<Secrecy> {
    let mut secrecy = vec![Secrecy::Unknown; tree.slots.len()];
    let mut mark = |node: Node, level: Secrecy| {
        let slot = &mut secrecy[node.resolved().index];
        *slot = level.max(*slot);
    };
    for map in maps(tree) {
        let pairs = map.pairs();
        let keys = pairs.iter().filter(|pair| pair.name.text() == Some("key"));
        let of_values = keys.filter_map(|pair| pair.value.text()).map(|key| {
            if secret_keys.contains(key) || text::names_a_secret(key.as_bytes()) {
                Secrecy::Secret
            } else {
                Secrecy::Harmless
            }
        });
        let of_values = of_values.max().unwrap_or(Secrecy::Unknown);
        for pair in pairs {
            let name = pair.name.text().unwrap_or_default();
            let is_known = home_of(name).is_some();
            if is_known || looks_like_a_field(pair) {
                mark(pair.name, Secrecy::Harmless);
            }
            match name {
                "value" | "regex" | "cidr" => {
                    pair.value.one_or_many().for_each(|item| mark(item, of_values));
                }
                _ if is_known => mark(pair.value, Secrecy::Harmless),
                _ => {}
            }
        }
    }
    secrecy
}
