//! Counts for each client, that is, each distinct descriptor. Memory grows with their number.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::report::Counts;
use crate::descriptor::Entry;

pub struct Clients {
    scenarios: usize,
    /// From length-prefixed keys and values to where the client's `counts` start.
    starts: HashMap<Box<[u8]>, usize>,
    /// One for each scenario, client after client.
    counts: Vec<Counts>,
    scratch: Vec<u8>,
}

impl Clients {
    pub fn new(scenarios: usize) -> Self {
        Self { scenarios, starts: HashMap::default(), counts: Vec::new(), scratch: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// A handle for [`Self::counts_mut`].
    pub fn find_or_add(&mut self, entries: &[Entry]) -> usize {
        self.scratch.clear();
        for piece in entries.iter().flat_map(|entry| [&entry.key, &entry.value]) {
            self.scratch.extend((piece.len() as u32).to_le_bytes());
            self.scratch.extend_from_slice(piece);
        }
        if let Some(&start) = self.starts.get(&self.scratch[..]) {
            return start;
        }
        let start = self.counts.len();
        self.counts.resize(start + self.scenarios, Counts::default());
        self.starts.insert(self.scratch[..].into(), start);
        start
    }

    pub fn counts_mut(&mut self, client: usize, scenario: usize) -> &mut Counts {
        &mut self.counts[client + scenario]
    }

    /// The most refused, then the most delayed, the busiest and the earliest.
    pub fn top(&self, most: usize) -> impl Iterator<Item = (Vec<Entry>, &[Counts])> {
        let counts = |start: usize| &self.counts[start..start + self.scenarios];
        let rank = |&(_, &start): &(_, &usize)| {
            let sum = |of: fn(&Counts) -> u64| counts(start).iter().map(of).sum::<u64>();
            let refused = sum(|it| it.refused + it.shadow_refused);
            (Reverse((refused, sum(|it| it.delayed), sum(Counts::requests))), start)
        };
        let mut clients: Vec<_> = self.starts.iter().collect();
        if most < clients.len() {
            clients.select_nth_unstable_by_key(most, rank);
            clients.truncate(most);
        }
        clients.sort_unstable_by_key(rank);
        clients.into_iter().map(move |(name, &start)| (entries_of(name), counts(start)))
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
