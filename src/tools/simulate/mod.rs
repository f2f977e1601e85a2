//! Replays traffic through the limiter on a virtual clock.
//!
//! Rows come from [`read_rows`] or [`make_rows`]. [`run`] sorts them, decides each under every
//! [`Scenario`], and returns a [`Report`], which prints as text, JSON or an SVG. [`suggest`] finds
//! limits for the same rows instead.

mod clients;
mod feed;
mod input;
mod pattern;
mod peaks;
mod places_and_blocks;
mod reorder;
mod replay;
mod report;
mod row;
mod rule_tree;
mod scenario;
mod suggest;
mod suggestion;
mod svg;
mod tables;
mod time;
mod timeline;
mod trial;
mod values;

use anyhow::ensure;

pub use input::{BadRow, read_rows};
pub(crate) use input::{Rows, Template};
pub(crate) use pattern::{Pattern, make_rows};
use replay::Replay;
pub(crate) use report::Report;
pub(crate) use row::{DescriptorSpec, Source};
pub use row::{Mapping, Row};
pub(crate) use scenario::Scenario;
pub(crate) use suggest::{Share, suggest};
pub(crate) use svg::Picture;
pub(crate) use time::TimeFormat;

use crate::algorithm::Micros;

#[derive(Clone, Debug)]
pub struct Options {
    /// How many rows out of place a row may be.
    pub reorder: usize,
    pub skip_bad_rows: bool,
    /// Envoy's timeout for the call, which bounds how long a leaky bucket may hold it.
    pub timeout: Option<Micros>,
    /// How many clients the report lists.
    pub top: usize,
    pub show_secrets: bool,
}

/// `rows` must have been made with `mapping`.
pub fn run(
    rows: Rows<'_>,
    mapping: &Mapping,
    scenarios: Vec<Scenario>,
    options: &Options,
) -> anyhow::Result<Report> {
    let mut replay = Replay::new(mapping, scenarios, options.timeout)?;
    let (traffic, roster) =
        feed::feed(rows, mapping, options, |row, clients| replay.decide(row, clients))?;
    let report = replay.report(traffic, &roster, options);
    let reasons: Option<Vec<_>> = report.scenarios.iter().map(|it| it.unmatched.clone()).collect();
    ensure!(
        reasons.is_none(),
        "no row matched any rule: check --descriptor\n  {}",
        reasons.unwrap_or_default().concat().join("\n  ")
    );
    Ok(report)
}
