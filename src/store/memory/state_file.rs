//! The state file, which carries the table over a restart. `docs/state-file.md` gives the format.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, TryGetError};

use super::{Summary, Table};
use crate::algorithm::{Level, Micros, Now, SLIDING_SLICES, Slices, State};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;

const MAGIC: &[u8; 8] = b"tollbar\n";
const VERSION: u32 = 1;
/// A fixed name, so that crashes leave at most one unfinished file behind.
const UNFINISHED: &str = ".tmp";
const SYNC_EVERY_BYTES: usize = 2 << 20;
/// Far above any shard, and low enough that a damaged length cannot exhaust memory.
const MAX_BLOCK: usize = 64 << 20;
/// Bounds on what a file may claim, which keep the algorithms' sums from overflowing.
const MAX_TIME: Micros = 1 << 60;
const MAX_COUNT: u64 = 1 << 56;
const MAX_DROPS: u128 = 1 << 120;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it has format version {0}, and this tollbar reads version {VERSION}")]
    Newer(u32),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for LoadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Damaged("it ends early"),
            _ => Self::Io(error),
        }
    }
}

impl From<TryGetError> for LoadError {
    fn from(_: TryGetError) -> Self {
        Self::Damaged("a record is cut short")
    }
}

/// What follows a record's summary. One byte says which.
enum Shape {
    Level,
    /// Counts in this many slices of time: a window, or open reports.
    Slices {
        length: usize,
    },
}

impl From<Shape> for u8 {
    fn from(shape: Shape) -> Self {
        match shape {
            Shape::Level => 0,
            Shape::Slices { length } => length as u8,
        }
    }
}

impl TryFrom<u8> for Shape {
    type Error = LoadError;

    fn try_from(byte: u8) -> Result<Self, LoadError> {
        match byte.into() {
            0 => Ok(Self::Level),
            length @ 1..=SLIDING_SLICES => Ok(Self::Slices { length }),
            _ => Err(LoadError::Damaged("a record is of an unknown kind")),
        }
    }
}

