//! Puts nearly sorted rows in time order, in bounded memory. Envoy logs a request when it ends,
//! so start times are out of order by up to the longest request.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::Row;
use crate::algorithm::Micros;

/// A row's time, then its place in the input, which breaks ties.
type Key = (Micros, u64);

#[derive(Default)]
pub(super) struct Reorder {
    capacity: usize,
    /// Rows that came in order, which is most of them and needs no sorting.
    ordered: VecDeque<(Key, Row)>,
    /// The others, as indexes into `parked`, which keeps the heap small enough to stay in cache.
    stragglers: BinaryHeap<Reverse<(Key, usize)>>,
    parked: Vec<Option<Row>>,
    vacancies: Vec<usize>,
    pushed: u64,
    clock: Micros,
    /// Rows that came after later ones had left, and were moved up to their time.
    pub late: u64,
}

impl Reorder {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(crate) fn sorted(&mut self, rows: impl Iterator<Item = Row>) -> impl Iterator<Item = Row> {
        let mut rows = rows.fuse();
        std::iter::from_fn(move || rows.find_map(|row| self.push(row)).or_else(|| self.pop()))
    }

    /// Returns the earliest row once the buffer is full.
    fn push(&mut self, row: Row) -> Option<Row> {
        let key = (row.time, self.pushed);
        self.pushed += 1;
        if self.ordered.back().is_none_or(|(last, _)| *last < key) {
            self.ordered.push_back((key, row));
        } else {
            let index = self.vacancies.pop().unwrap_or_else(|| {
                self.parked.push(None);
                self.parked.len() - 1
            });
            self.parked[index] = Some(row);
            self.stragglers.push(Reverse((key, index)));
        }
        if self.ordered.len() + self.stragglers.len() > self.capacity { self.pop() } else { None }
    }

    fn pop(&mut self) -> Option<Row> {
        let mut row = match self.stragglers.peek() {
            Some(&Reverse((key, index))) if self.ordered.front().is_none_or(|it| key < it.0) => {
                self.stragglers.pop();
                self.vacancies.push(index);
                self.parked[index].take()?
            }
            _ => self.ordered.pop_front()?.1,
        };
        self.late += u64::from(row.time < self.clock);
        self.clock = self.clock.max(row.time);
        row.time = self.clock;
        Some(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_sorted_within_the_buffer_and_counted_past_it() {
        let mut reorder = Reorder::new(2);
        let row = |time| Row { time, ..Row::default() };
        let rows: Vec<_> = reorder.sorted([3, 2, 1, 5, 4, 6, 0].map(row).into_iter()).collect();
        assert_eq!(rows, [1, 2, 3, 4, 4, 5, 6].map(row));
        assert_eq!(reorder.late, 1);
    }
}
