//! Replays traffic through the limiter on a virtual clock.
//!
//! Rows come from [`read_rows`] or [`make_rows`]. [`run`] sorts them, decides each under every
//! [`Scenario`], and returns a [`Report`], which prints as text, JSON or an SVG.

mod clients;
mod input;
mod pattern;
mod reorder;
mod replay;
mod report;
mod row;
mod scenario;
mod svg;
mod tables;
mod time;
mod timeline;

use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::ensure;

use clients::{Numbers, Roster};
pub use input::{BadRow, Rows, read_rows};
pub use pattern::{Pattern, make_rows};
use reorder::Reorder;
use replay::Replay;
pub use report::Report;
pub use row::{DescriptorSpec, Mapping, Row, Source};
pub use scenario::Scenario;
pub use svg::Picture;
pub use time::TimeFormat;

use crate::algorithm::Micros;

/// Rows cross from the reading thread in batches, so that the channel costs nothing per row.
const BATCH_ROWS: usize = 1024;
const QUEUED_BATCHES: usize = 8;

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
    let mut replay = Replay::new(mapping, scenarios, options.timeout);
    let mut roster = Roster::new(mapping);
    let flaws = std::thread::scope(|scope| {
        let roster = &mut roster;
        let (sender, batches) = sync_channel(QUEUED_BATCHES);
        let reader = scope.spawn(move || send_in_order(rows, roster, options, &sender));
        batches
            .into_iter()
            .flatten()
            .try_for_each(|(row, clients)| replay.decide(&row, &clients))?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let report = replay.report(&roster, flaws, options);
    if let (0, Some(problem)) = (report.rows, &report.flaws.first_bad_row) {
        anyhow::bail!("every row is bad; the first is {problem}");
    }
    ensure!(report.rows > 0, "there are no rows to replay");
    ensure!(
        report.flaws.late_rows <= report.rows / 10,
        "{} of {} rows are far out of time order: sort them oldest first, or raise --reorder",
        report.flaws.late_rows,
        report.rows
    );
    Ok(report)
}

fn send_in_order(
    rows: Rows<'_>,
    roster: &mut Roster,
    options: &Options,
    sender: &SyncSender<Vec<(Row, Numbers)>>,
) -> anyhow::Result<report::Flaws> {
    let mut flaws = report::Flaws::default();
    let mut reorder = Reorder::new(options.reorder);
    let mut batch = Vec::new();
    let mut numbered = |row| {
        let clients = roster.numbers(&row);
        (row, clients)
    };
    for row in rows {
        match row {
            Ok(row) => batch.extend(reorder.push(row).map(&mut numbered)),
            Err(error) if options.skip_bad_rows && error.is::<BadRow>() => {
                flaws.bad_rows += 1;
                flaws.first_bad_row.get_or_insert_with(|| error.to_string());
            }
            Err(error) => return Err(error),
        }
        if batch.len() == BATCH_ROWS {
            sender.send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH_ROWS)))?;
        }
    }
    batch.extend(std::iter::from_fn(|| reorder.pop()).map(numbered));
    sender.send(batch)?;
    Ok(report::Flaws { late_rows: reorder.late, ..flaws })
}
