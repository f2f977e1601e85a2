//! Counts the replicas that share the store, so that each knows its part of a limit without it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::store::note::Note;
use crate::store::redis::Redis;

const LIST: &str = "replicas";
/// A replica beats about once a second, and counts for this long after each beat.
const HEARTBEAT_LIFE: Duration = Duration::from_secs(5);
/// The count is the highest of this many beats. After an outage, the first replica to come back
/// would otherwise see only itself.
const BEATS_REMEMBERED: usize = 10;

pub(super) struct Replicas {
    name: String,
    /// From `--replicas`.
    given: Option<u32>,
    recent: Mutex<VecDeque<u32>>,
    counted: AtomicU32,
}

impl Replicas {
    pub(super) fn new(given: Option<u32>) -> Self {
        let name = format!("{:016x}", fastrand::u64(..));
        Self { name, given, recent: Mutex::default(), counted: 1.into() }
    }

    pub(super) fn count(&self) -> u32 {
        self.given.unwrap_or_else(|| self.counted.load(Relaxed))
    }

    /// Whether the count is only a guess, because the store has never answered.
    pub(crate) fn is_unknown(&self) -> bool {
        self.given.is_none() && self.recent.lock().is_empty()
    }

    pub(crate) async fn beat(&self, redis: &Redis) {
        let Ok(alive) = redis.notes(LIST, self.note(HEARTBEAT_LIFE)).await else { return };
        let mut recent = self.recent.lock();
        recent.truncate(BEATS_REMEMBERED - 1);
        recent.push_front(alive.len() as u32);
        self.counted.store(recent.iter().copied().fold(1, u32::max), Relaxed);
    }

    pub(super) async fn leave(&self, redis: &Redis) {
        let _ = redis.notes(LIST, self.note(Duration::ZERO)).await;
    }

    fn note(&self, left: Duration) -> Note {
        Note { name: self.name.clone(), left, text: String::new() }
    }
}
