//! Reads rows from CSV or JSON Lines, whichever the input turns out to be.

mod columns;
mod json;
mod lines;
mod table;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{bail, ensure};

use super::{Mapping, Row};
use columns::RowBuilder;
use json::JsonRows;
use lines::UnixLines;
use table::{Header, TableRows};

/// How far down a header may be, below titles and export details.
const MAX_TITLE_LINES: u64 = 50;
const BUFFER_BYTES: usize = 64 << 10;

/// A row that cannot be used. Reading can go on after it, unlike after any other error.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct BadRow {
    pub line: u64,
    pub problem: String,
}

impl BadRow {
    fn at(line: u64, problem: anyhow::Error) -> anyhow::Error {
        Self { line, problem: problem.to_string() }.into()
    }
}

pub type Rows<'a> = Box<dyn Iterator<Item = anyhow::Result<Row>> + Send + 'a>;

/// The rows of `input` in file order. A byte slice is an input too.
pub fn read_rows<'a>(input: impl Read + Send + 'a, mapping: &Mapping) -> anyhow::Result<Rows<'a>> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, UnixLines::new(input));
    let builder = RowBuilder::new(mapping);
    let mut head = Vec::new();
    let mut closest: Option<Header> = None;
    for number in 1..=MAX_TITLE_LINES {
        let mut line = Vec::new();
        if !read_line(&mut input, &mut line)? {
            break;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        head.extend_from_slice(line);
        ensure!(!line.contains(&0), "this is not UTF-8 text: decompress it, or save it as UTF-8");
        match line.trim_ascii() {
            [] => continue,
            [b'{', ..] => {
                return Ok(Box::new(JsonRows::new(Cursor::new(head).chain(input), builder)));
            }
            [b'['] | [b'[', b'{', ..] => {
                bail!("this is a JSON array, not one object a line: pipe it through jq -c '.[]'")
            }
            _ => {}
        }
        let header = Header::parse(line, number, &builder.columns);
        if header.is_complete() {
            return Ok(Box::new(TableRows::new(input, &header, builder)?));
        }
        closest = closest.filter(|closest| closest.fit() >= header.fit()).or(Some(header));
    }
    match closest {
        Some(header) => Err(header.complaint(&builder.columns)),
        None => bail!("the input is empty"),
    }
}

/// Replaces `line` with the next one, and says whether there was one.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(input.read_until(b'\n', line)? > 0)
}
