//! Restores the table at start, and saves it now and then and at shutdown.

use std::fs::{File, TryLockError};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::limiter::Limiter;
use crate::settings::StoreSettings;
use crate::store::memory::state_file::{self, LoadError};

/// After each shard, so that calls on the same core are never kept waiting.
const PAUSE: Duration = Duration::from_micros(500);
const TRY_LOCK_EVERY: Duration = Duration::from_millis(10);

pub(super) struct StateFile {
    /// Dropping it asks for the last save.
    running: mpsc::Sender<()>,
    saver: JoinHandle<anyhow::Result<()>>,
}

impl StateFile {
    /// Waits until no other process uses the file. Others then wait until [`close`](Self::close).
    pub(super) fn open(
        settings: &StoreSettings,
        limiter: &Arc<Limiter>,
    ) -> anyhow::Result<Option<Self>> {
        let Some(path) = settings.state_file.clone() else { return Ok(None) };
        let lock = lock(&path)
            .and_then(|lock| restore(limiter, &path).map(|()| lock))
            .with_context(|| format!("cannot use the state file {}", path.display()))?;
        limiter.store().journal().open_file(&path)?;
        let (running, stop) = mpsc::channel();
        let (limiter, interval) = (limiter.clone(), settings.snapshot_interval);
        let saver = thread::Builder::new().name("state-file".into()).spawn(move || {
            let _held_until_the_last_save = lock;
            keep_saving(&limiter, &path, interval, &stop)
        })?;
        Ok(Some(Self { running, saver }))
    }

    pub(crate) fn close(self) -> anyhow::Result<()> {
        drop(self.running);
        self.saver.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// The lock's file is never removed, or two processes could each lock a file of that name.
fn lock(path: &Path) -> anyhow::Result<File> {
    let path = state_file::lock_path(path);
    let file = (File::options().create(true).append(true).open(&path))
        .with_context(|| format!("{} is not writable", path.display()))?;
    if try_lock(&file)? {
        return Ok(file);
    }
    // The caller's runtime is blocked meanwhile, so signals need another, on a thread of its own.
    let waiter = thread::Builder::new().name("state-file-lock".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(wait_for_lock(&file, &path)).map(|()| file)
    })?;
    waiter.join().unwrap_or_else(|panic| resume_unwind(panic))
}

async fn wait_for_lock(file: &File, path: &Path) -> anyhow::Result<()> {
    let [mut terminate, mut interrupt] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    tracing::warn!(lock = %path.display(), "waiting for another process to release the state file");
    while !try_lock(file)? {
        tokio::select! {
            () = tokio::time::sleep(TRY_LOCK_EVERY) => continue,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        bail!("a signal ended the wait for another process to release it");
    }
    Ok(())
}

fn try_lock(file: &File) -> anyhow::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("it cannot be locked"),
    }
}

fn restore(limiter: &Limiter, path: &Path) -> anyhow::Result<()> {
    match state_file::load(limiter.store().table(), limiter.clock().now(), path) {
        Ok(()) => tracing::info!(buckets = limiter.store().table().keys(), "state file restored"),
        Err(damage @ LoadError::Damaged(_)) => {
            let kept_as: PathBuf = state_file::keep_aside(path)?;
            let (kept_as, buckets) = (kept_as.display(), limiter.store().table().keys());
            tracing::error!(%kept_as, buckets, "only the state file's whole blocks were restored: {damage}");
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
