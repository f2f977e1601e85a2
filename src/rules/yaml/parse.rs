//! Text to [`Tree`]. What aliases would expand to is measured on the way, so a bomb is refused
//! before anything is expanded.

use foldhash::HashMap;
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError};

use super::comments;
use super::manifest::Position;
use super::tree::{Kind, StoredNode, Tree};
use crate::rules::spec::{Place, Placed};
use crate::rules::{MAX_BYTES, MAX_DEPTH};

/// 64 MiB of ordinary rules hold about nine million.
const MAX_VALUES: usize = 10_000_000;
/// Aliases may add this many values, and beyond that multiply those written by `MAX_GROWTH`.
const FREE_VALUES: usize = 500_000;
const MAX_GROWTH: usize = 100;
/// Each level of rules is a list and a mapping, and as much again is left for metadata and merges.
const MAX_NESTING: usize = 4 * MAX_DEPTH;

/// On the low side: room that stays unused costs nothing.
const USUAL_BYTES_PER_VALUE: usize = 6;

/// What all files so far amount to.
#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    written: usize,
    expanded: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct Anchor {
    slot: u32,
    size: Size,
    height: usize,
}

/// A collection whose end has not come yet.
struct Open {
    slot: usize,
    anchor_id: usize,
    expanded_before: Size,
    height: usize,
}

struct Builder {
    tree: Tree,
    budget: Budget,
    open: Vec<Open>,
    anchors: HashMap<usize, Anchor>,
}

pub(super) fn parse(
    text: &str,
    source: u32,
    position: Position,
    budget: &mut Budget,
) -> Result<Tree, Placed<String>> {
    let outcome = match build(text, source, position, budget) {
        Err(Failure { at_a_comment: true, .. }) => {
            build(&comments::blanked(text), source, position, budget)
        }
        outcome => outcome,
    };
    outcome.map_err(|failure| failure.message)
}

struct Failure {
    message: Placed<String>,
    /// One with no space before it.
    at_a_comment: bool,
}

fn build(
    text: &str,
    source: u32,
    position: Position,
    budget: &mut Budget,
) -> Result<Tree, Failure> {
    let offset = |marker: &Marker| marker.byte_offset().unwrap_or_default() as u32;
    let place = |start: &Marker, end: &Marker| Place {
        source,
        line: position.line(start.line() as u32),
        start: offset(start),
        end: offset(end),
    };
    let mut builder = Builder {
        tree: Tree {
            source,
            slots: Vec::with_capacity(text.len() / USUAL_BYTES_PER_VALUE),
            texts: String::with_capacity(text.len()),
        },
        budget: *budget,
        open: Vec::new(),
        anchors: HashMap::default(),
    };
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| Failure {
            message: place(error.marker(), error.marker())
                .holds(syntax_message(&error, text, position)),
            at_a_comment: matches!(error.kind(), ErrorKind::CommentNotSeparated),
        })?;
        let place = place(&span.start, &span.end);
        builder
            .take(event, place)
            .map_err(|message| Failure { message: place.holds(message), at_a_comment: false })?;
    }
    *budget = builder.budget;
    Ok(builder.tree)
}

fn syntax_message(error: &ScanError, text: &str, position: Position) -> String {
    let mut message = format!("invalid YAML: {}", error.info());
    if text.lines().take(error.marker().line()).any(|line| line.starts_with("```")) {
        message += " (delete the lines with ```, which are Markdown)";
    }
    // It comes with text pasted from a web page, is invisible, and breaks a later line.
    if let Some(index) =
        text.lines().take(error.marker().line()).position(|it| it.contains('\u{a0}'))
    {
        let line = position.line(index as u32 + 1);
        message += &format!(" (line {line} has a no-break space, which is no space to YAML)");
    }
    message
}

impl Builder {
    fn take(&mut self, event: Event, place: Place) -> Result<(), String> {
        let (slot, expanded_before) = (self.tree.slots.len(), self.budget.expanded);
        let opened = |anchor_id| Open { slot, anchor_id, expanded_before, height: 0 };
        let single = Size { values: 1, bytes: 0 };
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_string = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !is_string;
                let from = self.tree.texts.len() as u32;
                // The parser spells an absent value as `~`.
                let is_absent = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                self.tree.texts.push_str(if is_absent { "" } else { &value });
                let kind = Kind::Scalar { from, to: self.tree.texts.len() as u32, plain };
                self.push(kind, place, Size { values: 1, bytes: value.len() }, 0)?;
                self.close(opened(anchor_id));
            }
            Event::Alias { anchor_id, .. } => {
                let anchor = self.anchors.get(&anchor_id).copied();
                let anchor = anchor.ok_or("an alias cannot be used inside its own anchor")?;
                self.push(Kind::Alias { target: anchor.slot }, place, anchor.size, anchor.height)?;
                self.close(Open { height: anchor.height, ..opened(0) });
            }
            Event::SequenceStart { anchor_id, .. } => {
                self.push(Kind::List { after: 0 }, place, single, 1)?;
                self.open.push(opened(anchor_id));
            }
            Event::MappingStart { anchor_id, .. } => {
                self.push(Kind::Map { after: 0 }, place, single, 1)?;
                self.open.push(opened(anchor_id));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some(open) = self.open.pop() {
                    if let Kind::List { after } | Kind::Map { after } =
                        &mut self.tree.slots[open.slot].kind
                    {
                        *after = slot as u32;
                    }
                    self.close(open);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, kind: Kind, place: Place, size: Size, height: usize) -> Result<(), String> {
        let Budget { written, expanded } = &mut self.budget;
        *written += 1;
        expanded.values += size.values;
        expanded.bytes += size.bytes;
        if self.open.len() + height > MAX_NESTING {
            return Err(format!(
                "this is nested too deep: rules may nest at most {MAX_DEPTH} deep"
            ));
        }
        if expanded.values > FREE_VALUES + MAX_GROWTH * *written {
            return Err(format!("aliases make the rules more than {MAX_GROWTH} times larger"));
        }
        if expanded.values > MAX_VALUES || expanded.bytes > MAX_BYTES {
            let mib = MAX_BYTES >> 20;
            return Err(format!(
                "with any aliases expanded, the rules pass {mib} MiB or {MAX_VALUES} YAML values"
            ));
        }
        self.tree.slots.push(StoredNode {
            kind,
            line: place.line,
            start: place.start,
            end: place.end,
        });
        Ok(())
    }

    fn close(&mut self, node: Open) {
        if let Some(parent) = self.open.last_mut() {
            parent.height = parent.height.max(node.height + 1);
        }
        if node.anchor_id != 0 {
            let (now, before) = (self.budget.expanded, node.expanded_before);
            let size = Size { values: now.values - before.values, bytes: now.bytes - before.bytes };
            let anchor = Anchor { slot: node.slot as u32, size, height: node.height };
            self.anchors.insert(node.anchor_id, anchor);
        }
    }
}
