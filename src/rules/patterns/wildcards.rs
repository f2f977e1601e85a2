//! Values with `*`. In a long list each is filed under one of its literal pieces, and a single
//! pass over the value finds the few that are worth trying.

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use memchr::memmem;
use smallvec::{SmallVec, smallvec};

/// Trying this many in turn is as quick as an index.
const FEW: usize = 8;
/// Bounds the index's size, and how many clues can end at one byte of a value.
const MAX_CLUE: usize = 64;

pub struct Wildcards {
    list: Vec<Wildcard>,
    index: Option<Index>,
}

struct Wildcard {
    position: usize,
    prefix: Box<[u8]>,
    /// From the first star to the last, without either.
    middle: Box<[u8]>,
    suffix: Box<[u8]>,
}

struct Index {
    clues: AhoCorasick,
    /// For each clue, the wildcards filed under it, in order.
    filed: Vec<Vec<usize>>,
    /// The first wildcard that is nothing but stars.
    catch_all: Option<usize>,
    /// No clue matters past this many bytes of a value.
    reach: usize,
}

impl Wildcards {
    pub fn new(patterns: &[(usize, &str)]) -> Self {
        let list: Vec<_> =
            patterns.iter().map(|(position, text)| Wildcard::new(*position, text)).collect();
        let index = if list.len() > FEW { Index::new(&list) } else { None };
        Self { list, index }
    }

    pub fn first(&self, value: &[u8]) -> Option<usize> {
        let first = match &self.index {
            Some(index) => index.first(value, &self.list),
            None => self.list.iter().position(|wildcard| wildcard.matches(value)),
        };
        Some(self.list[first?].position)
    }
}

impl Wildcard {
    fn new(position: usize, text: &str) -> Self {
        let (prefix, rest) = text.split_once('*').unwrap_or((text, ""));
        let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
        let [prefix, middle, suffix] = [prefix, middle, suffix].map(|it| it.as_bytes().into());
        Self { position, prefix, middle, suffix }
    }

    fn middle_pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.middle.split(|byte| *byte == b'*').filter(|piece| !piece.is_empty())
    }

    fn matches(&self, value: &[u8]) -> bool {
        let inside = value.strip_prefix(&*self.prefix).and_then(|v| v.strip_suffix(&*self.suffix));
        let after_pieces = inside.and_then(|inside| {
            self.middle_pieces().try_fold(inside, |rest, piece| {
                Some(&rest[memmem::find(rest, piece)? + piece.len()..])
            })
        });
        after_pieces.is_some()
    }

    /// Text that every match holds, each with the offset in a value by which it must have ended.
    fn clues(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let floating = self.middle_pieces().chain([&*self.suffix]).map(|piece| (piece, usize::MAX));
        ([(&*self.prefix, self.prefix.len())].into_iter().chain(floating))
            .filter(|(piece, _)| !piece.is_empty())
            .map(|(piece, reach)| (&piece[piece.len().saturating_sub(MAX_CLUE)..], reach))
    }
}

impl Index {
    fn new(list: &[Wildcard]) -> Option<Self> {
        let mut uses = HashMap::<&[u8], usize>::default();
        for (clue, _) in list.iter().flat_map(Wildcard::clues) {
            *uses.entry(clue).or_default() += 1;
        }
        let mut filed = HashMap::<&[u8], Vec<usize>>::default();
        let (mut catch_all, mut reach) = (None, 0);
        for (number, wildcard) in list.iter().enumerate() {
            let rarest = wildcard.clues().min_by_key(|(clue, _)| uses[clue]);
            let Some((clue, clue_reach)) = rarest else {
                catch_all = Some(number);
                break;
            };
            filed.entry(clue).or_default().push(number);
            reach = reach.max(clue_reach);
        }
        let (clues, filed): (Vec<_>, _) = filed.into_iter().unzip();
        // The default for short lists is a DFA, which many levels would multiply into gigabytes.
        let compact = Some(aho_corasick::AhoCorasickKind::ContiguousNFA);
        let clues = AhoCorasick::builder().kind(compact).build(clues).ok()?;
        Some(Self { clues, filed, catch_all, reach })
    }

    fn first(&self, value: &[u8], list: &[Wildcard]) -> Option<usize> {
        let mut first = self.catch_all;
        let mut tried: SmallVec<[u64; 64]> = smallvec![0; self.filed.len().div_ceil(64)];
        for found in self.clues.find_overlapping_iter(&value[..value.len().min(self.reach)]) {
            let clue = found.pattern().as_usize();
            let (word, bit) = (&mut tried[clue / 64], 1 << (clue % 64));
            if *word & bit == 0 {
                *word |= bit;
                let filed = self.filed[clue].iter().copied();
                let mut earlier = filed.take_while(|number| first.is_none_or(|f| *number < f));
                first = earlier.find(|number| list[*number].matches(value)).or(first);
            }
        }
        first
    }
}
