//! Errors and warnings as people read them: the same in a terminal, a log and an xDS NACK.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// What is wrong with some rules. `Display`, `Debug` and `Serialize` never show a secret.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Diagnostics {
    /// Errors first, each kind in file order. The counts include those left out of this list.
    #[serde(rename = "diagnostics")]
    pub shown: Vec<Diagnostic>,
    pub errors: usize,
    pub warnings: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    #[serde(flatten)]
    pub location: Location,
    /// The earlier of two things that clash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Location {
    /// A file or an xDS resource.
    pub source: Arc<str>,
    /// From 1.
    pub line: Option<u32>,
    /// From 1, in characters.
    pub column: Option<usize>,
    /// The rule's path, where there are no lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<str>>,
    #[serde(skip)]
    pub(super) excerpt: Option<Excerpt>,
}

/// A line of a file in three pieces: before the mark, the mark, and after it.
#[derive(Clone)]
pub(super) struct Excerpt {
    pub column: usize,
    pub verbatim: [String; 3],
    /// None if the file did not parse, since nothing then tells which text is secret.
    pub masked: Option<[String; 3]>,
}

impl fmt::Debug for Excerpt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.masked.fmt(formatter)
    }
}

type ChooseText = fn(&Excerpt) -> Option<&[String; 3]>;

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    /// With the files' own text, secrets included: only for the person who owns them.
    pub fn for_terminal(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        self.render(&renderer, |excerpt| Some(&excerpt.verbatim))
    }

    fn render(&self, renderer: &Renderer, text: ChooseText) -> String {
        let mut blocks: Vec<_> =
            self.shown.iter().map(|shown| renderer.render(&shown.groups(text))).collect();
        let left_out = self.errors + self.warnings - self.shown.len();
        if left_out > 0 {
            blocks.push(format!("{left_out} more not shown"));
        }
        blocks.join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.render(&Renderer::plain(), |excerpt| excerpt.masked.as_ref()))
    }
}

impl std::error::Error for Diagnostics {}

impl Diagnostic {
    fn groups(&self, text: ChooseText) -> Vec<Group<'_>> {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        // The renderer would work the column out from the snippet, which is cut and masked. In the
        // title, the location also survives a log that keeps only first lines.
        let title = level.primary_title(format!("{}: {}", self.location, self.message));
        let mut groups = vec![title.elements(self.location.snippet(text))];
        if let Some(first) = &self.first {
            let title = Level::NOTE.secondary_title(format!("first written at {first}"));
            groups.push(title.elements(first.snippet(text)));
        }
        groups
    }
}

impl Location {
    fn snippet(&self, text: ChooseText) -> Option<Snippet<'_, Annotation<'_>>> {
        let pieces @ [before, mark, _] = text(self.excerpt.as_ref()?)?;
        let mark = AnnotationKind::Primary.span(before.len()..before.len() + mark.len());
        Some(Snippet::source(pieces.concat()).line_start(self.line? as usize).annotation(mark))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.source)?;
        match (self.line.zip(self.column), &self.rule) {
            (Some((line, column)), _) => write!(formatter, ":{line}:{column}"),
            (None, Some(rule)) => write!(formatter, ", rule {rule}"),
            (None, None) => Ok(()),
        }
    }
}
