//! Finds the columns that a mapping names, and makes rows from their cells.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use bytes::Bytes;

use crate::descriptor::text::escaped;
use crate::tools::simulate::time::TimeParser;
use crate::tools::simulate::{Mapping, Row, Source};

/// The names tried for the time column, best first.
const TIME_NAMES: [&str; 7] = ["start_time", "timestamp", "time", "datetime", "ts", "date", "t"];
/// What Envoy's access log calls the value of the `remote_address` action.
const ADDRESS_NAMES: [&str; 2] =
    ["downstream_remote_address_without_port", "downstream_remote_address"];

/// A column that the mapping needs.
pub struct Column {
    /// For messages: what was looked for, and the option that changes it.
    pub wanted: String,
    names: Vec<Vec<u8>>,
}

/// Letter case and punctuation do not tell columns apart: `X-Api-Key` is `x_api_key`.
fn significant(name: &[u8]) -> impl Iterator<Item = u8> {
    let counts = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    name.iter().filter(counts).map(u8::to_ascii_lowercase)
}

impl Column {
    fn new(names: &[&str], option: &str) -> Self {
        Self {
            wanted: format!("`{}` (name another with {option})", names.join("` or `")),
            names: names.iter().map(|name| significant(name.as_bytes()).collect()).collect(),
        }
    }

    /// Lower is a better match.
    pub fn rank(&self, name: &[u8]) -> Option<usize> {
        // The first letter rules out most pairs, which matters for every key of every JSON row.
        let first = significant(name).next();
        self.names.iter().position(|own| {
            own.first().copied() == first && significant(name).eq(own.iter().copied())
        })
    }
}

enum Value {
    Constant(Bytes),
    Text {
        column: usize,
    },
    /// Logs give addresses with their ports, and descriptors without.
    Address {
        column: usize,
    },
}

/// Makes rows from the cells of [`Self::columns`], whatever format they came in.
pub struct RowBuilder {
    /// The time column is the first.
    pub columns: Vec<Column>,
    cost_column: Option<usize>,
    values: Vec<Value>,
    times: TimeParser,
}

impl RowBuilder {
    pub fn new(mapping: &Mapping) -> Self {
        let mut columns = Vec::new();
        let mut add = |names: &[&str], option| {
            columns.push(Column::new(names, option));
            columns.len() - 1
        };
        match &mapping.time_column {
            Some(name) => add(&[name], "--time"),
            None => add(&TIME_NAMES, "--time"),
        };
        let cost_column = mapping.cost_column.as_ref().map(|name| add(&[name], "--cost"));
        let values = mapping.entries().map(|(key, source)| match source {
            Source::Constant(value) => Value::Constant(value.clone()),
            Source::Column(name) => {
                let mut names = vec![name.as_str()];
                if name == "remote_address" {
                    names.extend(ADDRESS_NAMES);
                }
                let column = add(&names, "--descriptor KEY=COLUMN");
                if [key, name].iter().any(|name| name.to_lowercase().contains("addr")) {
                    Value::Address { column }
                } else {
                    Value::Text { column }
                }
            }
        });
        let values = values.collect();
        Self { columns, cost_column, values, times: TimeParser::new(mapping.time_format.clone()) }
    }

    pub fn build<'a>(&mut self, cell: impl Fn(usize) -> Option<&'a [u8]>) -> anyhow::Result<Row> {
        let cell = |column| cell(column).map(<[u8]>::trim_ascii).filter(|&text| text != b"-");
        let time =
            cell(0).context("no time here (if it is in another column, name that with --time)")?;
        let time = self.times.parse(time)?;
        let cost = self.cost_column.map(|column| cell(column).map(parse_cost).transpose());
        let cost = cost.transpose()?;
        let values = self.values.iter().map(|value| match *value {
            // Envoy drops a descriptor whose cost is missing.
            _ if cost == Some(None) => None,
            Value::Constant(ref value) => Some(value.clone()),
            Value::Text { column } => cell(column).map(Bytes::copy_from_slice),
            Value::Address { column } => cell(column).map(without_port).map(Bytes::copy_from_slice),
        });
        Ok(Row { time, cost: cost.flatten(), values: values.collect() })
    }
}

fn without_port(value: &[u8]) -> &[u8] {
    let text = str::from_utf8(value).ok().filter(|text| text.parse::<SocketAddr>().is_ok());
    let host = text.and_then(|text| text.rsplit_once(':'));
    host.map_or(value, |(host, _)| host.trim_matches(['[', ']']).as_bytes())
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
