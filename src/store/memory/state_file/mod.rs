//! The state file, which carries the table over a restart. `docs/state-file.md` gives the format.

pub(crate) mod blocks;
mod records;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::Table;
use crate::algorithm::{Micros, Now};
use crate::runtime::clock::Clock;

const MAGIC: &[u8; 8] = b"tollbar\n";
/// The first block, with its length and its checksum.
type ClocksBlock = [u8; size_of::<[Micros; 2]>() + 2 * blocks::WORD];
/// A block ends once it is this long, so that damage costs few buckets.
const BLOCK_BYTES: usize = 4096;
/// A fixed name, so that crashes leave at most one unfinished file behind.
const UNFINISHED: &str = ".tmp";
const SYNC_EVERY_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub enum Version {
    One = 1,
    Two = 2,
}

impl Version {
    const ALL: [Self; 2] = [Self::One, Self::Two];
    const CURRENT: Self = Self::Two;

    /// Each version changes its checksums in its own way, so a block is understood without the
    /// file's header, and a flipped bit there is told from a newer version.
    fn checksum_mask(self) -> u32 {
        match self {
            Self::One => 0,
            Self::Two => u32::MAX,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it has format version {}, and this tollbar reads up to {}", .0, Version::CURRENT as u32)]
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

/// Replaces `path` atomically. `pause` runs between shards, with no lock held.
pub fn save(table: &Table, clock: &Clock, path: &Path, pause: impl FnMut()) -> io::Result<()> {
    replace(path, |output| write(table, clock.now(), output, pause))
}

/// Puts what `write` writes in the place of `path`, whole or not at all, and on disk.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let unfinished = with_suffix(path, UNFINISHED);
    let mut file = BufWriter::new(Steady { file: File::create(&unfinished)?, unsynced: 0 });
    write(&mut file)?;
    file.into_inner().map_err(io::IntoInnerError::into_error)?.file.sync_all()?;
    fs::rename(&unfinished, path)?;
    sync_folder(path)
}

/// A new file is on disk only once its folder is.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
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

pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
    let unfinished = with_suffix(path, UNFINISHED);
    File::create(&unfinished).and_then(|_| fs::remove_file(unfinished))
}

/// Fills `table` from `path`, if it exists. Whole blocks are loaded even if others are damaged.
pub fn load(table: &Table, now: Now, path: &Path) -> Result<(), LoadError> {
    match File::open(path) {
        Ok(file) => read(table, now, BufReader::new(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(LoadError::Io(error)),
    }
}

/// Moves a damaged file to a name that is not taken, and returns that name.
pub(crate) fn keep_aside(path: &Path) -> io::Result<PathBuf> {
    let mut names = (1..).map(|number| with_suffix(path, &format!(".damaged-{number}")));
    let aside = names.find(|name| !name.exists()).unwrap_or_default();
    fs::rename(path, &aside).map(|()| aside)
}

/// The file that a process locks while it uses `path`, which itself is replaced by every save.
pub(crate) fn lock_path(path: &Path) -> PathBuf {
    with_suffix(path, ".lock")
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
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
    output.write_all(&(Version::CURRENT as u32).to_le_bytes())?;
    blocks::write(&mut output, &[now.steady, now.wall].map(u64::to_le_bytes).concat())?;
    let mut bytes = Vec::new();
    for shard in 0..table.shards() {
        bytes.clear();
        let mut starts = Vec::new();
        table.export(shard, now.steady, |bucket, state, summary| {
            if starts.last().is_none_or(|start| bytes.len() - start >= BLOCK_BYTES) {
                starts.push(bytes.len());
            }
            records::put(&mut bytes, bucket, state, summary);
        });
        starts.push(bytes.len());
        for &[start, end] in starts.array_windows() {
            blocks::write(&mut output, &bytes[start..end])?;
        }
        if !bytes.is_empty() {
            pause();
        }
    }
    blocks::write(&mut output, &[])
}

/// Loads every whole block, and then reports the first damage, if there was any.
pub fn read(table: &Table, now: Now, mut input: impl Read) -> Result<(), LoadError> {
    let has_magic = &read_array(&mut input)? == MAGIC;
    let number = u32::from_le_bytes(read_array(&mut input)?);
    let clocks: io::Result<ClocksBlock> = read_array(&mut input);
    let is_whole = clocks.as_ref().is_ok_and(|clocks| blocks::content(clocks).is_some());
    if has_magic && !is_whole && (Version::CURRENT as u32 + 1..=255).contains(&number) {
        return Err(LoadError::Newer(number));
    }
    let is_known = Version::ALL.iter().any(|&version| version as u32 == number);
    let header =
        expect(has_magic && is_known && is_whole, "it does not start as a state file does");
    // A process starts with both clocks alike, and they stay so unless the wall clock steps.
    let saved = saved_at(clocks?).unwrap_or(Now::at(now.wall));
    // Downtime counts as elapsed time; a wall clock that went back counts as none.
    let saved_clock_now = saved.steady + now.wall.saturating_sub(saved.wall);
    let load_block = |version, mut block: &[u8]| {
        while !block.is_empty() {
            let (bucket, state, mut summary) = records::get(&mut block, version)?;
            summary.fresh_at = (summary.fresh_at + now.steady).saturating_sub(saved_clock_now);
            table.write(bucket, Some((state.moved(saved_clock_now, now.steady), summary)), now);
        }
        Ok(())
    };
    let (mut blocks, mut loaded, mut has_end) = (blocks::Reader::new(input), header, false);
    while let Some((version, block)) = blocks.next_block()? {
        has_end = block.is_empty();
        loaded = loaded.and(load_block(version, block));
    }
    loaded?;
    expect(has_end, "it ends early")?;
    expect(!blocks.has_skipped, "a checksum is wrong")
}

/// The clocks at the snapshot. Every record depends on them, so a flipped bit is put right.
fn saved_at(block: ClocksBlock) -> Option<Now> {
    let flipped = (0..8 * block.len()).map(|bit| {
        let mut flipped = block;
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    [block].into_iter().chain(flipped).find_map(|block| {
        let mut clocks = blocks::content(&block)?;
        let mut time = || records::get_time(&mut clocks).ok();
        Some(Now { steady: time()?, wall: time()? })
    })
}

fn expect(holds: bool, otherwise: &'static str) -> Result<(), LoadError> {
    holds.then_some(()).ok_or(LoadError::Damaged(otherwise))
}

fn read_array<const LENGTH: usize>(input: &mut impl Read) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    input.read_exact(&mut bytes).map(|()| bytes)
}
