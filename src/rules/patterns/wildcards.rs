//! Values with `*`. In a long list each is filed under one of its literal pieces, and a single
//! pass over the value finds the few that are worth trying.

use foldhash::HashMap;
use memchr::memmem;
use smallvec::{SmallVec, smallvec};

use super::clues::{Clues, Filing};
use super::work::{OutOfWork, Work};

/// Trying this many in turn is as quick as an index.
const FEW: usize = 8;
/// Bounds the index's size, and how many clues can end at one byte of a value.
const MAX_CLUE: usize = 64;
const STEPS_PER_TRY: usize = 8;
const STEPS_PER_PIECE: usize = 32;
/// Comparing bytes, and searching for a pair of them, use vector instructions.
const BYTES_PER_STEP: usize = 16;
/// Up to this length, a text is searched for a whole piece at once.
const SHORT_TEXT: usize = 256;

pub(super) struct Wildcards {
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
    clues: Clues,
    /// The first wildcard that is nothing but stars.
    catch_all: Option<usize>,
    /// No clue matters past this many bytes of a value.
    reach: usize,
}

impl Wildcards {
    pub(super) fn new(patterns: &[(usize, &str)]) -> Self {
        let list: Vec<_> =
            patterns.iter().map(|(position, text)| Wildcard::new(*position, text)).collect();
        let index = if list.len() > FEW { Index::new(&list) } else { None };
        Self { list, index }
    }

    pub(super) fn first(&self, value: &[u8], work: &mut Work) -> Result<Option<usize>, OutOfWork> {
        let first = match &self.index {
            Some(index) => index.first(value, &self.list, work)?,
            None => first_among(0..self.list.len(), &self.list, value, work)?,
        };
        Ok(first.map(|first| self.list[first].position))
    }
}

fn first_among(
    numbers: impl Iterator<Item = usize>,
    list: &[Wildcard],
    value: &[u8],
    work: &mut Work,
) -> Result<Option<usize>, OutOfWork> {
    for number in numbers {
        if list[number].matches(value, work)? {
            return Ok(Some(number));
        }
    }
    Ok(None)
}

/// Where `piece` first ends in `text`. A sender can make a search for the whole piece slow with near
/// misses, so a long text is searched for two of its bytes, and each miss is paid for.
fn end_of(piece: &[u8], text: &[u8], work: &mut Work) -> Result<Option<usize>, OutOfWork> {
    work.spend(STEPS_PER_PIECE)?;
    if text.len() <= SHORT_TEXT {
        work.spend(text.len())?;
        return Ok(memmem::find(text, piece).map(|start| start + piece.len()));
    }
    let pair = memmem::Finder::new(&piece[piece.len().saturating_sub(2)..]);
    let mut from = piece.len() - pair.needle().len();
    loop {
        let rest = text.get(from..).unwrap_or_default();
        let found = pair.find(rest);
        work.spend(STEPS_PER_TRY + (found.unwrap_or(rest.len()) + piece.len()) / BYTES_PER_STEP)?;
        let Some(skipped) = found else { return Ok(None) };
        let end = from + skipped + pair.needle().len();
        if text[..end].ends_with(piece) {
            return Ok(Some(end));
        }
        from += skipped + 1;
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

    fn matches(&self, value: &[u8], work: &mut Work) -> Result<bool, OutOfWork> {
        work.spend(STEPS_PER_TRY + (self.prefix.len() + self.suffix.len()) / BYTES_PER_STEP)?;
        let inside = value.strip_prefix(&*self.prefix).and_then(|v| v.strip_suffix(&*self.suffix));
        let Some(mut rest) = inside else { return Ok(false) };
        for piece in self.middle_pieces() {
            let Some(end) = end_of(piece, rest, work)? else { return Ok(false) };
            rest = &rest[end..];
        }
        Ok(true)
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
        let mut filed = Filing::new();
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
        // Many levels would multiply the quick kind into gigabytes.
        Some(Self { clues: Clues::compact(filed, false)?, catch_all, reach })
    }

    fn first(
        &self,
        value: &[u8],
        list: &[Wildcard],
        work: &mut Work,
    ) -> Result<Option<usize>, OutOfWork> {
        let mut first = self.catch_all;
        let mut tried: SmallVec<[u64; 64]> = smallvec![0; self.clues.count().div_ceil(64)];
        work.spend(tried.len() / 4)?;
        self.clues.search(&value[..value.len().min(self.reach)], work, |found, work| {
            let (word, bit) = (&mut tried[found.clue / 64], 1 << (found.clue % 64));
            if *word & bit == 0 {
                *word |= bit;
                let filed = found.patterns.iter().copied();
                let earlier = filed.take_while(|number| first.is_none_or(|f| *number < f));
                first = first_among(earlier, list, value, work)?.or(first);
            }
            Ok(())
        })?;
        Ok(first)
    }
}
