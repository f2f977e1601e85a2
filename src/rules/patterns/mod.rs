//! Finds the first of many patterns that a value matches, without trying each in turn, and within
//! a budget of work.
//!
//! Each kind has its own index, which knows its patterns by their position in the whole list.

mod clues;
mod hidden;
mod regexes;
mod subnets;
mod wildcards;
mod work;

use std::sync::Arc;

use foldhash::HashMap;

use super::MatchKind;
use hidden::Hidden;
use regexes::{RegexCompiler, Regexes};
use subnets::Subnets;
use wildcards::Wildcards;
pub(crate) use work::{OutOfWork, Work};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub kind: MatchKind,
    pub text: Arc<str>,
}

pub(super) struct Patterns {
    wildcards: Wildcards,
    subnets: Subnets,
    regexes: Regexes,
    pub hidden: Vec<Hidden>,
}

impl Patterns {
    /// The position of the first pattern that matches.
    pub(super) fn first(&self, value: &[u8], work: &mut Work) -> Result<Option<usize>, OutOfWork> {
        let cheap = [self.wildcards.first(value, work)?, self.subnets.first(value, work)?];
        let cheap = cheap.into_iter().flatten().min();
        Ok(self.regexes.first(value, cheap.unwrap_or(usize::MAX), work)?.or(cheap))
    }
}

/// Builds each regex and each list once, however often anchors repeat it.
pub(super) struct PatternCompiler {
    pub regexes: RegexCompiler,
    lists: HashMap<Vec<Pattern>, Arc<Patterns>>,
    comparing: Work,
}

impl Default for PatternCompiler {
    fn default() -> Self {
        let comparing = Work(hidden::MAX_STEPS);
        Self { regexes: RegexCompiler::default(), lists: HashMap::default(), comparing }
    }
}

impl PatternCompiler {
    /// Every regex in `list` must have passed [`RegexCompiler::add`].
    pub(super) fn index(&mut self, list: Vec<Pattern>) -> Arc<Patterns> {
        let patterns = self.lists.entry(list).or_insert_with_key(|list| {
            let of_kind = |kind| -> Vec<(usize, &str)> {
                let chosen = list.iter().enumerate().filter(|(_, pattern)| pattern.kind == kind);
                chosen.map(|(position, pattern)| (position, &*pattern.text)).collect()
            };
            let mut patterns = Patterns {
                wildcards: Wildcards::new(&of_kind(MatchKind::Wildcard)),
                subnets: Subnets::new(&of_kind(MatchKind::Cidr)),
                regexes: self.regexes.index(&of_kind(MatchKind::Regex)),
                hidden: Vec::new(),
            };
            patterns.hidden = hidden::find(list, &patterns, &mut self.regexes, &mut self.comparing);
            Arc::new(patterns)
        });
        patterns.clone()
    }
}