/// Replaces `path` atomically. `pause` runs between shards, with no lock held.
pub fn save(table: &Table, clock: &Clock, path: &Path, pause: impl FnMut()) -> io::Result<()> {
    let unfinished = with_suffix(path, UNFINISHED);
    let file = Steady { file: File::create(&unfinished)?, unsynced: 0 };
    let mut file = BufWriter::new(file);
    write(table, clock.now(), &mut file, pause)?;
    file.into_inner().map_err(io::IntoInnerError::into_error)?.file.sync_all()?;
    fs::rename(&unfinished, path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    File::open(folder.unwrap_or(".".as_ref()))?.sync_all()
}

/// Syncs as it goes and keeps nothing in the page cache. Writing back or freeing hundreds of
/// megabytes at once stalls calls, and the cache counts towards a container's memory.
struct Steady {
    file: File,
    unsynced: usize,
}

impl Write for Steady {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY_BYTES {
            self.unsynced = 0;
            self.file.sync_data()?;
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub fn check_writable(path: &Path) -> io::Result<()> {
    let unfinished = with_suffix(path, UNFINISHED);
    File::create(&unfinished).and_then(|_| fs::remove_file(unfinished))
}

/// Fills `table` from `path`, if it exists. After damage, the blocks before it stay loaded.
pub fn load(table: &Table, now: Now, path: &Path) -> Result<(), LoadError> {
    match File::open(path) {
        Ok(file) => read(table, now, BufReader::new(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(LoadError::Io(error)),
    }
}

/// Moves a damaged file to a name that is not taken, and returns that name.
pub fn keep_aside(path: &Path) -> io::Result<PathBuf> {
    let mut names = (1..).map(|number| with_suffix(path, &format!(".damaged-{number}")));
    let aside = names.find(|name| !name.exists()).unwrap_or_default();
    fs::rename(path, &aside).map(|()| aside)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn write(
    table: &Table,
    now: Now,
    mut output: impl Write,
    mut pause: impl FnMut(),
) -> io::Result<()> {
    output.write_all(MAGIC)?;
    output.write_all(&VERSION.to_le_bytes())?;
    let mut block = [now.steady, now.wall].map(u64::to_le_bytes).concat();
    write_block(&mut output, &block)?;
    for shard in 0..table.shards() {
        block.clear();
        table.export(shard, now.steady, |bucket, state, summary| {
            put_record(&mut block, bucket, state, summary)
        });
        if !block.is_empty() {
            write_block(&mut output, &block)?;
            pause();
        }
    }
    write_block(&mut output, &[])
}

pub fn read(table: &Table, now: Now, mut input: impl Read) -> Result<(), LoadError> {
    if &read_array(&mut input)? != MAGIC {
        return Err(LoadError::Damaged("it does not start as a state file does"));
    }
    match u32::from_le_bytes(read_array(&mut input)?) {
        VERSION => {}
        version @ 2..=255 => return Err(LoadError::Newer(version)),
        _ => return Err(LoadError::Damaged("its version is unknown")),
    }
    let mut block = Vec::new();
    let mut header = read_block(&mut input, &mut block)?;
    let saved = Now { steady: get_time(&mut header)?, wall: get_time(&mut header)? };
    // Downtime counts as elapsed time; a wall clock that went back counts as none.
    let saved_clock_now = saved.steady + now.wall.saturating_sub(saved.wall);
    loop {
        let mut records = read_block(&mut input, &mut block)?;
        if records.is_empty() {
            return Ok(());
        }
        while !records.is_empty() {
            let (bucket, state, mut summary) = get_record(&mut records)?;
            summary.fresh_at = (summary.fresh_at + now.steady).saturating_sub(saved_clock_now);
            table.write(bucket, Some((state.moved(saved_clock_now, now.steady), summary)), now);
        }
    }
}

fn write_block(output: &mut impl Write, block: &[u8]) -> io::Result<()> {
    output.write_all(&(block.len() as u32).to_le_bytes())?;
    output.write_all(block)?;
    output.write_all(&checksum(block).to_le_bytes())
}

/// Covers the length too, or a run of zeros would read as the final, empty block.
fn checksum(block: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(block.len() as u32).to_le_bytes());
    hasher.update(block);
    hasher.finalize()
}

fn read_array<const LENGTH: usize>(input: &mut impl Read) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn read_block<'a>(input: &mut impl Read, block: &'a mut Vec<u8>) -> Result<&'a [u8], LoadError> {
    let length = u32::from_le_bytes(read_array(input)?) as usize;
    if length > MAX_BLOCK {
        return Err(LoadError::Damaged("a block is impossibly long"));
    }
    block.clear();
    input.take(length as u64).read_to_end(block)?;
    if u32::from_le_bytes(read_array(input)?) != checksum(block) {
        return Err(LoadError::Damaged("a checksum is wrong"));
    }
    Ok(block)
}

fn put_record(block: &mut Vec<u8>, bucket: BucketId, state: &State, summary: Summary) {
    bucket.0.iter().for_each(|&word| block.put_u64_le(word));
    block.put_u64_le(summary.fresh_at);
    block.put_u16_le(summary.used);
    block.put_u8(summary.exhausted);
    match state {
        State::Level(level) => {
            block.put_u8(Shape::Level.into());
            block.put_u64_le(level.stamp);
            block.put_u128_le(level.drops);
        }
        State::Slices(slices) => {
            let length = slices.counts.iter().rposition(|&count| count > 0).unwrap_or(0) + 1;
            block.put_u8(Shape::Slices { length }.into());
            block.put_u64_le(slices.end);
            slices.counts[..length].iter().for_each(|&count| block.put_u64_le(count));
        }
    }
}

fn get_record(block: &mut &[u8]) -> Result<(BucketId, State, Summary), LoadError> {
    let bucket = BucketId([block.try_get_u64_le()?, block.try_get_u64_le()?]);
    let summary = Summary {
        fresh_at: get_time(block)?,
        used: block.try_get_u16_le()?,
        exhausted: block.try_get_u8()?,
    };
    let (shape, anchor) = (block.try_get_u8()?.try_into()?, get_time(block)?);
    let state = match shape {
        Shape::Level => {
            let drops = at_most(block.try_get_u128_le()?, MAX_DROPS)?;
            State::Level(Level { stamp: anchor, drops })
        }
        Shape::Slices { length } => {
            let mut counts = [0; SLIDING_SLICES];
            for count in &mut counts[..length] {
                *count = at_most(block.try_get_u64_le()?, MAX_COUNT)?;
            }
            State::Slices(Slices { end: anchor, counts })
        }
    };
    Ok((bucket, state, summary))
}

fn get_time(block: &mut &[u8]) -> Result<Micros, LoadError> {
    at_most(block.try_get_u64_le()?, MAX_TIME)
}

fn at_most<Number: Ord>(number: Number, most: Number) -> Result<Number, LoadError> {
    if number <= most { Ok(number) } else { Err(LoadError::Damaged("a number is out of range")) }
}
