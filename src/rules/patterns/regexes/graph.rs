//! What the shape of a regex's NFA tells about its matches.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use foldhash::HashSet;
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::primitives::StateID;
use smallvec::{SmallVec, smallvec};

use super::Lead;

const MAX_CLUE: usize = 12;
/// Bounds the time spent on a long regex.
const MAX_CHOICES: usize = 64;
const MAX_ALTERNATIVES: usize = 1_024;
/// A clue ends before a range of more bytes than this.
const MAX_RANGE: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ByteSet([u64; 4]);

impl ByteSet {
    fn insert(&mut self, byte: u8) {
        self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
    }

    #[inline]
    pub(super) fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] & 1 << (byte % 64) != 0
    }

    /// The bytes of `text`, in lower case.
    pub(crate) fn of_folded(text: &[u8]) -> Self {
        let mut seen = [false; 256];
        text.iter().for_each(|byte| seen[usize::from(*byte)] = true);
        let mut set = Self::default();
        let bytes = (0..=u8::MAX).filter(|byte| seen[usize::from(*byte)]);
        bytes.for_each(|byte| set.insert(byte.to_ascii_lowercase()));
        set
    }

    #[inline]
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(own, other)| own & !other == 0)
    }

    pub(super) fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }
}

/// Clues in lower case, of which every match holds at least one.
pub(super) struct Choice {
    pub clues: Vec<Vec<u8>>,
    pub lead: Lead,
}

/// A way out of a state, with the bytes that it reads, if any.
type Edge = (Option<RangeInclusive<u8>>, StateID);

/// Assertions such as `\b` count as true, which only adds matches.
fn edges(nfa: &NFA, id: StateID) -> SmallVec<[Edge; 4]> {
    match nfa.state(id) {
        State::ByteRange { trans } => smallvec![(Some(trans.start..=trans.end), trans.next)],
        State::Sparse(ranges) => {
            ranges.transitions.iter().map(|to| (Some(to.start..=to.end), to.next)).collect()
        }
        State::Dense(table) => (0..=u8::MAX)
            .filter_map(|byte| Some((Some(byte..=byte), table.matches_byte(byte)?)))
            .collect(),
        State::Look { next, .. } | State::Capture { next, .. } => smallvec![(None, *next)],
        State::Union { alternates } => alternates.iter().map(|next| (None, *next)).collect(),
        State::BinaryUnion { alt1, alt2 } => smallvec![(None, *alt1), (None, *alt2)],
        State::Match { .. } | State::Fail => SmallVec::new(),
    }
}

/// The states from the start to a match, each with a byte that led to it. Empty if there is none.
fn shortest_path(nfa: &NFA) -> Vec<(StateID, Option<u8>)> {
    let start = nfa.start_anchored();
    let mut reached = vec![None; nfa.states().len()];
    let mut queue = VecDeque::from([start]);
    while let Some(id) = queue.pop_front() {
        if matches!(nfa.state(id), State::Match { .. }) {
            let back = |id: &StateID| reached[id.as_usize()];
            let states = std::iter::successors(Some(id), |id| back(id).map(|(from, _)| from));
            let mut path: Vec<_> =
                states.map(|id| (id, back(&id).and_then(|(_, byte)| byte))).collect();
            path.reverse();
            return path;
        }
        for (bytes, next) in edges(nfa, id) {
            if next != start && reached[next.as_usize()].is_none() {
                reached[next.as_usize()] = Some((id, bytes.map(|bytes| *bytes.start())));
                queue.push_back(next);
            }
        }
    }
    Vec::new()
}

/// A short value that matches, unless an assertion is in the way.
pub(super) fn example(nfa: &NFA) -> Vec<u8> {
    shortest_path(nfa).into_iter().filter_map(|(_, byte)| byte).collect()
}

/// The text that follows each state which every match passes through.
///
/// Such a state lies on any one path to a match, and no detour from earlier on that path rejoins
/// it further on.
pub(crate) fn choices(nfa: &NFA) -> Vec<Choice> {
    let path = shortest_path(nfa);
    let mut place_on_path = vec![None; nfa.states().len()];
    for (place, (id, _)) in path.iter().enumerate() {
        place_on_path[id.as_usize()] = Some(place);
    }
    let mut explored = vec![false; nfa.states().len()];
    let (mut choices, mut furthest, mut bytes) = (Vec::new(), 0, ByteSet::default());
    let mut covered_up_to = 0;
    for (place, (id, _)) in path.iter().enumerate() {
        if place == furthest
            && place >= covered_up_to
            && choices.len() < MAX_CHOICES
            && let Some(clues) = texts_from(nfa, *id)
        {
            let longest_clue = clues.iter().map(Vec::len).max().unwrap_or_default();
            // The tail of a lone clue is no better than the whole. A long word gets overlapping ones.
            if clues.len() == 1 {
                covered_up_to = place + longest_clue.min(MAX_CLUE / 2);
            }
            choices.push(Choice {
                clues,
                lead: Lead { longest_clue, bytes, required: ByteSet::default() },
            });
        }
        let mut detours = vec![*id];
        while let Some(id) = detours.pop() {
            for (read, next) in edges(nfa, id) {
                read.into_iter().flatten().for_each(|byte| bytes.insert(byte));
                match place_on_path[next.as_usize()] {
                    Some(place) => furthest = furthest.max(place),
                    None if std::mem::replace(&mut explored[next.as_usize()], true) => {}
                    None => detours.push(next),
                }
            }
        }
    }
    let certain = choices.iter().filter(|choice| choice.clues.len() == 1);
    let required =
        ByteSet::of_folded(&certain.flat_map(|choice| choice.clues.concat()).collect::<Vec<_>>());
    choices.iter_mut().for_each(|choice| choice.lead.required = required);
    choices
}

/// Texts of which one starts whatever is read from `start` on.
fn texts_from(nfa: &NFA, start: StateID) -> Option<Vec<Vec<u8>>> {
    let most = (nfa.states().len() / 4).clamp(8, MAX_ALTERNATIVES);
    let mut texts = Vec::new();
    let mut growing = VecDeque::from([(Vec::new(), vec![start])]);
    while let Some((text, states)) = growing.pop_front() {
        let has_room = |next: &BTreeMap<_, _>| texts.len() + growing.len() + next.len() <= most;
        match (text.len() < MAX_CLUE).then(|| next_bytes(nfa, states)).flatten().filter(has_room) {
            Some(next) => growing.extend(
                next.into_iter().map(|(byte, states)| ([&text[..], &[byte]].concat(), states)),
            ),
            None if text.is_empty() => return None,
            None => texts.push(text),
        }
    }
    Some(texts)
}

/// Where each byte leads, in lower case. None if a match can end here, or many bytes can follow.
fn next_bytes(nfa: &NFA, mut states: Vec<StateID>) -> Option<BTreeMap<u8, Vec<StateID>>> {
    let (mut by_byte, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::default());
    while let Some(id) = states.pop() {
        if matches!(nfa.state(id), State::Match { .. }) || seen.len() > MAX_ALTERNATIVES {
            return None;
        }
        if !seen.insert(id) {
            continue;
        }
        for (bytes, next) in edges(nfa, id) {
            match bytes {
                None => states.push(next),
                Some(bytes) if bytes.len() > MAX_RANGE => return None,
                Some(bytes) => bytes.for_each(|byte| {
                    by_byte.entry(byte.to_ascii_lowercase()).or_default().push(next);
                }),
            }
        }
    }
    Some(by_byte)
}
