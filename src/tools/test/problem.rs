//! A failure or a mistake, shown at its line of the file.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_saphyr::Location;

/// How much of a long line is quoted, in characters.
const MAX_QUOTED: usize = 200;

pub(super) struct Problem {
    pub at: Location,
    pub message: String,
}

impl Problem {
    pub(super) fn new(at: Location, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    /// `file:line: message`, above that line. It lacks the leading `error:`.
    pub(super) fn render(&self, file: &str, lines: &[&str]) -> String {
        let number = self.at.line() as usize;
        let line = lines.get(number.wrapping_sub(1));
        // It comes with text pasted from a web page, and is invisible.
        let has_odd_space = line.is_some_and(|line| line.contains('\u{a0}'));
        let hint = if has_odd_space { " (this line has a no-break space)" } else { "" };
        let title = format!("{file}:{number}: {}{hint}", self.message);
        let line = line.map(|line| {
            let offset =
                |characters| line.char_indices().nth(characters).map_or(line.len(), |it| it.0);
            let column = (self.at.column() as usize).saturating_sub(1);
            let (from, mark) = (offset(column.saturating_sub(MAX_QUOTED)), offset(column));
            let mark = AnnotationKind::Primary.span(mark - from..mark - from);
            Snippet::source(&line[from..offset(column + MAX_QUOTED)])
                .line_start(number)
                .annotation(mark)
        });
        let text = Renderer::plain().render(&[Level::ERROR.primary_title(title).elements(line)]);
        text.strip_prefix("error: ").unwrap_or(&text).to_owned()
    }
}
