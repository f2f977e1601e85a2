//! Validates `block_for` and `forget_after`.

use super::durations;
use super::problems::Problems;
use super::spec::{LimitSpec, RuleSpec};
use crate::algorithm::{DAY, Escalation, MAX_BLOCK_STEPS, Micros, SECOND};

const DEFAULT_FORGET_AFTER: Micros = DAY;
/// A little over a year, however one is written.
const MAX_SPAN: Micros = 366 * DAY;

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
    if let Some(list) = written.value.iter().find(|block| is_meant_as_list(block.value)) {
        problems.error(list.place, "write several blocks as a list, such as [1m, 10m, 1h]");
        return None;
    }
    let blocks: Vec<_> = (written.value.iter())
        .map(|&block| durations::field("block_for", block, SECOND..=MAX_SPAN, problems))
        .collect();
    let forget_after = match spec.forget_after {
        Some(written) => durations::field("forget_after", written, 0..=MAX_SPAN, problems)?,
        None => DEFAULT_FORGET_AFTER,
    };
    if let Some(written) = spec.forget_after.filter(|_| forget_after == 0 && blocks.len() > 1) {
        let message = "each offence is forgotten as its block ends, so only the first duration \
                       of `block_for` is ever used";
        problems.warning(written.place, message);
    }
    Some(Escalation { blocks: blocks.into_iter().collect::<Option<_>>()?, forget_after }.shared())
}

/// `1m 10m` would read as 11 minutes. The parts of one duration, as in `1h 30m`, get shorter.
fn is_meant_as_list(text: &str) -> bool {
    let parts = text.split([' ', ',']).filter(|part| !part.is_empty());
    let parts: Result<Vec<_>, _> = parts.map(durations::parse).collect();
    parts.is_ok_and(|parts| parts.len() > 1 && parts.is_sorted())
}

/// Reports each `block_for` that a mode of its rule or limit keeps from acting.
pub(super) fn check_modes(rule: &RuleSpec, problems: &mut Problems) {
    for limit in &rule.limits {
        let Some(blocks) = &limit.block_for else { continue };
        if rule.quota_mode {
            let message =
                "`block_for` cannot be used with `quota_mode`, where no one limit refuses";
            problems.error(blocks.place, message);
        } else if rule.shadow_mode || limit.shadow_mode {
            let message = "`block_for` does nothing in shadow mode, where nobody is refused: \
                           `tollbar simulate` shows whom it would block without `shadow_mode`";
            problems.warning(blocks.place, message);
        }
    }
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
