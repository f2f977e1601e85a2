//! Printing for a reader that may leave early, as `head` does.
//!
//! That is no failure: the rest is dropped, and the exit status still tells the command's result.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) fn print(text: impl Display) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub(crate) fn print_line(text: impl Display) -> io::Result<()> {
    print(format_args!("{text}\n"))
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print_line(serde_json::to_string_pretty(value)?)
}

/// One line of a JSON list that is written a piece at a time. End the list with [`JSON_LIST_END`].
pub(super) fn json_item(
    is_first: bool,
    item: &impl serde::Serialize,
) -> serde_json::Result<String> {
    Ok(format!("{}\n  {}", if is_first { '[' } else { ',' }, serde_json::to_string(item)?))
}

pub(super) const JSON_LIST_END: &str = "\n]\n";

/// What a command with `--json` prints.
pub(crate) fn print_either(
    as_json: bool,
    value: &impl serde::Serialize,
    text: impl Display,
) -> io::Result<()> {
    if as_json { print_json(value) } else { print(text) }
}

/// A line on standard error. If that fails, there is nowhere left to say so.
pub(crate) fn complain(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Drawn on standard error, if that is a terminal.
pub(super) fn progress(length: Option<u64>, template: &str) -> anyhow::Result<ProgressBar> {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}
