//! Requests from the rows of a table.

use std::io::Read;

use super::BadRow;
use super::builder::RowBuilder;
use crate::tools::simulate::Row;
use crate::tools::table::columns::Column;
use crate::tools::table::{Header, Records};

pub(super) struct TableRows<R> {
    records: Records<R>,
    builder: RowBuilder,
}

impl<R: Read> TableRows<R> {
    /// `input` is what follows the header's line.
    pub(super) fn new(input: R, header: &Header, builder: RowBuilder) -> anyhow::Result<Self> {
        header.check_unique(&builder.columns, Column::is_required)?;
        Ok(Self { records: Records::new(input, header), builder })
    }
}

impl<R: Read> Iterator for TableRows<R> {
    type Item = anyhow::Result<Option<Row>>;

    fn next(&mut self) -> Option<Self::Item> {
        let Self { records, builder } = self;
        match records.advance() {
            Err(error) => Some(Err(error)),
            Ok(false) => None,
            Ok(true) => {
                let row = records.check().and_then(|()| builder.build(|at| records.cell(at)));
                Some(row.map(Some).map_err(|problem| BadRow::at(records.line(), problem)))
            }
        }
    }
}
