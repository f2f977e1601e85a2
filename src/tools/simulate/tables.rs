//! A report as text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indicatif::HumanCount;

use super::report::{Counts, Report, ScenarioReport, Traffic};
use crate::rules::durations::in_words;

type Cell = fn(&Counts) -> String;

const ALWAYS_SHOWN: [(&str, Cell); 3] = [
    ("allowed", |it| HumanCount(it.allowed).to_string()),
    ("refused", |it| HumanCount(it.refused).to_string()),
    ("%", |it| format!("{:.1}", it.refused as f64 * 100.0 / it.requests().max(1) as f64)),
];
const DELAYS: [(&str, Cell); 3] = [
    ("delayed", |it| HumanCount(it.delayed).to_string()),
    ("mean delay", |it| in_words(it.total_delay_us / it.delayed.max(1))),
    ("max delay", |it| in_words(it.max_delay_us)),
];

struct TableRow<'a> {
    /// What is counted.
    name: &'a str,
    scenario: &'a str,
    counts: &'a Counts,
}

impl ScenarioReport {
    fn row<'a>(&'a self, name: &'a str, counts: &'a Counts) -> TableRow<'a> {
        TableRow { name, scenario: &self.name, counts }
    }
}

/// The heading and cell of each column of numbers that has something to show.
fn numbers(rows: &[TableRow<'_>]) -> Vec<(&'static str, Cell)> {
    let has = |count: fn(&Counts) -> u64| rows.iter().any(|row| count(row.counts) > 0);
    let mut columns = ALWAYS_SHOWN.to_vec();
    if has(|it| it.refused_elsewhere) {
        columns.push(("elsewhere", |it| HumanCount(it.refused_elsewhere).to_string()));
    }
    if has(|it| it.shadow_refused) {
        columns.push(("shadow", |it| HumanCount(it.shadow_refused).to_string()));
    }
    if has(|it| it.delayed) {
        columns.extend(DELAYS);
    }
    columns
}

impl Report {
    fn table<'a>(
        &self,
        out: &mut fmt::Formatter<'_>,
        heading: &str,
        rows: impl Iterator<Item = TableRow<'a>>,
    ) -> fmt::Result {
        let rows: Vec<_> = rows.collect();
        if rows.is_empty() {
            return Ok(());
        }
        let column = |heading: &str, cell: &dyn Fn(usize) -> String| {
            std::iter::once(heading.to_owned()).chain((0..rows.len()).map(cell)).collect::<Vec<_>>()
        };
        let mut columns = vec![column(heading, &|at| {
            let is_repeat = at > 0 && rows[at - 1].name == rows[at].name;
            if is_repeat { String::new() } else { rows[at].name.into() }
        })];
        if self.scenarios.len() > 1 {
            columns.push(column("under", &|at| rows[at].scenario.into()));
        }
        let labels = columns.len();
        for (heading, cell) in numbers(&rows) {
            columns.push(column(heading, &|at| cell(rows[at].counts)));
        }
        let widest = |cells: &Vec<String>| cells.iter().map(|cell| cell.chars().count()).max();
        let widths: Vec<_> = columns.iter().filter_map(widest).collect();
        for row in 0..=rows.len() {
            for (index, (cells, &width)) in columns.iter().zip(&widths).enumerate() {
                match index {
                    0 => write!(out, "\n{:<width$}", cells[row])?,
                    _ if index < labels => write!(out, "  {:<width$}", cells[row])?,
                    _ => write!(out, "  {:>width$}", cells[row])?,
                }
            }
        }
        writeln!(out)
    }

    /// Nothing for a scenario that used neither.
    fn places_and_blocks(&self, out: &mut fmt::Formatter<'_>, of: &ScenarioReport) -> fmt::Result {
        if of.peak_places.is_empty() && of.blocks_started.is_empty() {
            return Ok(());
        }
        let under =
            if self.scenarios.len() > 1 { format!(" under {}", of.name) } else { "".into() };
        writeln!(out)?;
        for (heading, list) in [
            ("refusals by reason", listed(&of.refusal_reasons)),
            ("blocks started", listed(&of.blocks_started)),
            ("peak places of one client", listed(&of.peak_places)),
        ] {
            if !list.is_empty() {
                writeln!(out, "{heading}{under}: {list}")?;
            }
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = self.traffic.notes();
        for scenario @ ScenarioReport { name, .. } in &self.scenarios {
            let refused = |reason| scenario.refusal_reasons.get(reason).copied().unwrap_or(0);
            let due_to = |cause| format!("refusals under {name} that are due to {cause}");
            notes.extend(count_notes([
                (refused("deadline"), &due_to("--timeout")),
                (refused("max_held"), &due_to("the cap on held calls")),
                (
                    scenario.outlasted_lease,
                    &format!("requests under {name} that outlasted their `lease`"),
                ),
            ]));
            if let Some(reasons) = &scenario.unmatched {
                notes.push(format!("no row matched any rule in {name}: {}", reasons.join("; ")));
            }
            if scenario.expects_reports {
                notes.push(format!(
                    "a limit in {name} has overdraft: if costs are known only after the response, \
                     use --cost-after"
                ));
            }
        }
        notes
    }
}

fn listed(counts: &BTreeMap<impl fmt::Display, u64>) -> String {
    let items = counts.iter().map(|(name, &count)| format!("{name} {}", HumanCount(count)));
    items.collect::<Vec<_>>().join(", ")
}

/// A note for each count that is above 0.
fn count_notes<const N: usize>(counts: [(u64, &str); N]) -> Vec<String> {
    let noted = counts.into_iter().filter(|&(count, _)| count > 0);
    noted.map(|(count, what)| format!("{what}: {}", HumanCount(count))).collect()
}

impl Traffic {
    pub(super) fn notes(&self) -> Vec<String> {
        let first_bad_row = self.first_bad_row.as_deref().unwrap_or_default();
        count_notes([
            (self.messages, "lines that are no requests, such as start-up messages"),
            (self.rows_without_descriptor, "rows allowed for lack of any descriptor"),
            (self.rows_without_duration, "costs reported at the start, for lack of a --duration"),
            (self.rows_without_place, "requests that end at once, for lack of a --duration"),
            (self.bad_rows, &format!("bad rows skipped (the first is {first_bad_row})")),
            (self.late_rows, "rows replayed late, being further out of order than --reorder"),
        ])
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, clients) = (HumanCount(self.rows), HumanCount(self.clients as u64));
        write!(out, "requests: {rows}   clients: {clients}   span: {}", in_words(self.span_us))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.traffic)?;

        let totals = self.scenarios.iter().map(|it| it.row("all requests", &it.total));
        self.table(out, "total", totals)?;

        let rules: BTreeSet<_> = self.scenarios.iter().flat_map(|it| it.rules.keys()).collect();
        let rules = rules.into_iter().flat_map(|rule| {
            self.scenarios.iter().filter_map(move |it| Some(it.row(rule, it.rules.get(rule)?)))
        });
        self.table(out, "rule", rules)?;

        let clients = self.top_clients.iter().flat_map(|client| {
            let counts = self.scenarios.iter().zip(&client.scenarios);
            counts.map(|(scenario, counts)| scenario.row(&client.client, counts))
        });
        self.table(out, "client", clients)?;

        self.scenarios.iter().try_for_each(|it| self.places_and_blocks(out, it))?;

        let notes = self.notes();
        if !notes.is_empty() {
            writeln!(out, "\nnote: {}", notes.join("\nnote: "))?;
        }
        Ok(())
    }
}
