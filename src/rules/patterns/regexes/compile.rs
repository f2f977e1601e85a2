//! Builds regexes and their indexes within budgets of memory, which also bound the time.

use std::sync::Arc;

use foldhash::HashMap;
use regex_automata::MatchKind;
use regex_automata::dfa::{StartKind, dense};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::syntax;

use super::graph::{self, Choice};
use super::scan::Dfa;
use super::{Group, Lead, Regex, Regexes};
use crate::rules::patterns::clues::{Clues, Filing};

const MAX_TEXT: usize = 8 << 10;
const MAX_COMPILED: usize = 1 << 20;
const MAX_ALL_COMPILED: usize = 128 << 20;
/// What a regex takes beyond the heap memory that it reports.
const OVERHEAD: usize = 4 << 10;
/// Finding a regex too large takes long, so only a few such may be tried.
const OVERSIZED: usize = MAX_ALL_COMPILED / 16;
/// DFAs only add speed, so a regex that gets none still works.
const MAX_DFA: usize = 512 << 10;
const MAX_GROUP_DFA: usize = 4 << 20;
const MAX_ALL_DFAS: usize = 128 << 20;
/// While a DFA is built, its states are sets of NFA states. Their size decides the time.
const DFA_BYTES_PER_SET_BYTE: usize = 4;
/// The most bytes of clues that get the quick kind of index.
const MAX_QUICK_CLUES: usize = 32 << 10;
/// How many times rarer a text is taken to be with each further byte.
const RARITY_PER_BYTE: f64 = 32.0;
/// With more finds than this for each byte of a value, it is quicker to read all of it.
const MAX_FINDS_PER_BYTE: f64 = 0.05;

#[derive(Default)]
pub(crate) struct RegexCompiler {
    compiled: HashMap<Arc<str>, Result<Arc<Regex>, String>>,
    spent: usize,
    spent_on_dfas: usize,
}

fn nfa_of(texts: &[&str], max_bytes: usize) -> Result<NFA, Box<thompson::BuildError>> {
    let over_bytes = syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true);
    let config = thompson::Config::new()
        .utf8(false)
        .which_captures(WhichCaptures::None)
        .nfa_size_limit(Some(max_bytes));
    Ok(thompson::Compiler::new().syntax(over_bytes).configure(config).build_many(texts)?)
}

impl RegexCompiler {
    /// The error never quotes the regex, which may hold a secret.
    pub(crate) fn add(&mut self, text: &str) -> Result<Arc<Regex>, String> {
        if !self.compiled.contains_key(text) {
            let outcome = self.compile(text);
            self.compiled.insert(text.into(), outcome);
        }
        self.compiled[text].clone()
    }

    fn compile(&mut self, text: &str) -> Result<Arc<Regex>, String> {
        if text.len() > MAX_TEXT {
            return Err(format!("a regex may be at most {} KiB long", MAX_TEXT >> 10));
        }
        if self.spent > MAX_ALL_COMPILED {
            return Err(format!("the regexes compile to more than {} MiB", MAX_ALL_COMPILED >> 20));
        }
        self.spent += OVERHEAD;
        let nfa = nfa_of(&[text], MAX_COMPILED).map_err(|error| {
            if error.size_limit().is_some() {
                self.spent += OVERSIZED;
                return format!("this regex compiles to more than {} MiB", MAX_COMPILED >> 20);
            }
            let report = std::error::Error::source(&error).unwrap_or(&error).to_string();
            format!("invalid regex: {}", report.rsplit("error: ").next().unwrap_or_default())
        })?;
        self.spent += nfa.memory_usage();
        Ok(Arc::new(Regex { dfa: self.dfa_of(&nfa, MAX_DFA), nfa }))
    }

    fn dfa_of(&mut self, nfa: &NFA, max_bytes: usize) -> Option<Dfa> {
        if self.spent_on_dfas > MAX_ALL_DFAS || nfa.look_set_any().contains_word_unicode() {
            return None;
        }
        let config = dense::Config::new()
            .match_kind(MatchKind::All)
            .start_kind(StartKind::Unanchored)
            .accelerate(false)
            .dfa_size_limit(Some(max_bytes))
            .determinize_size_limit(Some(max_bytes / DFA_BYTES_PER_SET_BYTE));
        let dfa = dense::Builder::new().configure(config).build_from_nfa(nfa).ok();
        self.spent_on_dfas += dfa.as_ref().map_or(max_bytes, Dfa::memory_usage);
        dfa
    }

