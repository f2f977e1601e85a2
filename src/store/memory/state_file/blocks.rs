//! Blocks with checksums, and the search for the next whole one after damage.

use std::io::{self, Read, Write};
use std::ops::Range;

use crc32fast::Hasher;

use super::Version;

/// The size of the length before a block's content, and of the checksum after it.
pub(crate) const WORD: usize = 4;
/// Ten times the largest that version 1 wrote, and low enough that a damaged length costs little.
const MAX_BLOCK: usize = 16 << 20;
/// The distance between the running checksums that a [`Reader`] keeps.
const STRIDE: usize = 512;

pub(crate) fn write(output: &mut impl Write, content: &[u8]) -> io::Result<()> {
    // The checksum covers the length too, or a run of zeros would read as an empty block.
    let length = (content.len() as u32).to_le_bytes();
    let checksum = extended(crc32fast::hash(&length), content) ^ Version::CURRENT.checksum_mask();
    [&length, content, &checksum.to_le_bytes()].iter().try_for_each(|part| output.write_all(part))
}

/// The content of `block`, if it is whole.
pub(crate) fn content(block: &[u8]) -> Option<&[u8]> {
    let (checked, stored) = block.split_last_chunk()?;
    version(crc32fast::hash(checked), *stored).and(checked.get(WORD..))
}

fn version(checksum: u32, stored: [u8; WORD]) -> Option<Version> {
    let mask = checksum ^ u32::from_le_bytes(stored);
    Version::ALL.into_iter().find(|version| version.checksum_mask() == mask)
}

fn extended(checksum: u32, bytes: &[u8]) -> u32 {
    let mut hasher = Hasher::new_with_initial(checksum);
    hasher.update(bytes);
    hasher.finalize()
}

/// Finds the whole blocks of a file, in time that is linear in its size.
pub(crate) struct Reader<Input> {
    input: Input,
    has_ended: bool,
    buffer: Vec<u8>,
    /// Where in `buffer` the next block may start.
    at: usize,
    /// The checksums of the buffer's first 0, 1, 2... strides.
    running: Vec<u32>,
    pub has_skipped: bool,
}

impl<Input: Read> Reader<Input> {
    pub(crate) fn new(input: Input) -> Self {
        let (buffer, running) = (Vec::new(), vec![0]);
        Self { input, has_ended: false, buffer, at: 0, running, has_skipped: false }
    }

    /// The next whole block's content. Nothing marks a block's start, so every offset is tried.
    pub(crate) fn next_block(&mut self) -> io::Result<Option<(Version, &[u8])>> {
        loop {
            // Waiting until half is behind us keeps the cost of moving the rest linear.
            if self.at > STRIDE.max(self.buffer.len() / 2) {
                self.buffer.drain(..self.at);
                self.running.truncate(1);
                self.at = 0;
            }
            let start = self.at;
            let Some(length) = self.word(start)? else { return Ok(None) };
            let length = u32::from_le_bytes(length) as usize;
            let end = start + WORD + length.min(MAX_BLOCK);
            if length <= MAX_BLOCK
                && let Some(stored) = self.word(end)?
                && let Some(version) = version(self.checksum(start..end), stored)
            {
                self.at = end + WORD;
                return Ok(Some((version, &self.buffer[start + WORD..end])));
            }
            self.has_skipped = true;
            self.at += 1;
        }
    }

    fn word(&mut self, at: usize) -> io::Result<Option<[u8; WORD]>> {
        let missing = (at + WORD).saturating_sub(self.buffer.len());
        if missing > 0 && !self.has_ended {
            let wanted = missing.max(STRIDE);
            let read = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)?;
            self.has_ended = read < wanted;
        }
        Ok(self.buffer.get(at..).and_then(<[u8]>::first_chunk).copied())
    }

    /// Reading a long range anew at every offset would take quadratic time. A CRC is linear, so
    /// that of a range follows from those of all that lies before its two ends.
    fn checksum(&mut self, range: Range<usize>) -> u32 {
        if range.len() <= STRIDE {
            return crc32fast::hash(&self.buffer[range]);
        }
        let mut before = Hasher::new_with_initial(self.checksum_before(range.start));
        before.combine(&Hasher::new_with_initial_len(0, range.len() as u64));
        before.finalize() ^ self.checksum_before(range.end)
    }

    fn checksum_before(&mut self, end: usize) -> u32 {
        let strides = end / STRIDE;
        for done in self.running.len() - 1..strides {
            let stride = &self.buffer[done * STRIDE..][..STRIDE];
            self.running.push(extended(self.running[done], stride));
        }
        extended(self.running[strides], &self.buffer[strides * STRIDE..end])
    }
}
