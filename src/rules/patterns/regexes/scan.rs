//! Runs a regex's automaton a byte at a time. The library's own searches do not tell how much work
//! they did, and cannot be stopped.

use std::ops::Range;

use regex_automata::dfa::{Automaton, dense};
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;

use super::Regex;
use crate::rules::patterns::work::{OutOfWork, Work};

pub(super) type Dfa = dense::DFA<Vec<u32>>;

const STEPS_PER_SCAN: usize = 24;
const STEPS_PER_NFA_STATE: usize = 4;
/// A DFA pays for this many bytes at a time, and sees whether it can stop.
const STRIDE: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Scanned {
    Match,
    /// No match starts between the start of the scan and this offset.
    ClearUpTo(usize),
}

impl Regex {
    /// Looks for a match that starts within `starts`, and reads on while one is under way.
    #[inline]
    pub(super) fn scan(
        &self,
        value: &[u8],
        starts: Range<usize>,
        work: &mut Work,
    ) -> Result<Scanned, OutOfWork> {
        work.spend(STEPS_PER_SCAN)?;
        match &self.dfa {
            Some(dfa) => scan_dfa(dfa, value, starts, work),
            None => scan_nfa(&self.nfa, value, starts, work),
        }
    }
}

/// The state in which no match is under way, after these bytes.
pub(crate) fn idle_state(dfa: &Dfa, before: &[u8]) -> StateID {
    let config = start::Config::new().look_behind(before.last().copied());
    dfa.start_state(&config).expect("it is built for such searches, and quits at no byte")
}

fn scan_dfa(
    dfa: &Dfa,
    value: &[u8],
    starts: Range<usize>,
    work: &mut Work,
) -> Result<Scanned, OutOfWork> {
    let (mut at, mut state) = (starts.start, idle_state(dfa, &value[..starts.start]));
    // Most matches that are under way at a clue fail within a few bytes.
    let mut stride = (starts.len() + 2).min(STRIDE);
    while at < value.len() {
        let bytes = &value[at..value.len().min(at + stride)];
        work.spend(bytes.len())?;
        for byte in bytes {
            state = dfa.next_state(state, *byte);
            if dfa.is_special_state(state) {
                let is_dead = dfa.is_dead_state(state);
                return Ok(if is_dead { Scanned::ClearUpTo(value.len()) } else { Scanned::Match });
            }
        }
        (at, stride) = (at + bytes.len(), (2 * stride).min(STRIDE));
        if (starts.end..value.len()).contains(&at) && state == idle_state(dfa, &value[..at]) {
            return Ok(Scanned::ClearUpTo(at));
        }
    }
    let matches = dfa.is_match_state(dfa.next_eoi_state(state));
    Ok(if matches { Scanned::Match } else { Scanned::ClearUpTo(at) })
}

/// The lowest of the patterns in `dfa` that match.
pub(crate) fn first_of_many(
    dfa: &Dfa,
    value: &[u8],
    work: &mut Work,
) -> Result<Option<usize>, OutOfWork> {
    let (mut first, mut noted) = (None, None);
    let mut note = |state, work: &mut Work| {
        if dfa.is_match_state(state) && noted.replace(state) != Some(state) {
            let count = dfa.match_len(state);
            work.spend(4 + 2 * count)?;
            let patterns = (0..count).map(|index| dfa.match_pattern(state, index).as_usize());
            first = patterns.chain(first).min();
        }
        Ok(())
    };
    let mut state = idle_state(dfa, &[]);
    for bytes in value.chunks(STRIDE) {
        // A table this large misses the processor's cache.
        work.spend(2 * bytes.len())?;
        for byte in bytes {
            state = dfa.next_state(state, *byte);
            if dfa.is_special_state(state) {
                if dfa.is_dead_state(state) {
                    return Ok(first);
                }
                note(state, work)?;
            }
        }
    }
    note(dfa.next_eoi_state(state), work)?;
    Ok(first)
}

fn scan_nfa(
    nfa: &NFA,
    value: &[u8],
    starts: Range<usize>,
    work: &mut Work,
) -> Result<Scanned, OutOfWork> {
    work.spend(STEPS_PER_SCAN + nfa.states().len() / 4)?;
    let mut visited_at = vec![usize::MAX; nfa.states().len()];
    let (mut now, mut next) = (Vec::new(), Vec::new());
    for at in starts.start..=value.len() {
        if now.is_empty() && at > 0 && nfa.is_always_start_anchored() {
            break;
        }
        if now.is_empty() && (starts.end..value.len()).contains(&at) {
            return Ok(Scanned::ClearUpTo(at));
        }
        now.push(nfa.start_anchored());
        while let Some(id) = now.pop() {
            work.spend(STEPS_PER_NFA_STATE)?;
            if std::mem::replace(&mut visited_at[id.as_usize()], at) == at {
                continue;
            }
            match nfa.state(id) {
                State::Match { .. } => return Ok(Scanned::Match),
                State::ByteRange { trans } => {
                    next.extend(trans.matches(value, at).then_some(trans.next));
                }
                State::Sparse(ranges) => {
                    work.spend(ranges.transitions.len() / 2)?;
                    next.extend(ranges.matches(value, at));
                }
                State::Dense(table) => next.extend(table.matches(value, at)),
                State::Look { look, next } => {
                    work.spend(4 * STEPS_PER_NFA_STATE)?;
                    now.extend(nfa.look_matcher().matches(*look, value, at).then_some(*next));
                }
                State::Union { alternates } => now.extend_from_slice(alternates),
                State::BinaryUnion { alt1, alt2 } => now.extend([*alt1, *alt2]),
                State::Capture { next, .. } => now.push(*next),
                State::Fail => {}
            }
        }
        std::mem::swap(&mut now, &mut next);
    }
    Ok(Scanned::ClearUpTo(value.len()))
}
