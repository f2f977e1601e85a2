//! CSV and its relatives, with a header that names the columns.

use std::io::{Chain, Read};

use anyhow::{anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};

use super::BadRow;
use super::builder::RowBuilder;
use super::columns::{self, Column};
use crate::descriptor::text::escaped;
use crate::tools::simulate::Row;

/// Of those that fit equally well, the last is taken.
const SEPARATORS: [u8; 4] = *b"|\t;,";

fn reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// A line that may be the header.
pub struct Header {
    line: u64,
    separator: u8,
    names: ByteRecord,
    /// Where each needed column is.
    positions: Vec<Option<usize>>,
}

impl Header {
    /// Splits `text` by the separator that finds the most columns.
    pub fn parse(text: &[u8], line: u64, columns: &[Column]) -> Self {
        let [first, others @ ..] = SEPARATORS.map(|separator| {
            let names = reader(text, separator).into_byte_records().flatten().next();
            let names = names.unwrap_or_default();
            Self { line, separator, positions: columns::locate(columns, names.iter()), names }
        });
        others.into_iter().fold(first, |best, next| std::cmp::max_by_key(best, next, Self::fit))
    }

    pub fn fit(&self) -> (usize, usize) {
        (self.positions.iter().flatten().count(), self.width())
    }

    pub fn is_complete(&self, columns: &[Column]) -> bool {
        columns::missing(columns, &self.positions).is_none()
    }

    /// Whether it reads as names, and not as a line of a log, which has a time in it.
    pub fn is_plausible(&self) -> bool {
        let has_time = |text: &[u8]| matches!(text, [b'0'..=b'9', b':', b'0'..=b'9']);
        self.fit().0 > 0 || !self.names.as_slice().windows(3).any(has_time)
    }

    pub fn complaint(&self, columns: &[Column]) -> anyhow::Error {
        let missing = columns::missing(columns, &self.positions).unwrap_or_default();
        let names: Vec<_> = self.names.iter().take(30).map(escaped).collect();
        anyhow!("{missing}; line {} has: {}", self.line, names.join(", "))
    }

    /// Without unnamed columns at the end.
    fn width(&self) -> usize {
        self.names.len() - self.names.iter().rev().take_while(|name| is_blank(name)).count()
    }
}

pub struct TableRows<R> {
    /// A spare line end follows the input. Every line has its own, so only an open quote reaches it.
    reader: csv::Reader<Chain<R, &'static [u8]>>,
    record: ByteRecord,
    builder: RowBuilder,
    positions: Vec<Option<usize>>,
    header_line: u64,
    /// The named columns, and all of them.
    widths: (usize, usize),
}

impl<R: Read> TableRows<R> {
    /// `input` is what follows the header's line.
    pub fn new(input: R, header: &Header, builder: RowBuilder) -> anyhow::Result<Self> {
        for (column, at) in builder.columns.iter().zip(&header.positions) {
            let Some(at) = at.filter(|_| column.is_required()) else { continue };
            let name = &header.names[at];
            ensure!(
                header.names.iter().filter(|it| column.rank(it) == column.rank(name)).count() == 1,
                "line {}: two columns are called `{}`: rename one",
                header.line,
                escaped(name)
            );
        }
        Ok(Self {
            reader: reader(input.chain(&b"\n"[..]), header.separator),
            record: ByteRecord::new(),
            builder,
            positions: header.positions.clone(),
            header_line: header.line,
            widths: (header.width(), header.names.len()),
        })
    }

    fn row(&mut self) -> anyhow::Result<Row> {
        ensure!(!self.has_open_quote(), "a quote is never closed");
        let Self { record, positions, widths: (named, all), .. } = self;
        if record.len() < *named || !record.iter().skip(*all).all(is_blank) {
            bail!("the header has {named} columns, and this row has {}", record.len());
        }
        self.builder.build(|column| record.get(positions[column]?).filter(|cell| !is_blank(cell)))
    }

    fn has_open_quote(&self) -> bool {
        self.reader.get_ref().get_ref().1.is_empty()
    }

    fn first_line_of_record(&self) -> u64 {
        let inner_ends = memchr::memchr_iter(b'\n', self.record.as_slice()).count() as u64;
        let own_end = u64::from(!self.has_open_quote());
        self.header_line + self.reader.position().line() - inner_ends - own_end
    }
}

impl<R: Read> Iterator for TableRows<R> {
    type Item = anyhow::Result<Option<Row>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            return match self.reader.read_byte_record(&mut self.record) {
                Err(error) => Some(Err(error.into())),
                Ok(false) => None,
                Ok(true) if is_blank(self.record.as_slice()) => continue,
                Ok(true) => Some(
                    self.row().map(Some).map_err(|it| BadRow::at(self.first_line_of_record(), it)),
                ),
            };
        }
    }
}
