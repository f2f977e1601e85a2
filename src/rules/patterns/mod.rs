//! Finds the first of many patterns that a value matches, without trying each in turn.
//!
//! Each kind has its own index, which knows its patterns by their position in the whole list.

mod regexes;
mod subnets;
mod wildcards;

use std::sync::Arc;

use foldhash::HashMap;

use super::MatchKind;
use regexes::{RegexCompiler, Regexes};
use subnets::Subnets;
use wildcards::Wildcards;

#[derive(PartialEq, Eq, Hash)]
pub struct Pattern {
    pub kind: MatchKind,
    pub text: Arc<str>,
}

pub struct Patterns {
    wildcards: Wildcards,
    subnets: Subnets,
    regexes: Regexes,
}

impl Patterns {
    /// The position of the first pattern that matches.
    pub fn first(&self, value: &[u8]) -> Option<usize> {
        let cheap = [self.wildcards.first(value), self.subnets.first(value)];
        let cheap = cheap.into_iter().flatten().min();
        self.regexes.first(value, cheap.unwrap_or(usize::MAX)).or(cheap)
    }
}

/// Builds each regex and each list once, however often anchors repeat it.
#[derive(Default)]
pub struct PatternCompiler {
    pub regexes: RegexCompiler,
    lists: HashMap<Vec<Pattern>, Arc<Patterns>>,
}

impl PatternCompiler {
    /// Every regex in `list` must have passed [`RegexCompiler::add`].
    pub fn index(&mut self, list: Vec<Pattern>) -> Arc<Patterns> {
        let patterns = self.lists.entry(list).or_insert_with_key(|list| {
            let of_kind = |kind| -> Vec<(usize, &str)> {
                let chosen = list.iter().enumerate().filter(|(_, pattern)| pattern.kind == kind);
                chosen.map(|(position, pattern)| (position, &*pattern.text)).collect()
            };
            Arc::new(Patterns {
                wildcards: Wildcards::new(&of_kind(MatchKind::Wildcard)),
                subnets: Subnets::new(&of_kind(MatchKind::Cidr)),
                regexes: self.regexes.index(&of_kind(MatchKind::Regex)),
            })
        });
        patterns.clone()
    }
}
