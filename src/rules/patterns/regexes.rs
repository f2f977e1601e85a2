//! `regex` patterns. One lazy DFA runs a long list in a single pass. A value that makes it thrash
//! goes to each regex in turn instead, where literal searches dismiss most of them quickly.

use std::sync::Arc;

use foldhash::HashMap;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::pool::Pool;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind, PatternSet};

/// Trying this many in turn is as quick as one pass.
const FEW: usize = 4;
const MAX_TEXT: usize = 8 << 10;
const MAX_COMPILED: usize = 1 << 20;
const ALL_COMPILED: usize = 128 << 20;
/// What a regex takes beyond the heap memory that it reports.
const OVERHEAD: usize = 4 << 10;
/// Finding a regex too large takes long, so only a few such may be tried.
const OVERSIZED: usize = ALL_COMPILED / 16;
/// The DFA's states grow with its patterns. Each worker has its own cache, filled on demand.
const CACHE_BYTES: (usize, usize) = (256 << 10, 16 << 20);
const CACHE_PER_COMPILED_BYTE: usize = 32;

fn over_bytes() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true)
}

/// Compiles regexes within a budget of memory, which also bounds the time.
#[derive(Default)]
pub struct RegexCompiler {
    compiled: HashMap<Arc<str>, Result<Arc<Regex>, String>>,
    spent: usize,
}

impl RegexCompiler {
    /// The error never quotes the regex, which may hold a secret.
    pub fn add(&mut self, text: &Arc<str>) -> Result<(), String> {
        if !self.compiled.contains_key(text) {
            let outcome = self.compile(text);
            self.compiled.insert(text.clone(), outcome);
        }
        self.compiled[text].clone().map(drop)
    }

    fn compile(&mut self, text: &str) -> Result<Arc<Regex>, String> {
        if text.len() > MAX_TEXT {
            return Err(format!("a regex may be at most {} KiB long", MAX_TEXT >> 10));
        }
        if self.spent > ALL_COMPILED {
            return Err(format!("the regexes compile to more than {} MiB", ALL_COMPILED >> 20));
        }
        let config = Regex::config()
            .utf8_empty(false)
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_COMPILED))
            .onepass(false)
            .dfa(false);
        let outcome = Regex::builder().syntax(over_bytes()).configure(config).build(text);
        self.spent += OVERHEAD
            + match &outcome {
                Ok(regex) => regex.memory_usage(),
                Err(error) => error.size_limit().map_or(0, |_| OVERSIZED),
            };
        outcome.map(Arc::new).map_err(|error| match error.syntax_error() {
            Some(error) => {
                let report = error.to_string();
                let cause = report.rsplit("error: ").next().unwrap_or_default();
                format!("invalid regex: {cause}")
            }
            None => format!("this regex compiles to more than {} MiB", MAX_COMPILED >> 20),
        })
    }

    pub fn index(&mut self, patterns: &[(usize, &str)]) -> Regexes {
        let (mut list, mut texts) = (Vec::new(), Vec::new());
        for (position, text) in patterns {
            if let Some(Ok(regex)) = self.compiled.get(*text) {
                list.push((*position, regex.clone()));
                texts.push(*text);
            }
        }
        let worthwhile = list.len() > FEW && self.spent <= ALL_COMPILED;
        let together = if worthwhile { Together::new(&texts).map(Box::new) } else { None };
        self.spent += together.as_ref().map_or(0, |all| all.dfa.get_nfa().memory_usage());
        Regexes { list, together }
    }
}

pub struct Regexes {
    list: Vec<(usize, Arc<Regex>)>,
    together: Option<Box<Together>>,
}

impl Regexes {
    /// The first match at a position below `before`.
    pub fn first(&self, value: &[u8], before: usize) -> Option<usize> {
        let earlier = &self.list[..self.list.partition_point(|(position, _)| *position < before)];
        let together = self.together.as_ref().filter(|_| earlier.len() > FEW);
        let first = match together.map(|together| together.first(value)) {
            Some(Ok(first)) => earlier.get(first?),
            Some(Err(_)) | None => earlier.iter().find(|(_, regex)| regex.is_match(value)),
        };
        first.map(|(position, _)| *position)
    }
}

struct Together {
    dfa: DFA,
    scratch: Pool<Option<(Cache, PatternSet)>>,
}

impl Together {
    /// None for what a DFA cannot do, such as Unicode word boundaries.
    fn new(texts: &[&str]) -> Option<Self> {
        let nfa = thompson::Compiler::new()
            .syntax(over_bytes())
            .configure(thompson::Config::new().utf8(false).which_captures(WhichCaptures::None))
            .build_many(texts)
            .ok()?;
        let capacity = nfa.memory_usage() * CACHE_PER_COMPILED_BYTE;
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(capacity.clamp(CACHE_BYTES.0, CACHE_BYTES.1))
            .minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
        Some(Self { dfa, scratch: Pool::new(|| None) })
    }

    /// Fails if the cache fills.
    fn first(&self, value: &[u8]) -> Result<Option<usize>, regex_automata::MatchError> {
        let mut scratch = self.scratch.get();
        let (cache, matched) = scratch.get_or_insert_with(|| {
            (self.dfa.create_cache(), PatternSet::new(self.dfa.pattern_len()))
        });
        matched.clear();
        let outcome = self.dfa.try_which_overlapping_matches(cache, &Input::new(value), matched);
        outcome.inspect_err(|_| cache.reset(&self.dfa))?;
        Ok(matched.iter().next().map(|pattern| pattern.as_usize()))
    }
}
