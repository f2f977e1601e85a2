//! Counts for each client, that is, each distinct descriptor. Memory grows with their number.

use std::cmp::Reverse;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::report::{Counts, Fate};
use super::row::Shape;
use super::values::Packed;
use super::{Mapping, Row};
use crate::descriptor::Entry;

/// One number for each descriptor that a row has.
type Numbers = SmallVec<[usize; 2]>;
/// A descriptor's packed values. An IPv4 address fits inline, which saves a cache miss.
type Name = SmallVec<[u8; 24]>;

/// Counts are added this many at a time, so that their cache misses overlap.
const MAX_PENDING: usize = 1024;

/// Numbers clients as they first appear.
pub(super) struct Roster {
    shapes: Vec<Shape>,
    /// Indexed by [`Shape::kind`].
    numbers: Vec<HashMap<Name, usize>>,
    count: usize,
}

impl Roster {
    pub(super) fn new(mapping: &Mapping) -> Self {
        let shapes = mapping.shapes();
        Self { numbers: vec![HashMap::default(); shapes.len()], shapes, count: 0 }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The first client with each list of keys.
    pub(super) fn samples(&self) -> impl Iterator<Item = Vec<Entry>> {
        self.shapes.iter().zip(&self.numbers).filter_map(|(shape, numbers)| {
            let (name, _) = numbers.iter().min_by_key(|(_, number)| **number)?;
            Some(shape.entries(Packed(name)).collect())
        })
    }

    pub(super) fn numbers(&mut self, row: &Row) -> Numbers {
        let mut all = Numbers::new();
        for (shape, Packed(name)) in row.descriptors(&self.shapes) {
            let numbers = &mut self.numbers[shape.kind];
            all.push(numbers.get(name).copied().unwrap_or_else(|| {
                numbers.insert(name.into(), self.count);
                self.count += 1;
                self.count - 1
            }));
        }
        all
    }
}

pub(super) struct ClientCounts {
    scenarios: usize,
    /// One for each scenario, client after client.
    counts: Vec<Counts>,
    /// What is not in `counts` yet, and where it belongs.
    pending: Vec<(usize, Fate)>,
}

impl ClientCounts {
    pub(super) fn new(scenarios: usize) -> Self {
        Self { scenarios, counts: Vec::new(), pending: Vec::new() }
    }

    pub(super) fn add(&mut self, client: usize, scenario: usize, fate: Fate) {
        if self.counts.len() <= client * self.scenarios {
            self.counts.resize((client + 1) * self.scenarios, Counts::default());
        }
        self.pending.push((client * self.scenarios + scenario, fate));
        if self.pending.len() == MAX_PENDING {
            self.add_pending();
        }
    }

    fn add_pending(&mut self) {
        self.pending.drain(..).for_each(|(index, fate)| self.counts[index].add(fate));
    }

    /// The most refused, then the most delayed, the busiest and the earliest.
    pub(super) fn top(mut self, roster: &Roster, most: usize) -> Vec<(Vec<Entry>, Vec<Counts>)> {
        self.add_pending();
        let counts = |client: usize| &self.counts[client * self.scenarios..][..self.scenarios];
        let rank = |&(_, (_, &client)): &(_, (_, &usize))| {
            let sum = |of: fn(&Counts) -> u64| counts(client).iter().map(of).sum::<u64>();
            let refused = sum(|it| it.refused + it.shadow_refused);
            (Reverse((refused, sum(|it| it.delayed), sum(Counts::requests))), client)
        };
        let kinds = roster.shapes.iter().zip(&roster.numbers);
        let mut clients: Vec<_> =
            kinds.flat_map(|(shape, numbers)| std::iter::repeat(shape).zip(numbers)).collect();
        if most < clients.len() {
            clients.select_nth_unstable_by_key(most, rank);
            clients.truncate(most);
        }
        clients.sort_unstable_by_key(rank);
        let describe = |(shape, (name, &client)): (&Shape, (&Name, _))| {
            (shape.entries(Packed(name)).collect(), counts(client).to_vec())
        };
        clients.into_iter().map(describe).collect()
    }
}
