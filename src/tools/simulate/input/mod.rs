//! Reads rows from CSV, JSON Lines or a text log, whichever the input turns out to be.

mod address;
mod builder;
mod detect;
mod json;
mod layout;
mod log;
mod table;
mod template;
mod text;
mod wrapping;

use std::io::{BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::{Mapping, Row};
use crate::tools::table::{columns, lines};
use builder::RowBuilder;
use detect::Format;
use lines::UnixLines;
use log::LogRows;
use table::TableRows;
pub(crate) use template::Template;

const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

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

/// `None` stands for a line of a log that is no request, such as a start-up message.
pub(crate) type Rows<'a> = Box<dyn Iterator<Item = anyhow::Result<Option<Row>>> + Send + 'a>;

/// The rows of `input` in file order. A byte slice is an input too.
pub fn read_rows<'a>(input: impl Read + Send + 'a, mapping: &Mapping) -> anyhow::Result<Rows<'a>> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, UnixLines::new(decompressed(input)?));
    let mut builder = RowBuilder::new(mapping);
    let mut head = Vec::new();
    Ok(match detect::format(&mut input, &mut head, &mut builder, mapping.log_format.as_ref())? {
        Format::Table(header) => Box::new(TableRows::new(input, &header, builder)?),
        Format::Log(wrapping, format) => {
            Box::new(LogRows::new(Cursor::new(head).chain(input), wrapping, format, builder))
        }
    })
}

fn decompressed<'a>(mut input: impl Read + Send + 'a) -> anyhow::Result<Box<dyn Read + Send + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    let input = Cursor::new(magic).chain(input);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) })
}
