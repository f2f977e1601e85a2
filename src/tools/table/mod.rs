//! CSV and its relatives, with a header that names the columns.

pub(crate) mod columns;
pub(crate) mod lines;

use std::io::{Chain, Read, Take};

use anyhow::{anyhow, ensure};
use csv::{ByteRecord, ReaderBuilder};

use crate::descriptor::text::escaped;
use columns::Column;
use lines::MAX_LINE;

/// How far down a header may be, below titles and export details.
pub(crate) const MAX_TITLE_LINES: u64 = 50;
/// Of those that fit equally well, the last is taken.
const SEPARATORS: [u8; 4] = *b"|\t;,";

fn reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// A line that may be the header.
pub(super) struct Header {
    line: u64,
    separator: u8,
    names: ByteRecord,
    /// Where each needed column is.
    positions: Vec<Option<usize>>,
}

impl Header {
    /// Splits `text` by the separator that finds the most columns.
    pub(super) fn parse(text: &[u8], line: u64, columns: &[Column]) -> Self {
        let [first, others @ ..] = SEPARATORS.map(|separator| {
            let names = reader(text, separator).into_byte_records().flatten().next();
            let names = names.unwrap_or_default();
            Self { line, separator, positions: columns::locate(columns, names.iter()), names }
        });
        others.into_iter().fold(first, |best, next| std::cmp::max_by_key(best, next, Self::fit))
    }

    /// This line, unless an `earlier` one fits at least as well.
    pub(crate) fn or_better(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.fit() >= self.fit()).unwrap_or(self)
    }

    fn fit(&self) -> impl Ord + use<> {
        (self.columns_found(), self.width())
    }

    pub(crate) fn columns_found(&self) -> usize {
        self.positions.iter().flatten().count()
    }

    pub(crate) fn is_complete(&self, columns: &[Column]) -> bool {
        columns::missing(columns, &self.positions).is_none()
    }

    /// Whether it reads as names, and not as a line of a log, which has a time in it.
    pub(crate) fn is_plausible(&self) -> bool {
        let has_time = |text: &[u8]| matches!(text, [b'0'..=b'9', b':', b'0'..=b'9']);
        self.columns_found() > 0 || !self.names.as_slice().windows(3).any(has_time)
    }

    pub(crate) fn complaint(&self, columns: &[Column]) -> anyhow::Error {
        let missing = columns::missing(columns, &self.positions).unwrap_or_default();
        let names: Vec<_> = self.names.iter().take(30).map(escaped).collect();
        anyhow!("{missing}; line {} has: {}", self.line, names.join(", "))
    }

    /// Fails if one of the columns that pass `matters` is there twice.
    pub(crate) fn check_unique(
        &self,
        columns: &[Column],
        matters: fn(&Column) -> bool,
    ) -> anyhow::Result<()> {
        for (column, at) in columns.iter().zip(&self.positions) {
            let Some(at) = at.filter(|_| matters(column)) else { continue };
            let name = &self.names[at];
            ensure!(
                self.names.iter().filter(|it| column.rank(it) == column.rank(name)).count() == 1,
                "line {}: two columns are called `{}`: rename one",
                self.line,
                escaped(name)
            );
        }
        Ok(())
    }

    pub(crate) fn unused_names(&self) -> Vec<String> {
        let is_unused =
            |&(at, name): &(usize, &[u8])| !is_blank(name) && !self.positions.contains(&Some(at));
        self.names.iter().enumerate().filter(is_unused).map(|(_, name)| escaped(name)).collect()
    }

    /// Spreadsheets separate with semicolons where a comma marks decimals.
    pub(crate) fn has_decimal_commas(&self) -> bool {
        self.separator == b';'
    }

    /// Without unnamed columns at the end.
    pub(super) fn width(&self) -> usize {
        self.names.len() - self.names.iter().rev().take_while(|name| is_blank(name)).count()
    }
}

/// The rows below a header, one at a time.
pub(super) struct Records<R> {
    /// A spare line end follows the input. Every line has its own, so only an open quote reaches it.
    /// The input is cut off where a row grows too long, or such a quote would take in all of it.
    reader: csv::Reader<Chain<Take<R>, &'static [u8]>>,
    record: ByteRecord,
    positions: Vec<Option<usize>>,
    header_line: u64,
    /// A row must have a cell for each named column.
    min_cells: usize,
    /// Past these, it may have only blank ones.
    max_cells: usize,
}

impl<R: Read> Records<R> {
    /// `input` is what follows the header's line, through [`lines::UnixLines`].
    pub(super) fn new(input: R, header: &Header) -> Self {
        Self {
            reader: reader(input.take(0).chain(&b"\n"[..]), header.separator),
            record: ByteRecord::new(),
            positions: header.positions.clone(),
            header_line: header.line,
            min_cells: header.width(),
            max_cells: header.names.len(),
        }
    }

    /// Moves to the next row that is not blank, and says whether there is one.
    pub(crate) fn advance(&mut self) -> anyhow::Result<bool> {
        loop {
            // Twice, so that one line that is too long gets its own error.
            self.reader.get_mut().get_mut().0.set_limit(2 * MAX_LINE as u64);
            if !self.reader.read_byte_record(&mut self.record)? {
                return Ok(false);
            }
            let is_cut_off = self.reader.get_ref().get_ref().0.limit() == 0;
            ensure!(!is_cut_off, "line {}: a quote is not closed within 32 MiB", self.line());
            if !is_blank(self.record.as_slice()) {
                return Ok(true);
            }
        }
    }

    /// Fails if the row does not fit the header.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.has_open_quote(), "a quote is never closed");
        let Self { record, min_cells, max_cells, .. } = self;
        ensure!(
            record.len() >= *min_cells && record.iter().skip(*max_cells).all(is_blank),
            "the header has {min_cells} columns, and this row has {}",
            record.len()
        );
        Ok(())
    }

    /// `None` if it is blank, or the table lacks the column.
    pub(super) fn cell(&self, column: usize) -> Option<&[u8]> {
        self.record.get(self.positions[column]?).filter(|cell| !is_blank(cell))
    }

    /// Where the row begins.
    pub(super) fn line(&self) -> u64 {
        let inner_ends = memchr::memchr_iter(b'\n', self.record.as_slice()).count() as u64;
        let own_end = u64::from(!self.has_open_quote());
        self.header_line + self.reader.position().line() - inner_ends - own_end
    }

    fn has_open_quote(&self) -> bool {
        self.reader.get_ref().get_ref().1.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_quote_does_not_take_in_endless_input() {
        let input = b"1,a\n2,\"b\n".chain(std::io::repeat(b'x'));
        let mut records = Records::new(input, &Header::parse(b"time,user\n", 1, &[]));
        assert!(records.advance().unwrap());
        assert_eq!(
            records.advance().unwrap_err().to_string(),
            "line 3: a quote is not closed within 32 MiB"
        );
    }
}
