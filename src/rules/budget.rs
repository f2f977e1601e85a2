//! Bounds the work of matching one request, so that no sender can make answers late.

use std::hash::BuildHasher;

use super::patterns::Work;
use super::{MAX_DEPTH, Rule};

/// A little over a millisecond at worst.
const MAX_STEPS: usize = 600_000;
const MAX_OPTIONAL_STEPS: usize = MAX_STEPS / 4;
/// Keys that differ only further from their end are taken for the same, which errs toward refusing.
const MAX_DIGESTED: usize = 256;

/// The work that one request may still spend on patterns. All of its descriptors share one.
#[derive(Debug)]
pub struct MatchBudget {
    /// Where the choice of a rule can decide whether the request is refused.
    pub(super) enforcing: Work,
    /// Where it cannot, as among rules in shadow mode. Running out of this refuses nothing.
    pub(super) optional: Work,
}

impl Default for MatchBudget {
    #[inline]
    fn default() -> Self {
        Self { enforcing: Work(MAX_STEPS), optional: Work(MAX_OPTIONAL_STEPS) }
    }
}

impl MatchBudget {
    pub(super) fn of(steps: usize) -> Self {
        Self { enforcing: Work(steps), optional: Work(steps) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    /// The rule at the descriptor's full depth, even one without limits.
    Rule(&'a Rule),
    NoRule,
    /// The budget ran out, so the request must be refused. This is the first rule that the
    /// descriptor might have matched, and it has a limit that is not in shadow mode.
    TooCostly(&'a Rule),
}

/// Stands for a sequence of keys, which are given from the last to the first.
pub(super) fn digest_of_keys<'a>(keys: impl Iterator<Item = &'a [u8]>) -> u64 {
    keys.take(MAX_DEPTH).fold(0, with_key_before)
}

pub(super) fn with_key_before(digest: u64, key: &[u8]) -> u64 {
    foldhash::quality::FixedState::default()
        .hash_one((digest, &key[key.len().saturating_sub(MAX_DIGESTED)..]))
}
