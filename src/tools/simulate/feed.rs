//! Hands over rows in time order. Reading, sorting and deciding each have a thread.

use std::sync::mpsc::{IntoIter, sync_channel};
use std::thread::{self, Scope};

use anyhow::{bail, ensure};

use super::clients::Roster;
use super::reorder::Reorder;
use super::report::Traffic;
use super::{BadRow, Mapping, Options, Row, Rows};

/// Rows cross between threads in batches, so that the channel costs nothing per row.
const BATCH_ROWS: usize = 1024;
const QUEUED_BATCHES: usize = 8;

/// Gives `take` each row, with the number of the client of each descriptor that it has.
pub(crate) fn feed(
    rows: Rows<'_>,
    mapping: &Mapping,
    options: &Options,
    mut take: impl FnMut(&Row, &[usize]) -> anyhow::Result<()>,
) -> anyhow::Result<(Traffic, Roster)> {
    let (mut traffic, mut roster) = (Traffic::default(), Roster::new(mapping));
    let (mut reorder, mut failure) = (Reorder::new(options.reorder), None);
    let (mut first_time, mut last_time) = (None, 0);
    let good_rows = rows.map_while(|row| match row {
        Ok(row) => {
            traffic.messages += u64::from(row.is_none());
            Some(row)
        }
        Err(error) if options.skip_bad_rows && error.is::<BadRow>() => {
            traffic.bad_rows += 1;
            traffic.first_bad_row.get_or_insert_with(|| error.to_string());
            Some(None)
        }
        Err(error) => {
            failure = Some(error);
            None
        }
    });
    thread::scope(|scope| {
        let rows = on_thread(scope, batches(good_rows.flatten())).flatten();
        // Looking up a whole batch of clients in one loop lets their cache misses overlap.
        let numbered = batches(reorder.sorted(rows))
            .map(|rows| (rows.iter().map(|row| roster.numbers(row)).collect::<Vec<_>>(), rows));
        for (clients, row) in
            on_thread(scope, numbered).flat_map(|(clients, rows)| clients.into_iter().zip(rows))
        {
            traffic.rows += 1;
            traffic.rows_without_descriptor += u64::from(clients.is_empty());
            let lacks_duration = row.cost.is_some() && row.duration.is_none();
            traffic.rows_without_duration += u64::from(mapping.cost_is_reported && lacks_duration);
            traffic.rows_without_place += u64::from(mapping.holds_places && row.duration.is_none());
            first_time.get_or_insert(row.time);
            last_time = row.time;
            take(&row, &clients)?;
        }
        anyhow::Ok(())
    })?;
    failure.map_or(Ok(()), Err)?;
    traffic.span_us = last_time - first_time.unwrap_or(0);
    traffic.late_rows = reorder.late;
    traffic.clients = roster.count();
    check(&traffic)?;
    Ok((traffic, roster))
}

fn batches(rows: impl Iterator<Item = Row>) -> impl Iterator<Item = Vec<Row>> {
    let mut rows = rows.fuse();
    std::iter::from_fn(move || {
        let mut batch = Vec::with_capacity(BATCH_ROWS);
        batch.extend(rows.by_ref().take(BATCH_ROWS));
        (!batch.is_empty()).then_some(batch)
    })
}

/// The same items, made ahead by another thread.
fn on_thread<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    mut items: impl Iterator<Item = T> + Send + 'scope,
) -> IntoIter<T> {
    let (sender, receiver) = sync_channel(QUEUED_BATCHES);
    scope.spawn(move || items.try_for_each(|item| sender.send(item).ok()));
    receiver.into_iter()
}

fn check(traffic: &Traffic) -> anyhow::Result<()> {
    let Traffic { rows, late_rows, .. } = *traffic;
    if let (0, Some(problem)) = (rows, &traffic.first_bad_row) {
        bail!("every row is bad; the first is {problem}");
    }
    ensure!(rows > 0, "there are no rows to replay");
    ensure!(
        traffic.rows_without_place < rows,
        "a `concurrent` limit depends on how long each request took, and no row says: \
         name the column of durations with --duration"
    );
    ensure!(
        late_rows <= rows / 10,
        "{late_rows} of {rows} rows are far out of time order: sort them oldest first, or raise --reorder"
    );
    ensure!(
        traffic.rows_without_descriptor < rows,
        "no row matched any rule, because none has every value of a descriptor: \
         name other columns with --descriptor KEY=COLUMN"
    );
    Ok(())
}
