//! JSON Lines, such as Envoy's access log. Only the needed fields are kept, at any depth.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, anyhow};
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::{SmallVec, smallvec};

use super::builder::RowBuilder;
use super::columns::Column;
use super::layout::{Found, Layout};
use super::log::LogFormat;
use crate::tools::simulate::Row;

/// How many keys of an object are remembered.
const MAX_KEYS: usize = 256;

/// Learning a layout costs more than parsing, so a log that has many learns one only this often.
const PARSES_PER_LAYOUT: u64 = 64;

/// For each column, the best-matching field so far and its rank.
type Ranked<'a> = SmallVec<[Option<(usize, &'a str)>; 8]>;

pub(super) struct JsonFormat {
    /// The builder's, and last the one that holds a program's own messages.
    columns: Vec<Column>,
    keys: Keys,
    layout: Option<Layout>,
    parses: u64,
    /// The columns that no row has had so far. Logs may leave out empty fields, so a misspelt
    /// name shows only at the end.
    unseen: Vec<usize>,
    has_begun: bool,
}

impl JsonFormat {
    pub(super) fn new(builder: &RowBuilder) -> Self {
        let mut columns = builder.columns.clone();
        columns.push(Column::optional(&["msg", "message"]));
        let unseen = (0..columns.len()).rev().filter(|&at| columns[at].is_required()).collect();
        Self { columns, keys: Keys::default(), layout: None, parses: 0, unseen, has_begun: false }
    }

    /// A brace alone starts an object that a program printed over many lines.
    pub(crate) fn may_be_object(line: &[u8]) -> bool {
        matches!(line, [b'{', _, ..])
    }

    pub(crate) fn is_request(&mut self, line: &[u8]) -> bool {
        self.fields(line).is_ok_and(|found| !self.is_message(&found))
    }

    fn is_message(&self, found: &Found<'_>) -> bool {
        let mut needed =
            (RowBuilder::TIME + 1..found.len()).filter(|&at| self.columns[at].is_required());
        let has_text = found.last().is_some_and(Option::is_some);
        (!self.has_begun && found[RowBuilder::TIME].is_none())
            || (has_text && needed.clone().next().is_some() && needed.all(|at| found[at].is_none()))
    }

    fn fields<'a>(&mut self, line: &'a [u8]) -> anyhow::Result<Found<'a>> {
        let line = str::from_utf8(line).context("not valid UTF-8")?;
        if let Some(found) = self.layout.as_ref().and_then(|layout| layout.read(line)) {
            return Ok(found);
        }
        let mut found = smallvec![None; self.columns.len()];
        let fields = Fields { columns: &self.columns, keys: &mut self.keys, found: &mut found };
        fields.read(line).map_err(|error| {
            let problem = error.to_string().replace("at line 1 column", "at column");
            anyhow!("not a JSON object on one line: {problem}")
        })?;
        let found: Found = found.into_iter().map(|field| Some(field?.1)).collect();
        if self.parses.is_multiple_of(PARSES_PER_LAYOUT) {
            self.layout = Layout::of(line, &found);
        }
        self.parses += 1;
        self.unseen.retain(|&column| found[column].is_none());
        Ok(found)
    }
}

impl LogFormat for JsonFormat {
    fn row(&mut self, line: &[u8], builder: &mut RowBuilder) -> anyhow::Result<Option<Row>> {
        let found = Self::may_be_object(line).then(|| self.fields(line)).transpose()?;
        let Some(found) = found.filter(|found| !self.is_message(found)) else { return Ok(None) };
        self.has_begun = true;
        let mut cells = SmallVec::<[_; 8]>::new();
        for field in &found[..builder.columns.len()] {
            cells.push(field.map(text_of).transpose()?.flatten());
        }
        builder.build(|column| cells[column].as_deref().map(str::as_bytes)).map(Some)
    }

    fn next_complaint(&mut self) -> Option<anyhow::Error> {
        Some(anyhow!("no row has a field {}", self.columns[self.unseen.pop()?].wanted()))
    }
}

/// A string that is copied only if it holds escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A string's content, or any other value as written, so that numbers lose no digits.
fn text_of(value: &str) -> serde_json::Result<Option<Cow<'_, str>>> {
    Ok(match value {
        "null" => None,
        json if json.starts_with('"') && !json.contains('\\') => {
            Some(json[1..json.len() - 1].into())
        }
        json if json.starts_with('"') => Some(serde_json::from_str::<Text>(json)?.0),
        json => Some(json.into()),
    })
}

/// What the keys of one object are good for. Comparing each with every column's names in every
/// row would take longer than parsing.
#[derive(Default)]
struct Keys {
    /// The keys that lead to this object, joined.
    path: String,
    /// In the order that they came in, which the next row most likely repeats.
    known: Vec<Key>,
}

struct Key {
    name: Box<str>,
    /// The columns that it matches, each with its rank.
    ranks: Vec<(usize, usize)>,
    /// Set if a column may be nested in it.
    nested: Option<Keys>,
}

impl Keys {
    /// The index of `name`, which is likely to be `guess`.
    fn find(&mut self, name: &str, guess: usize, columns: &[Column]) -> usize {
        let mut indexes = (guess..self.known.len()).chain(0..guess.min(self.known.len()));
        indexes.find(|&at| *self.known[at].name == *name).unwrap_or_else(|| {
            let path = [&self.path, name].concat();
            let ranks = columns.iter().map(|column| column.rank(path.as_bytes())).enumerate();
            let ranks = ranks.filter_map(|(column, rank)| Some((column, rank?))).collect();
            // A key without letters adds nothing to the path, so nesting could go on for ever.
            let leads_on = name.contains(char::is_alphanumeric)
                && columns.iter().any(|column| column.may_be_inside(path.as_bytes()));
            let nested = leads_on.then(|| Self { path, known: Vec::new() });
            self.known.truncate(MAX_KEYS - 1);
            self.known.push(Key { name: name.into(), ranks, nested });
            self.known.len() - 1
        })
    }
}

struct Fields<'a, 'de> {
    columns: &'a [Column],
    keys: &'a mut Keys,
    found: &'a mut Ranked<'de>,
}

impl<'de> Fields<'_, 'de> {
    fn read(self, object: &'de str) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(object);
        parser.deserialize_map(self).and_then(|()| parser.end())
    }
}

impl<'de> Visitor<'de> for Fields<'_, 'de> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { columns, keys, found } = self;
        let mut guess = 0;
        while let Some(Text(name)) = map.next_key()? {
            let index = keys.find(&name, guess, columns);
            guess = index + 1;
            let Key { ranks, nested, .. } = &mut keys.known[index];
            if ranks.is_empty() && nested.is_none() {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let value = map.next_value::<&RawValue>()?.get();
            for &(column, rank) in &*ranks {
                if found[column].is_none_or(|(best, _)| rank < best) {
                    found[column] = Some((rank, value));
                }
            }
            if let Some(keys) = nested.as_mut().filter(|_| value.starts_with('{')) {
                Fields { columns, keys, found }.read(value).map_err(A::Error::custom)?;
            }
        }
        Ok(())
    }
}
