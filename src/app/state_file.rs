//! Restores the table at start, and saves it now and then and at shutdown.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;

use crate::limiter::Limiter;
use crate::settings::StoreSettings;
use crate::store::memory::state_file::{self, LoadError};

/// After each shard, so that calls on the same core are never kept waiting.
const PAUSE: Duration = Duration::from_micros(500);

pub struct StateFile {
    /// Dropping it asks for the last save.
    running: mpsc::Sender<()>,
    saver: JoinHandle<anyhow::Result<()>>,
}

impl StateFile {
    pub fn open(settings: &StoreSettings, limiter: &Arc<Limiter>) -> anyhow::Result<Option<Self>> {
        let Some(path) = settings.state_file.clone() else { return Ok(None) };
        restore(limiter, &path)
            .with_context(|| format!("cannot use the state file {}", path.display()))?;
        let (running, stop) = mpsc::channel();
        let (limiter, interval) = (limiter.clone(), settings.snapshot_interval);
        let saver = thread::Builder::new()
            .name("state-file".into())
            .spawn(move || keep_saving(&limiter, &path, interval, &stop))?;
        Ok(Some(Self { running, saver }))
    }

    pub fn close(self) -> anyhow::Result<()> {
        drop(self.running);
        self.saver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn restore(limiter: &Limiter, path: &Path) -> anyhow::Result<()> {
    match state_file::load(limiter.store().table(), limiter.clock().now(), path) {
        Ok(()) => tracing::info!(buckets = limiter.store().table().keys(), "state file restored"),
        Err(damage @ LoadError::Damaged(_)) => {
            let kept_as: PathBuf = state_file::keep_aside(path)?;
            let (kept_as, buckets) = (kept_as.display(), limiter.store().table().keys());
            tracing::error!(%kept_as, buckets, "the state file was restored only in part: {damage}");
        }
        Err(error) => return Err(error.into()),
    }
    // Finding out now is better than finding out at shutdown.
    state_file::check_writable(path).context("its folder is not writable")
}

fn keep_saving(
    limiter: &Limiter,
    path: &Path,
    interval: Duration,
    stop: &mpsc::Receiver<()>,
) -> anyhow::Result<()> {
    let is_running = |wait| stop.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    loop {
        let is_last = !is_running(interval);
        // Once asked to stop, the pauses return at once.
        let saved = state_file::save(limiter.store().table(), limiter.clock(), path, || {
            _ = is_running(PAUSE)
        });
        let metrics = &limiter.metrics().snapshots;
        if saved.is_ok() { &metrics.ok } else { &metrics.failed }.add(1);
        match saved.with_context(|| format!("cannot write the state file {}", path.display())) {
            saved if is_last => return saved,
            Err(error) => tracing::error!("{error:#}"),
            Ok(()) => {}
        }
    }
}
