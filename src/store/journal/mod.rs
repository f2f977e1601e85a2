//! An append-only list of opaque chunks that outlasts the process: in the shared store, or in a file
//! beside the state file.

mod file;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::note::Note;
use super::redis::Redis;
use crate::algorithm::Micros;
use crate::runtime::clock::Clock;
use file::JournalFile;

/// How far a reader has come. The default is before everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Where the last chunk that it read is.
    pub number: u64,
    /// That chunk's random mark, which tells whether the journal still is the one that it read.
    pub mark: u64,
}

/// The next few chunks.
pub struct Page {
    /// The journal's own clock.
    pub now: Micros,
    /// Whether it starts over, because the position that was given is gone.
    pub is_from_the_start: bool,
    pub chunks: Vec<Vec<u8>>,
    pub position: Position,
    pub is_last: bool,
    /// With the last page of a shared store: its list of lifts, read in the same step.
    pub lifts: Option<Vec<Note>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalError {
    Unchanged,
    OutcomeUnknown,
}

pub struct Journal {
    clock: Arc<Clock>,
    redis: Option<Redis>,
    /// With neither, nothing is kept.
    file: OnceLock<Arc<Mutex<JournalFile>>>,
}

impl Journal {
    pub(super) fn new(clock: Arc<Clock>, redis: Option<Redis>) -> Self {
        Self { clock, redis, file: OnceLock::new() }
    }

    /// Keeps the journal beside this state file, whose lock the caller holds.
    pub fn open_file(&self, state_file: &Path) -> anyhow::Result<()> {
        let file = JournalFile::open(state_file)?;
        self.file.get_or_init(|| Arc::new(file.into()));
        Ok(())
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.redis.is_some()
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.is_shared() || self.file.get().is_some()
    }

    pub async fn read(&self, after: Position) -> Result<Page, JournalError> {
        if let Some(redis) = &self.redis {
            return redis.read_journal(after).await;
        }
        let (chunks, number, is_last) =
            self.file.get().map_or((Vec::new(), 0, true), |file| file.lock().read());
        let (now, position) = (self.clock.now().wall, Position { number, mark: 0 });
        Ok(Page { now, is_from_the_start: false, chunks, position, is_last, lifts: None })
    }

    /// The chunk is on disk or in the store when it returns. A shared store applies the changes in
    /// `lifts` to its list of them in the same step.
    pub async fn append(&self, chunk: Vec<u8>, lifts: Vec<Note>) -> Result<(), JournalError> {
        match &self.redis {
            Some(redis) => redis.append_to_journal(chunk, lifts).await,
            None => self.on_disk(|file| file.append(chunk)).await,
        }
    }

    /// Drops what a reader at `position` has read.
    pub(crate) async fn drop_before(&self, position: Position) -> Result<(), JournalError> {
        match &self.redis {
            Some(redis) => redis.shorten_journal(position).await,
            None => self.on_disk(move |file| file.drop_before(position.number)).await,
        }
    }

    async fn on_disk(
        &self,
        write: impl FnOnce(&mut JournalFile) -> std::io::Result<()> + Send + 'static,
    ) -> Result<(), JournalError> {
        let Some(file) = self.file.get().cloned() else { return Ok(()) };
        let written = tokio::task::spawn_blocking(move || write(&mut file.lock())).await;
        written.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| {
            tracing::error!(%error, "cannot write clients' settings to disk");
            JournalError::OutcomeUnknown
        })
    }
}
