//! Log lines on standard error.

mod floods;
mod queue;

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) use floods::{Floods, Line, SUM_UP_EVERY};
pub(crate) use queue::{Flush, lost_lines};

/// The target of lines that are written whatever the level.
pub(crate) const AT_ANY_LEVEL: &str = "at_any_level";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub(crate) fn start(format: Format, level: LevelFilter) -> io::Result<Flush> {
    // Libraries stay at warnings: their debug lines are costly, and can quote headers and frames.
    let filter = Targets::new()
        .with_target("tollbar", level)
        .with_target(AT_ANY_LEVEL, LevelFilter::INFO)
        .with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| queue::Writer);
    let lines = match format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    queue::start()
}
