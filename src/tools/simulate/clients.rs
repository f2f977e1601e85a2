//! Counts for each client, that is, each distinct descriptor. Memory grows with their number.

use std::cmp::Reverse;

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::report::Counts;
use super::{Mapping, Row};
use crate::descriptor::Entry;

/// One number for each descriptor that a row has.
pub type Numbers = SmallVec<[usize; 2]>;

/// Numbers clients as they first appear. The reading thread does this, because it has time to spare.
pub struct Roster {
    keys: Vec<Vec<Bytes>>,
    /// From length-prefixed keys and values.
    numbers: HashMap<Box<[u8]>, usize>,
    scratch: Vec<u8>,
}

impl Roster {
    pub fn new(mapping: &Mapping) -> Self {
        Self { keys: mapping.keys(), numbers: HashMap::default(), scratch: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    pub fn numbers(&mut self, row: &Row) -> Numbers {
        let number_of = |entries| {
            self.scratch.clear();
            for (key, value) in entries {
                for piece in [key, value] {
                    self.scratch.extend((Bytes::len(piece) as u32).to_le_bytes());
                    self.scratch.extend_from_slice(piece);
                }
            }
            let next = self.numbers.len();
            let known = self.numbers.get(&self.scratch[..]).copied();
            known.unwrap_or_else(|| *self.numbers.entry(self.scratch[..].into()).or_insert(next))
        };
        row.descriptors(&self.keys).map(number_of).collect()
    }
}

pub struct Clients {
    scenarios: usize,
    /// One for each scenario, client after client.
    counts: Vec<Counts>,
}

impl Clients {
    pub fn new(scenarios: usize) -> Self {
        Self { scenarios, counts: Vec::new() }
    }

    pub fn counts_mut(&mut self, client: usize, scenario: usize) -> &mut Counts {
        if self.counts.len() <= client * self.scenarios {
            self.counts.resize((client + 1) * self.scenarios, Counts::default());
        }
        &mut self.counts[client * self.scenarios + scenario]
    }

    /// The most refused, then the most delayed, the busiest and the earliest.
    pub fn top(
        &self,
        roster: &Roster,
        most: usize,
    ) -> impl Iterator<Item = (Vec<Entry>, &[Counts])> {
        let counts = |client: usize| &self.counts[client * self.scenarios..][..self.scenarios];
        let rank = |&(_, &client): &(_, &usize)| {
            let sum = |of: fn(&Counts) -> u64| counts(client).iter().map(of).sum::<u64>();
            let refused = sum(|it| it.refused + it.shadow_refused);
            (Reverse((refused, sum(|it| it.delayed), sum(Counts::requests))), client)
        };
        let mut clients: Vec<_> = roster.numbers.iter().collect();
        if most < clients.len() {
            clients.select_nth_unstable_by_key(most, rank);
            clients.truncate(most);
        }
        clients.sort_unstable_by_key(rank);
        clients.into_iter().map(move |(name, &client)| (entries_of(name), counts(client)))
    }
}

fn entries_of(mut name: &[u8]) -> Vec<Entry> {
    let mut piece = || {
        let (length, rest) = name.split_first_chunk()?;
        let piece;
        (piece, name) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(piece)
    };
    std::iter::from_fn(|| Some(Entry::new(piece()?, piece()?))).collect()
}
