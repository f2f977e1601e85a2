//! Clients' settings as CSV, for spreadsheets to open and save.

use std::borrow::Cow;
use std::io::{BufReader, Read};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use serde_json::value::RawValue;

use super::table::columns::Column;
use super::table::lines::{UnixLines, read_line};
use super::table::{Header, MAX_TITLE_LINES, Records};
use crate::descriptor::text::escaped;
use crate::limiter::clients::MAX_SETTINGS;

/// Each is a field of a change in the admin API. The first two are required.
pub(crate) const COLUMNS: [&str; 15] = [
    "domain",
    "descriptor",
    "limit",
    "rate",
    "burst",
    "timezone",
    "starts_on",
    "kind",
    "units",
    "grant_id",
    "for",
    "until",
    "reason",
    "identity",
    "concurrent",
];
const REQUIRED_COLUMNS: usize = 2;
const NUMBER_COLUMNS: [&str; 3] = ["burst", "units", "concurrent"];
/// A spreadsheet runs a cell that starts with one of these. The last is the mark that stops it.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];
const GROUP_MARKS: [char; 7] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];
/// Far above any real row, and far below what the API takes in one call.
const MAX_ROW: usize = 256 << 10;

pub struct Sheet {
    pub rows: Vec<Row>,
    /// The headings that mean nothing here.
    pub ignored: Vec<String>,
}

pub struct Row {
    pub line: u64,
    /// As the API takes it. Text is the smallest form for a million of them.
    pub change: Box<RawValue>,
}

pub fn read(text: &str) -> anyhow::Result<Sheet> {
    let (required, optional) = COLUMNS.split_at(REQUIRED_COLUMNS);
    let columns: Vec<_> = (required.iter().map(|name| Column::named(name)))
        .chain(optional.iter().map(|name| Column::optional(&[name])))
        .collect();
    let mut input = BufReader::new(UnixLines::new(text.as_bytes()));
    let header = find_header(&mut input, &columns)?;
    header.check_unique(&columns, |_| true)?;
    let (mut records, mut rows) = (Records::new(input, &header), Vec::new());
    while records.advance()? {
        let line = records.line();
        anyhow::ensure!(
            rows.len() < MAX_SETTINGS,
            "line {line}: at most {MAX_SETTINGS} settings may be in force"
        );
        let change = change(&records, header.has_decimal_commas());
        rows.push(Row { line, change: change.with_context(|| format!("line {line}"))? });
    }
    Ok(Sheet { rows, ignored: header.unused_names() })
}

fn find_header(input: &mut BufReader<impl Read>, columns: &[Column]) -> anyhow::Result<Header> {
    let (mut line, mut nearest) = (Vec::new(), None::<Header>);
    for number in 1..=MAX_TITLE_LINES {
        if !read_line(input, &mut line)? {
            break;
        }
        let header = Header::parse(&line, number, columns);
        if header.is_complete(columns) {
            return Ok(header);
        }
        nearest = Some(header.or_better(nearest));
    }
    Err(match nearest {
        Some(header) if header.columns_found() > 0 => header.complaint(columns),
        // Any other line may be a row, which may hold a secret.
        Some(header) if header.width() > 0 => {
            anyhow!("no line names the columns, such as {}", COLUMNS[..4].join(","))
        }
        _ => anyhow!("the file is empty"),
    })
}

fn change(records: &Records<impl Read>, has_decimal_commas: bool) -> anyhow::Result<Box<RawValue>> {
    records.check()?;
    let mut change = serde_json::Map::new();
    for (at, name) in COLUMNS.into_iter().enumerate() {
        let cell = std::str::from_utf8(records.cell(at).unwrap_or_default())?.trim();
        let cell =
            cell.strip_prefix('\'').filter(|it| it.starts_with(FORMULA_STARTS)).unwrap_or(cell);
        let value: Value = match name {
            _ if cell.is_empty() => {
                ensure!(at >= REQUIRED_COLUMNS, "the {name} is missing");
                continue;
            }
            "rate" => ungrouped(cell, has_decimal_commas)?.into(),
            "starts_on" if let Some(day) = whole_number(cell) => day.to_string().into(),
            _ if NUMBER_COLUMNS.contains(&name) => {
                whole_number(&ungrouped(cell, has_decimal_commas)?)
                    .with_context(|| {
                        format!("`{name}` is {}, not a whole number", escaped(cell.as_bytes()))
                    })?
                    .into()
            }
            _ => cell.into(),
        };
        change.insert(name.into(), value);
    }
    let change = serde_json::value::to_raw_value(&change)?;
    ensure!(change.get().len() <= MAX_ROW, "the row is longer than {} KiB", MAX_ROW >> 10);
    Ok(change)
}

/// A column that is formatted for decimals has `20.00`.
fn whole_number(text: &str) -> Option<u64> {
    let (whole, decimals) = text.split_once(['.', ',']).unwrap_or((text, ""));
    whole.parse().ok().filter(|_| matches!(decimals, "" | "0" | "00"))
}

/// Takes the marks between thousands out of the number that `cell` starts with.
fn ungrouped(cell: &str, has_decimal_commas: bool) -> anyhow::Result<Cow<'_, str>> {
    let rest = cell.trim_start_matches(|it: char| it.is_ascii_digit() || GROUP_MARKS.contains(&it));
    let number = cell[..cell.len() - rest.len()].trim_end();
    let Some(mark) = number.chars().find(|it| !it.is_ascii_digit()) else { return Ok(cell.into()) };
    let groups: Vec<_> = number.split(mark).collect();
    let is_thousand =
        |group: &&str| group.len() == 3 && group.bytes().all(|it| it.is_ascii_digit());
    if !(1..=3).contains(&groups[0].len())
        || groups[0].starts_with('0')
        || !groups[1..].iter().all(is_thousand)
    {
        return Ok(cell.into());
    }
    if groups.len() == 2 && (mark == '.' || (mark == ',' && has_decimal_commas)) {
        bail!("the `{mark}` in {number} could mark thousands or decimals: leave it out");
    }
    Ok((groups.concat() + &cell[number.len()..]).into())
}

/// CSV lines of these fields of JSON objects, in which no text can run as a formula.
pub fn write(columns: &[&str], objects: impl Iterator<Item = Value>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for object in objects {
        writer.write_record(columns.iter().map(|&name| match &object[name] {
            Value::Null => String::new(),
            Value::String(text) if text.starts_with(FORMULA_STARTS) => format!("'{text}"),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sure_marks_between_thousands_are_dropped() {
        for (cell, expected) in [
            ("1,000,000/month", "1000000/month"),
            ("1.000.000 per month", "1000000 per month"),
            ("1\u{a0}000 / day", "1000 / day"),
            ("12'500", "12500"),
            ("1,000/s", "1000/s"),
            ("0.125/s", "0.125/s"),
            ("1,5/s", "1,5/s"),
            ("1.5M/month", "1.5M/month"),
        ] {
            assert_eq!(ungrouped(cell, false).unwrap(), expected);
        }
        assert!(ungrouped("1.500/s", false).is_err() && ungrouped("1,500/s", true).is_err());
    }
}
