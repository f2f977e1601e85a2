//! A clue is text that every match of a pattern holds. One pass over a value finds the clues of a
//! whole list, and so the few patterns that are worth trying.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous;
use aho_corasick::{Anchored, dfa};
use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;

use super::work::{OutOfWork, Work};

const STEPS_PER_FIND: usize = 8;
const STEPS_PER_SKIP: usize = 16;
/// How much of each clue a prefilter looks for, and in how many spellings at most.
const PREFIX: usize = 3;
const MAX_PREFIXES: usize = 64;

pub(super) struct Clues {
    searcher: Searcher,
    /// Skips to where one of a few clues may start, with vector instructions.
    prefilter: Option<Prefilter>,
    /// For each clue, the patterns filed under it, in order.
    filed: Vec<Vec<usize>>,
}

enum Searcher {
    /// Quicker, and a hundred times larger.
    Dfa(dfa::DFA),
    Nfa(contiguous::NFA),
}

/// Each clue with its patterns. It is sorted, since the order of finds decides the work spent.
pub(super) type Filing<'a> = BTreeMap<&'a [u8], Vec<usize>>;

impl Clues {
    pub(crate) fn compact(filing: Filing, any_case: bool) -> Option<Self> {
        let mut builder = contiguous::NFA::builder();
        let nfa = builder.ascii_case_insensitive(any_case).prefilter(false).build(filing.keys());
        Some(Self {
            searcher: Searcher::Nfa(nfa.ok()?),
            prefilter: None,
            filed: filing.into_values().collect(),
        })
    }

    /// Finds clues in any letter case.
    pub(super) fn quick(filing: Filing) -> Option<Self> {
        let mut builder = dfa::DFA::builder();
        let dfa = builder.ascii_case_insensitive(true).prefilter(false).build(filing.keys());
        Some(Self {
            searcher: Searcher::Dfa(dfa.ok()?),
            prefilter: prefilter(&filing),
            filed: filing.into_values().collect(),
        })
    }

    pub(super) fn count(&self) -> usize {
        self.filed.len()
    }

    pub(crate) fn memory_usage(&self) -> usize {
        match &self.searcher {
            Searcher::Dfa(dfa) => dfa.memory_usage(),
            Searcher::Nfa(nfa) => nfa.memory_usage(),
        }
    }

    /// Calls `visit` for each find, in the order of their ends.
    #[inline]
    pub(super) fn search(
        &self,
        value: &[u8],
        work: &mut Work,
        visit: impl FnMut(Find, &mut Work) -> Result<(), OutOfWork>,
    ) -> Result<(), OutOfWork> {
        match &self.searcher {
            Searcher::Dfa(dfa) if self.prefilter.is_some() => self.walk(dfa, 4, value, work, visit),
            Searcher::Dfa(dfa) => self.walk(dfa, 2, value, work, visit),
            Searcher::Nfa(nfa) => self.walk(nfa, 6, value, work, visit),
        }
    }

    #[inline]
    fn walk(
        &self,
        automaton: &impl Automaton,
        steps_per_byte: usize,
        value: &[u8],
        work: &mut Work,
        mut visit: impl FnMut(Find, &mut Work) -> Result<(), OutOfWork>,
    ) -> Result<(), OutOfWork> {
        work.spend(value.len() * steps_per_byte)?;
        let start = automaton.start_state(Anchored::No).expect("it was built for such searches");
        let (mut state, mut end) = (start, 0);
        loop {
            if state == start {
                end = match &self.prefilter {
                    Some(prefilter) => {
                        work.spend(STEPS_PER_SKIP)?;
                        let found = prefilter.find(value, (end..value.len()).into());
                        found.map_or(value.len(), |found| found.start)
                    }
                    // These lookups do not wait for each other, so they are quicker than a walk.
                    None => {
                        let stays =
                            |byte: &&u8| automaton.next_state(Anchored::No, start, **byte) == start;
                        end + value[end..].iter().take_while(stays).count()
                    }
                };
            }
            let Some(byte) = value.get(end) else { return Ok(()) };
            (state, end) = (automaton.next_state(Anchored::No, state, *byte), end + 1);
            if automaton.is_match(state) {
                for index in 0..automaton.match_len(state) {
                    work.spend(STEPS_PER_FIND)?;
                    let clue = automaton.match_pattern(state, index).as_usize();
                    visit(Find { clue, end, patterns: &self.filed[clue] }, work)?;
                }
            }
        }
    }
}

fn prefilter(filing: &Filing) -> Option<Prefilter> {
    let mut prefixes = BTreeSet::new();
    for clue in filing.keys() {
        let prefix = clue.first_chunk::<PREFIX>()?;
        for capitals in 0..1 << PREFIX {
            prefixes.insert(std::array::from_fn::<_, PREFIX, _>(|at| match capitals >> at & 1 {
                0 => prefix[at],
                _ => prefix[at].to_ascii_uppercase(),
            }));
        }
        if prefixes.len() > MAX_PREFIXES {
            return None;
        }
    }
    Prefilter::new(MatchKind::LeftmostFirst, &Vec::from_iter(prefixes))
}

pub(super) struct Find<'a> {
    /// Below [`Clues::count`].
    pub clue: usize,
    /// The offset in the value that follows the clue.
    pub end: usize,
    pub patterns: &'a [usize],
}
