//! A log: one request a line, among lines that are something else.

use std::io::BufRead;

use anyhow::ensure;

use super::BadRow;
use super::builder::RowBuilder;
use super::lines::{LINE_TOO_LONG, MAX_LINE, read_line};
use super::wrapping::Wrapping;
use crate::tools::simulate::Row;

pub(super) trait LogFormat: Send {
    /// `None` for a line that is no request. One that starts like a request and is not is an error.
    fn row(&mut self, line: &[u8], builder: &mut RowBuilder) -> anyhow::Result<Option<Row>>;

    /// What proves to be wrong only at the end of the log. It is asked until it has no more.
    fn next_complaint(&mut self) -> Option<anyhow::Error> {
        None
    }
}

pub(super) struct LogRows<R> {
    input: R,
    wrapping: Wrapping,
    format: Box<dyn LogFormat>,
    builder: RowBuilder,
    line: Vec<u8>,
    line_number: u64,
    /// The parts so far of a line that the container runtime split.
    parts: Vec<u8>,
}

impl<R: BufRead> LogRows<R> {
    pub(super) fn new(
        input: R,
        wrapping: Wrapping,
        format: Box<dyn LogFormat>,
        builder: RowBuilder,
    ) -> Self {
        let (line, parts) = (Vec::new(), Vec::new());
        Self { input, wrapping, format, builder, line, line_number: 0, parts }
    }

    /// The outer `None` is the end.
    fn read(&mut self) -> anyhow::Result<Option<Option<Row>>> {
        while read_line(&mut self.input, &mut self.line)? {
            self.line_number += 1;
            if self.line.trim_ascii().is_empty() {
                continue;
            }
            let Some(unwrapped) = self.wrapping.unwrap(&self.line) else { return Ok(Some(None)) };
            let mut text = &*unwrapped.text;
            if unwrapped.is_partial || !self.parts.is_empty() {
                ensure!(self.parts.len() + text.len() <= MAX_LINE, LINE_TOO_LONG);
                self.parts.extend_from_slice(text);
                text = &self.parts;
            }
            if !unwrapped.is_partial {
                let row = self.format.row(text.trim_ascii(), &mut self.builder);
                self.parts.clear();
                return row.map(Some).map_err(|problem| BadRow::at(self.line_number, problem));
            }
        }
        if !std::mem::take(&mut self.parts).is_empty() {
            return Err(BadRow::at(self.line_number, anyhow::anyhow!("the line is cut short")));
        }
        self.format.next_complaint().map_or(Ok(None), Err)
    }
}

impl<R: BufRead> Iterator for LogRows<R> {
    type Item = anyhow::Result<Option<Row>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
