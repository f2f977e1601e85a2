//! What `--suggest` found, and how that is printed.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

use super::report::Traffic;

/// Stands for the period in the figures of requests in flight.
pub(super) const INSTANT: &str = "instant";

/// It displays as a rule file, with the figures in comments.
#[derive(Debug, Serialize)]
pub(crate) struct Suggestion {
    #[serde(flatten)]
    pub(super) traffic: Traffic,
    pub(super) descriptors: Vec<DescriptorReport>,
    /// The text of a rule file.
    pub(super) rules: String,
}

#[derive(Debug, Serialize)]
pub(super) struct DescriptorReport {
    pub descriptor: String,
    pub clients: usize,
    /// How many of them the limits would have refused at least once.
    pub refused_clients: usize,
    pub peaks: Vec<Peaks>,
}

/// How the clients' peaks over one period are spread.
#[derive(Debug, Serialize)]
pub(super) struct Peaks {
    pub period: &'static str,
    pub median: u64,
    pub p99: u64,
    pub max: u64,
    /// `None` if the traffic is shorter than the period, and so says nothing about it.
    pub limit: Option<u64>,
}

impl fmt::Display for Suggestion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "# {}", self.traffic)?;
        for DescriptorReport { descriptor, clients, refused_clients, peaks } in &self.descriptors {
            let [refused, clients] = [refused_clients, clients].map(|&it| HumanCount(it as u64));
            writeln!(
                out,
                "#\n# {descriptor}: these limits would have refused {refused} of {clients} clients"
            )?;
            let mut line = |name: &str, cells: [String; 4]| {
                writeln!(out, "#   {name:<11}{}", cells.map(|cell| format!(" {cell:>11}")).concat())
            };
            line("peak in one", ["median", "p99", "max", "limit"].map(Into::into))?;
            for &Peaks { period, median, p99, max, limit } in peaks {
                let cells = [Some(median), Some(p99), Some(max), limit];
                line(
                    period,
                    cells.map(|it| it.map_or("none".into(), |it| HumanCount(it).to_string())),
                )?;
            }
        }
        let mut notes = self.traffic.notes();
        if self.descriptors.iter().flat_map(|it| &it.peaks).any(|it| it.limit.is_none()) {
            notes.push("a period that is longer than the traffic gets no limit".into());
        }
        if self.descriptors.iter().flat_map(|it| &it.peaks).any(|it| it.period == INSTANT) {
            notes.push(
                "`concurrent` needs Envoy to send x-tollbar-acquire and x-tollbar-release".into(),
            );
        }
        if !notes.is_empty() {
            writeln!(out, "#\n# note: {}", notes.join("\n# note: "))?;
        }
        write!(out, "\n{}", self.rules)
    }
}
