//! The journal as a file of blocks like the state file's. `docs/state-file.md` gives the format.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::store::memory::state_file::{self, blocks};

const SUFFIX: &str = ".clients";
const CHUNKS_PER_PAGE: usize = 4;

pub(super) struct JournalFile {
    path: PathBuf,
    file: File,
    /// Only this process writes the file, so it is read from disk once.
    unread: VecDeque<Vec<u8>>,
    length: u64,
}

impl JournalFile {
    pub(super) fn open(state_file: &Path) -> anyhow::Result<Self> {
        let path = state_file::with_suffix(state_file, SUFFIX);
        Self::read_all(path.clone()).with_context(|| format!("cannot use {}", path.display()))
    }

    fn read_all(path: PathBuf) -> io::Result<Self> {
        let file = open_to_append(&path)?;
        let (mut reader, mut unread) =
            (blocks::Reader::new(BufReader::new(&file)), VecDeque::new());
        let mut whole_bytes = 0;
        while let Some((_, chunk)) = reader.next_block()? {
            whole_bytes += (chunk.len() + 2 * blocks::WORD) as u64;
            unread.push_back(chunk.to_vec());
        }
        let length = file.metadata()?.len();
        if whole_bytes < length {
            // A crash in the middle of a write leaves this too, and that write had not succeeded.
            tracing::error!(path = %path.display(), bytes = length - whole_bytes, "skipping damaged settings");
        }
        state_file::sync_folder(&path)?;
        Ok(Self { path, file, unread, length })
    }

    /// The next few chunks, the file's length, and whether they are the last.
    pub(super) fn read(&mut self) -> (Vec<Vec<u8>>, u64, bool) {
        let chunks = self.unread.drain(..self.unread.len().min(CHUNKS_PER_PAGE)).collect();
        (chunks, self.length, self.unread.is_empty())
    }

    pub(super) fn append(&mut self, chunk: Vec<u8>) -> io::Result<()> {
        let mut writer = BufWriter::new(&self.file);
        let written = blocks::write(&mut writer, &chunk).and_then(|()| writer.flush());
        self.length = self.file.metadata()?.len();
        written.and_then(|()| self.file.sync_data())?;
        self.unread.push_back(chunk);
        Ok(())
    }

    pub(crate) fn drop_before(&mut self, offset: u64) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        state_file::replace(&self.path, |output| io::copy(&mut self.file, output).map(drop))?;
        (self.file, self.length) = (open_to_append(&self.path)?, self.length - offset);
        Ok(())
    }
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}
