//! JSON Lines, such as Envoy's access log. Only the needed top-level fields are kept.

use std::borrow::Cow;
use std::fmt;
use std::io::BufRead;

use anyhow::{Context, anyhow};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::{SmallVec, smallvec};

use super::columns::{Column, RowBuilder};
use super::{BadRow, read_line};
use crate::tools::simulate::Row;

pub struct JsonRows<R> {
    input: R,
    builder: RowBuilder,
    line: Vec<u8>,
    line_number: u64,
    /// The columns that no row has had so far. Logs may leave out empty fields, so a misspelt
    /// name shows only at the end.
    unseen: Vec<usize>,
}

impl<R: BufRead> JsonRows<R> {
    pub fn new(input: R, builder: RowBuilder) -> Self {
        let unseen = (0..builder.columns.len()).collect();
        Self { input, builder, line: Vec::new(), line_number: 0, unseen }
    }

    fn row(&mut self) -> anyhow::Result<Row> {
        let line = str::from_utf8(&self.line).context("not valid UTF-8")?;
        let mut parser = serde_json::Deserializer::from_str(line.trim_ascii_end());
        let fields = parser.deserialize_map(Fields(&self.builder.columns));
        let fields = fields.and_then(|fields| parser.end().map(|()| fields)).map_err(|error| {
            let problem = error.to_string().replace("at line 1 column", "at column");
            anyhow!("not a JSON object on one line: {problem}")
        })?;
        self.unseen.retain(|&column| fields[column].is_none());
        let mut cells = SmallVec::<[_; 4]>::new();
        for field in fields {
            cells.push(field.map(|(_, value)| text_of(value)).transpose()?.flatten());
        }
        self.builder.build(|column| cells[column].as_deref().map(str::as_bytes))
    }
}

impl<R: BufRead> Iterator for JsonRows<R> {
    type Item = anyhow::Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.line_number += 1;
            return match read_line(&mut self.input, &mut self.line) {
                Err(error) => Some(Err(error.into())),
                Ok(false) => (self.unseen.pop()).map(|column| {
                    Err(anyhow!("no row has a field {}", self.builder.columns[column].wanted))
                }),
                Ok(true) if self.line.trim_ascii().is_empty() => continue,
                Ok(true) => Some(self.row().map_err(|it| BadRow::at(self.line_number, it))),
            };
        }
    }
}

/// A string that is copied only if it holds escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A string's content, or any other value as written, so that numbers lose no digits.
fn text_of(value: &RawValue) -> serde_json::Result<Option<Cow<'_, str>>> {
    Ok(match value.get() {
        "null" => None,
        json if json.starts_with('"') => Some(serde_json::from_str::<Text>(json)?.0),
        json => Some(json.into()),
    })
}

/// Finds each column's best-matching field, with its rank.
struct Fields<'a>(&'a [Column]);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = SmallVec<[Option<(usize, &'de RawValue)>; 4]>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields: Self::Value = smallvec![None; self.0.len()];
        while let Some(Text(key)) = map.next_key()? {
            let mut value = None;
            for (column, field) in self.0.iter().zip(&mut fields) {
                if let Some(rank) = column.rank(key.as_bytes())
                    && field.is_none_or(|(best, _)| rank < best)
                {
                    value = Some(value.map_or_else(|| map.next_value(), Ok)?);
                    *field = value.map(|value| (rank, value));
                }
            }
            if value.is_none() {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(fields)
    }
}
