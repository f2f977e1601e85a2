//! A report as text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indicatif::HumanCount;

use super::report::{Counts, Report, ScenarioReport, Traffic};
use crate::rules::durations::in_words;

/// A heading, the count that makes the column worth showing unless it always is, and its text.
type Measure = (&'static str, Option<fn(&Counts) -> u64>, fn(&Counts) -> String);

const MEASURES: [Measure; 8] = [
    ("allowed", None, |it| HumanCount(it.allowed).to_string()),
    ("refused", None, |it| HumanCount(it.refused).to_string()),
    ("%", None, |it| format!("{:.1}", it.refused as f64 * 100.0 / it.requests().max(1) as f64)),
    ("elsewhere", Some(|it| it.refused_elsewhere), |it| {
        HumanCount(it.refused_elsewhere).to_string()
    }),
    ("shadow", Some(|it| it.shadow_refused), |it| HumanCount(it.shadow_refused).to_string()),
    ("delayed", Some(|it| it.delayed), |it| HumanCount(it.delayed).to_string()),
    ("mean delay", Some(|it| it.delayed), |it| in_words(it.total_delay_us / it.delayed.max(1))),
    ("max delay", Some(|it| it.delayed), |it| in_words(it.max_delay_us)),
];

/// What is counted, under which scenario, and the counts.
type TableRow<'a> = (&'a str, &'a str, &'a Counts);

impl Report {
    fn table(
        &self,
        out: &mut fmt::Formatter<'_>,
        heading: &str,
        lines: &[TableRow<'_>],
    ) -> fmt::Result {
        if lines.is_empty() {
            return Ok(());
        }
        let column = |heading: &str, cell: &dyn Fn(usize, &TableRow<'_>) -> String| {
            let cells = lines.iter().enumerate().map(|(index, line)| cell(index, line));
            std::iter::once(heading.to_owned()).chain(cells).collect::<Vec<_>>()
        };
        let mut columns = vec![column(heading, &|index, line| {
            let is_repeat = index > 0 && lines[index - 1].0 == line.0;
            if is_repeat { String::new() } else { line.0.to_owned() }
        })];
        if self.scenarios.len() > 1 {
            columns.push(column("under", &|_, line| line.1.to_owned()));
        }
        let labels = columns.len();
        for (heading, count, text) in MEASURES {
            if count.is_none_or(|count| lines.iter().any(|line| count(line.2) > 0)) {
                columns.push(column(heading, &|_, line| text(line.2)));
            }
        }
        let widest = |cells: &Vec<String>| cells.iter().map(|cell| cell.chars().count()).max();
        let widths: Vec<_> = columns.iter().filter_map(widest).collect();
        for row in 0..=lines.len() {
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
        for scenario @ ScenarioReport { name, refusal_reasons, .. } in &self.scenarios {
            for (reason, cause) in
                [("deadline", "--timeout"), ("max_held", "the cap on held calls")]
            {
                let count = refusal_reasons.get(reason).copied().unwrap_or(0);
                notes.extend(counted(
                    count,
                    &format!("refusals under {name} that are due to {cause}"),
                ));
            }
            notes.extend(counted(
                scenario.outlasted_lease,
                &format!("requests under {name} that outlasted their `lease`"),
            ));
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

fn counted(count: u64, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{what}: {}", HumanCount(count)))
}

impl Traffic {
    pub(super) fn notes(&self) -> Vec<String> {
        let first_bad_row = self.first_bad_row.as_deref().unwrap_or_default();
        let notes = [
            (self.messages, "lines that are no requests, such as start-up messages"),
            (self.rows_without_descriptor, "rows allowed for lack of any descriptor"),
            (self.rows_without_duration, "costs reported at the start, for lack of a --duration"),
            (self.rows_without_place, "requests that end at once, for lack of a --duration"),
            (self.bad_rows, &format!("bad rows skipped (the first is {first_bad_row})")),
            (self.late_rows, "rows replayed late, being further out of order than --reorder"),
        ];
        notes.into_iter().filter_map(|(count, what)| counted(count, what)).collect()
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

        let totals = self.scenarios.iter().map(|it| ("all requests", &*it.name, &it.total));
        self.table(out, "total", &totals.collect::<Vec<_>>())?;

        let rules: BTreeSet<_> = self.scenarios.iter().flat_map(|it| it.rules.keys()).collect();
        let rules = rules.into_iter().flat_map(|rule| {
            self.scenarios
                .iter()
                .filter_map(move |it| Some((&**rule, &*it.name, it.rules.get(rule)?)))
        });
        self.table(out, "rule", &rules.collect::<Vec<_>>())?;

        let clients = self.top_clients.iter().flat_map(|client| {
            let counts = self.scenarios.iter().zip(&client.scenarios);
            counts.map(|(scenario, counts)| (&*client.client, &*scenario.name, counts))
        });
        self.table(out, "client", &clients.collect::<Vec<_>>())?;

        self.scenarios.iter().try_for_each(|it| self.places_and_blocks(out, it))?;

        let notes = self.notes();
        if !notes.is_empty() {
            writeln!(out, "\nnote: {}", notes.join("\nnote: "))?;
        }
        Ok(())
    }
}
