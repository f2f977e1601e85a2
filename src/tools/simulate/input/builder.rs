//! Makes rows from cells, whatever format they came in.

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;

use super::address;
use super::columns::Column;
use crate::algorithm::{MILLISECOND, Micros};
use crate::descriptor::text::escaped;
use crate::rules::durations;
use crate::runtime::clock::micros;
use crate::tools::simulate::time::TimeParser;
use crate::tools::simulate::{Mapping, Row, Source};

/// The names tried for each of these columns, best first.
const TIME_NAMES: [&str; 9] = [
    "start_time",
    "timestamp",
    "time",
    "datetime",
    "time_iso8601",
    "time_local",
    "ts",
    "date",
    "t",
];
const DATE_NAMES: [&str; 3] = ["date", "start_date", "day"];
const DURATION_NAMES: [&str; 3] = ["duration", "duration_ms", "httpRequest.latency"];

enum Value {
    Constant(Bytes),
    Text { column: usize },
    Address { column: usize },
}

pub(super) struct RowBuilder {
    pub columns: Vec<Column>,
    date_column: usize,
    cost_column: Option<usize>,
    duration_column: Option<usize>,
    duration_unit: Micros,
    values: Vec<Value>,
    trusted_hops: usize,
    times: TimeParser,
    date_and_time: Vec<u8>,
}

impl RowBuilder {
    /// The index of the time column.
    pub(super) const TIME: usize = 0;

    pub(super) fn new(mapping: &Mapping) -> Self {
        let mut columns = Vec::new();
        let mut add = |column| {
            columns.push(column);
            columns.len() - 1
        };
        let named =
            |name: &Option<String>, option| Some(Column::required(&[name.as_ref()?], option));
        add(named(&mapping.time_column, "--time")
            .unwrap_or(Column::required(&TIME_NAMES, "--time")));
        let date_column =
            add(named(&mapping.date_column, "--date").unwrap_or(Column::optional(&DATE_NAMES)));
        let cost_option = if mapping.cost_is_reported { "--cost-after" } else { "--cost" };
        let cost_column = named(&mapping.cost_column, cost_option).map(&mut add);
        let duration_column = (mapping.cost_is_reported || mapping.holds_places).then(|| {
            let column = named(&mapping.duration_column, "--duration");
            add(column.unwrap_or(Column::optional(&DURATION_NAMES)))
        });
        let values = mapping.entries().map(|(key, source)| match source {
            Source::Constant(value) => Value::Constant(value.clone()),
            Source::Column(name) => {
                let names =
                    if name == address::NAMES[0] { &address::NAMES[..] } else { &[&**name] };
                let column = add(Column::required(names, "--descriptor KEY=COLUMN"));
                if address::may_name_a_client(key) || address::may_name_a_client(name) {
                    Value::Address { column }
                } else {
                    Value::Text { column }
                }
            }
        });
        Self {
            values: values.collect(),
            columns,
            date_column,
            cost_column,
            duration_column,
            duration_unit: mapping.duration_unit.unwrap_or(MILLISECOND),
            trusted_hops: mapping.trusted_hops,
            times: TimeParser::new(mapping.time_format.clone()),
            date_and_time: Vec::new(),
        }
    }

    /// `cell` gives the text in each of [`Self::columns`].
    pub(super) fn build<'a>(
        &mut self,
        cell: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> anyhow::Result<Row> {
        let cell = |column| cell(column).map(<[u8]>::trim_ascii).filter(|&text| text != b"-");
        let time = self.time(&cell)?;
        let cost = self.cost_column.and_then(cell).map(parse_cost).transpose()?;
        let duration = self.duration_column.and_then(cell);
        let duration = duration.map(|text| parse_duration(text, self.duration_unit)).transpose()?;
        let values = self.values.iter().map(|value| match *value {
            Value::Constant(ref value) => Some(&value[..]),
            Value::Text { column } => cell(column),
            Value::Address { column } => {
                cell(column).map(|text| address::of_client(text, self.trusted_hops))
            }
        });
        Ok(Row { time, cost, duration, values: values.collect() })
    }

    pub(super) fn time<'a>(
        &mut self,
        cell: &impl Fn(usize) -> Option<&'a [u8]>,
    ) -> anyhow::Result<Micros> {
        let time = cell(Self::TIME)
            .context("no time here (if it is in another column, name that with --time)")?;
        let is_time_of_day = matches!(time, [_, b':', ..] | [_, _, b':', ..]);
        if !is_time_of_day && !self.columns[self.date_column].is_required() {
            return self.times.parse(time);
        }
        let Some(date) = cell(self.date_column) else {
            return self.times.parse(time).map_err(|_| {
                anyhow!("the time `{}` has no date: name its column with --date", escaped(time))
            });
        };
        self.date_and_time.clear();
        // A spreadsheet may save a date with a time of day of its own.
        for part in [date.strip_suffix(b" 00:00:00").unwrap_or(date), b" ", time] {
            self.date_and_time.extend_from_slice(part);
        }
        self.times.parse(&self.date_and_time)
    }
}

fn parse_cost(cell: &[u8]) -> anyhow::Result<u64> {
    let text = str::from_utf8(cell).unwrap_or_default();
    if let Ok(cost) = text.parse() {
        return Ok(cost);
    }
    // `2.0` and `2e3` are plain enough, but `2.000` may be two or two thousand.
    let may_be_thousands = text.ends_with(".000");
    let cost = text.parse().unwrap_or(f64::NAN);
    ensure!(
        cost >= 0.0 && cost.fract() == 0.0 && !may_be_thousands,
        "the cost `{}` is not a whole number in plain digits",
        escaped(cell)
    );
    Ok(cost as u64)
}

/// A number of `unit`s, or a duration with a unit of its own.
fn parse_duration(cell: &[u8], unit: Micros) -> anyhow::Result<Micros> {
    let text = str::from_utf8(cell).unwrap_or_default();
    let span = match text.parse::<f64>() {
        Ok(count) if count >= 0.0 => (count * unit as f64).round() as Micros,
        _ => micros(durations::parse(text).map_err(|problem| {
            anyhow!("the duration `{}` is not a plain number: {problem}", escaped(cell))
        })?),
    };
    Ok(span.min(micros(durations::MAX_DURATION)))
}
