//! Validates `block_for` and `forget_after`.

use super::durations;
use super::problems::Problems;
use super::spec::LimitSpec;
use crate::algorithm::{Escalation, MAX_BLOCK_STEPS, Micros, SECOND};

const DEFAULT_FORGET_AFTER: Micros = 86_400 * SECOND;
/// A little over a year, however one is written.
const MAX_SPAN: Micros = 366 * 86_400 * SECOND;

pub(super) fn compile(spec: &LimitSpec, problems: &mut Problems) -> Option<&'static Escalation> {
    let Some(written) = &spec.block_for else {
        problems.error(spec.forget_after?.place, "`forget_after` needs `block_for`");
        return None;
    };
    if !(1..=MAX_BLOCK_STEPS).contains(&written.value.len()) {
        problems.error(
            written.place,
            format!("`block_for` takes from 1 to {MAX_BLOCK_STEPS} durations"),
        );
        return None;
    }
    let blocks: Vec<_> = (written.value.iter())
        .map(|&block| durations::field("block_for", block, SECOND..=MAX_SPAN, problems))
        .collect();
    let forget_after = match spec.forget_after {
        Some(written) => durations::field("forget_after", written, 0..=MAX_SPAN, problems)?,
        None => DEFAULT_FORGET_AFTER,
    };
    Some(Escalation { blocks: blocks.into_iter().collect::<Option<_>>()?, forget_after }.shared())
}

/// Finishes a limit's description.
pub(super) fn in_words(Escalation { blocks, forget_after }: &Escalation) -> String {
    let lengths: Vec<_> = blocks.iter().map(|&block| durations::in_words(block)).collect();
    match &lengths[..] {
        [only] => format!("; a refusal blocks for {only}"),
        _ => format!(
            "; a refusal blocks for {}, starting over after {} without a block",
            lengths.join(", then "),
            durations::in_words(*forget_after)
        ),
    }
}
