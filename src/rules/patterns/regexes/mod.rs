//! `regex` patterns, on automata that are complete before the first call. A lazy DFA would build
//! its states during a search, at a cost that the sender chooses and that depends on its cache.
//!
//! Regexes that start with `^`, and those without clues, run together in one DFA where that is
//! small enough. Any other runs alone, and only around the places where its clues are found.

mod compile;
mod graph;
mod inclusion;
mod scan;

use std::sync::Arc;

use foldhash::HashMap;
use regex_automata::nfa::thompson::NFA;

use super::clues::Clues;
use super::work::{OutOfWork, Work};
pub(crate) use compile::RegexCompiler;
use graph::ByteSet;
use scan::{Dfa, Scanned};

const STEPS_PER_CANDIDATE: usize = 8;
/// A value with more candidates than this is worth a pass to learn which bytes it holds.
const FEW_CANDIDATES: usize = 8;
/// Up to this length, reading a value again is quicker than remembering how far it was read.
const SHORT_VALUE: usize = 32;

pub(crate) struct Regex {
    nfa: NFA,
    /// None if it would be too large, or cannot do the job, as for Unicode word boundaries.
    dfa: Option<Dfa>,
}

#[derive(Default)]
pub(crate) struct Regexes {
    /// With their positions. The other fields know a regex by its number in this list.
    list: Vec<(usize, Arc<Regex>)>,
    groups: Vec<Group>,
    /// Those that must read every value.
    unfiled: Vec<usize>,
    clues: Option<Box<Clues>>,
    /// For each regex, if it is filed under clues.
    leads: Vec<Lead>,
}

struct Group {
    dfa: Dfa,
    members: Vec<usize>,
}

/// What is known about the matches around a clue.
#[derive(Clone, Copy, Default)]
struct Lead {
    longest_clue: usize,
    /// The bytes that a match can hold before its clue.
    bytes: ByteSet,
    /// The bytes that every match holds, in lower case.
    required: ByteSet,
}

impl Regexes {
    /// The first match at a position below `before`.
    pub(crate) fn first(
        &self,
        value: &[u8],
        before: usize,
        work: &mut Work,
    ) -> Result<Option<usize>, OutOfWork> {
        let none = self.list.partition_point(|(position, _)| *position < before);
        if none == 0 {
            return Ok(None);
        }
        let mut first = none;
        for group in &self.groups {
            if group.members[0] < first
                && let Some(member) = scan::first_of_many(&group.dfa, value, work)?
            {
                first = first.min(group.members[member]);
            }
        }
        for &number in &self.unfiled {
            if number >= first {
                break;
            }
            if self.list[number].1.scan(value, 0..value.len(), work)? == Scanned::Match {
                first = number;
            }
        }
        if let Some(clues) = &self.clues {
            first = self.first_by_clues(clues, value, first, work)?;
        }
        Ok((first < none).then(|| self.list[first].0))
    }

    /// Lowers `first` to the number of the first filed regex that matches.
    fn first_by_clues(
        &self,
        clues: &Clues,
        value: &[u8],
        mut first: usize,
        work: &mut Work,
    ) -> Result<usize, OutOfWork> {
        // For each regex, an offset before which no match of it starts.
        let mut cleared = HashMap::<usize, usize>::default();
        let (mut candidates, mut present) = (0, None);
        clues.search(value, work, |found, work| {
            for &number in found.patterns {
                if number >= first {
                    break;
                }
                let Lead { longest_clue, bytes, required } = &self.leads[number];
                candidates += 1;
                if candidates == FEW_CANDIDATES + value.len() / 64 {
                    work.spend(256 + value.len())?;
                    present = Some(ByteSet::of_folded(value));
                }
                work.spend(2)?;
                if present.as_ref().is_some_and(|present| !required.is_within(present)) {
                    continue;
                }
                work.spend(STEPS_PER_CANDIDATE)?;
                let mut forgotten = 0;
                let cleared = match value.len() {
                    ..=SHORT_VALUE => &mut forgotten,
                    _ => cleared.entry(number).or_default(),
                };
                if *cleared >= found.end {
                    continue;
                }
                let clue = found.end.saturating_sub(*longest_clue).max(*cleared);
                let before = value[*cleared..clue].iter().rev().take(work.0);
                let lead = before.take_while(|byte| bytes.contains(**byte)).count();
                work.spend(lead)?;
                match self.list[number].1.scan(value, clue - lead..found.end, work)? {
                    Scanned::Match => first = number,
                    Scanned::ClearUpTo(offset) => *cleared = offset,
                }
            }
            Ok(())
        })?;
        Ok(first)
    }
}
