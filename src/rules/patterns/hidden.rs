//! Finds patterns that can never be the first to match, because an earlier one takes their values.

use super::regexes::RegexCompiler;
use super::work::Work;
use super::{Pattern, Patterns};
use crate::rules::MatchKind;

/// What all comparisons of one rule set may take. Past it, no more hidden patterns are found.
pub(crate) const MAX_STEPS: usize = 20_000_000;
/// The price of turning a wildcard into a regex.
const STEPS_PER_COMPARISON: usize = 10_000;

/// Positions in a list of patterns.
pub(crate) struct Hidden {
    pub pattern: usize,
    pub by: usize,
}

pub(super) fn find(
    list: &[Pattern],
    index: &Patterns,
    regexes: &mut RegexCompiler,
    work: &mut Work,
) -> Vec<Hidden> {
    let hidden =
        |pattern| Some(Hidden { pattern, by: hider(pattern, list, index, regexes, work)? });
    (1..list.len()).filter_map(hidden).collect()
}

fn hider(
    position: usize,
    list: &[Pattern],
    index: &Patterns,
    regexes: &mut RegexCompiler,
    work: &mut Work,
) -> Option<usize> {
    let Pattern { kind, text } = &list[position];
    // Among subnets, and among wildcards, a pattern that matches another's text matches all of
    // its values: a star in that text fits only under a star.
    let of_same_kind = match kind {
        MatchKind::Cidr => text.split(',').try_fold(0, |last, subnet| {
            Some(index.subnets.first(subnet.as_bytes(), work).ok()??.max(last))
        }),
        MatchKind::Wildcard => index.wildcards.first(text.as_bytes(), work).ok()?,
        _ => None,
    };
    if let Some(earlier) = of_same_kind.filter(|first| *first < position) {
        return Some(earlier);
    }
    // Otherwise the suspect is whichever pattern takes one of this one's values.
    let example = match kind {
        MatchKind::Regex => regexes.add(text).ok()?.example(),
        _ => text.as_bytes().to_vec(),
    };
    let suspect = index.first(&example, work).ok()?.filter(|first| *first < position)?;
    if list[suspect].kind == MatchKind::Cidr {
        return None;
    }
    work.spend(STEPS_PER_COMPARISON).ok()?;
    let wide = regexes.add(&as_regex(&list[suspect])).ok()?;
    wide.covers(&*regexes.add(&as_regex(&list[position])).ok()?, work).then_some(suspect)
}

/// A regex that matches the pattern's values, and for subnets any other address too.
fn as_regex(Pattern { kind, text }: &Pattern) -> String {
    match kind {
        MatchKind::Regex => text.to_string(),
        MatchKind::Cidr => "[.:]".into(),
        _ => format!("^{}$", text.split('*').map(regex::escape).collect::<Vec<_>>().join(".*")),
    }
}
