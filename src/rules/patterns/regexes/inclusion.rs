//! Whether one regex matches every value that another does.

use foldhash::HashSet;
use regex_automata::dfa::Automaton;
use regex_automata::util::primitives::StateID;

use super::scan::{Dfa, idle_state};
use super::{Regex, graph};
use crate::rules::patterns::work::Work;

impl Regex {
    pub(crate) fn example(&self) -> Vec<u8> {
        graph::example(&self.nfa)
    }

    /// False also if that is too hard to tell. It runs both DFAs side by side on every input, in
    /// search of a value that only `other` matches.
    pub(crate) fn covers(&self, other: &Self, work: &mut Work) -> bool {
        let (Some(wide), Some(narrow)) = (&self.dfa, &other.dfa) else { return false };
        let classes = |byte: &u8| [wide, narrow].map(|dfa| dfa.byte_classes().get(*byte));
        let mut bytes: Vec<u8> = (0..=u8::MAX).collect();
        bytes.dedup_by_key(|byte| classes(byte));

        let start = [wide, narrow].map(|dfa| idle_state(dfa, &[]));
        let (mut seen, mut pending) = (HashSet::from_iter([start]), vec![start]);
        while let Some([in_wide, in_narrow]) = pending.pop() {
            if wide.is_match_state(in_wide) || narrow.is_dead_state(in_narrow) {
                continue;
            }
            let only_narrow = matches_at_end(narrow, in_narrow) && !matches_at_end(wide, in_wide);
            if only_narrow || work.spend(bytes.len()).is_err() {
                return false;
            }
            // A match stands, whatever follows it.
            let has_matched = narrow.is_match_state(in_narrow);
            for byte in &bytes {
                let in_narrow =
                    if has_matched { in_narrow } else { narrow.next_state(in_narrow, *byte) };
                let next = [wide.next_state(in_wide, *byte), in_narrow];
                pending.extend(seen.insert(next).then_some(next));
            }
        }
        true
    }
}

fn matches_at_end(dfa: &Dfa, state: StateID) -> bool {
    dfa.is_match_state(state) || dfa.is_match_state(dfa.next_eoi_state(state))
}