    /// Leaves out any regex that [`Self::add`] refuses.
    pub(crate) fn index(&mut self, patterns: &[(usize, &str)]) -> Regexes {
        let (mut index, mut texts) = (Regexes::default(), Vec::new());
        for (position, text) in patterns {
            if let Ok(regex) = self.add(text) {
                index.list.push((*position, regex));
                texts.push(*text);
            }
        }
        let chosen = choose_clues(&index.list);
        let (anchored, floating): (Vec<_>, Vec<_>) = (0..texts.len())
            .partition(|number| index.list[*number].1.nfa.is_always_start_anchored());
        let (mut alone, clueless): (Vec<_>, Vec<_>) =
            floating.into_iter().partition(|number| chosen[*number].is_some());
        for members in [anchored, clueless] {
            match members[..] {
                [] => {}
                [only] => index.unfiled.push(only),
                _ => match self.together(&members, &texts) {
                    Some(dfa) => index.groups.push(Group { dfa, members }),
                    None => alone.extend(members),
                },
            }
        }
        alone.sort_unstable();
        self.file(&mut index, &alone, &chosen);
        index.unfiled.sort_unstable();
        index
    }

    fn together(&mut self, members: &[usize], texts: &[&str]) -> Option<Dfa> {
        if self.spent_on_dfas > MAX_ALL_DFAS {
            return None;
        }
        let texts: Vec<_> = members.iter().map(|number| texts[*number]).collect();
        self.dfa_of(&nfa_of(&texts, MAX_GROUP_DFA).ok()?, MAX_GROUP_DFA)
    }

    fn file(&mut self, index: &mut Regexes, numbers: &[usize], chosen: &[Option<Choice>]) {
        let mut filing = Filing::new();
        for &number in numbers {
            for clue in chosen[number].iter().flat_map(|choice| &choice.clues) {
                filing.entry(clue).or_default().push(number);
            }
        }
        let clues = match filing.keys().map(|clue| clue.len()).sum() {
            0 => None,
            ..=MAX_QUICK_CLUES if self.spent_on_dfas <= MAX_ALL_DFAS => Clues::quick(filing),
            _ => Clues::compact(filing, true),
        };
        self.spent_on_dfas += clues.as_ref().map_or(0, Clues::memory_usage);
        let is_unfiled = |number: &&usize| clues.is_none() || chosen[**number].is_none();
        index.unfiled.extend(numbers.iter().filter(is_unfiled));
        index.clues = clues.map(Box::new);
        let lead = |choice: &Option<Choice>| choice.as_ref().map_or(Lead::default(), |it| it.lead);
        index.leads = chosen.iter().map(lead).collect();
    }
}

/// For each regex, the clues that are likely to cause the least work: long ones, which few other
/// regexes share, and before which little can stand.
fn choose_clues(list: &[(usize, Arc<Regex>)]) -> Vec<Option<Choice>> {
    let choices: Vec<_> = list.iter().map(|(_, regex)| graph::choices(&regex.nfa)).collect();
    let mut uses = HashMap::<Vec<u8>, f64>::default();
    for clue in choices.iter().flatten().flat_map(|choice| &choice.clues) {
        *uses.entry(clue.clone()).or_default() += 1.0;
    }
    // Words are far more common than their length suggests, so length counts only up to a point.
    let frequency = |clue: &Vec<u8>| RARITY_PER_BYTE.powi(-(clue.len().min(4) as i32));
    let is_rare =
        |choice: &Choice| choice.clues.iter().map(frequency).sum::<f64>() < MAX_FINDS_PER_BYTE;
    let cost = |choice: &Choice| {
        let finds: f64 = choice.clues.iter().map(|clue| frequency(clue) * uses[clue]).sum();
        finds * f64::from(16 + choice.lead.bytes.count())
    };
    let cheapest = |choices: Vec<Choice>| {
        choices.into_iter().filter(is_rare).min_by(|one, other| cost(one).total_cmp(&cost(other)))
    };
    choices.into_iter().map(cheapest).collect()
}
