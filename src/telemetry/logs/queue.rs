//! Lines wait here for the one thread that writes them, so a log that nobody reads delays no call.
//!
//! tracing-appender bounds its queue in lines of any length, and reports a stall on standard output,
//! which is often the same stalled pipe.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::AT_ANY_LEVEL;

/// About 20,000 lines. As much again may be on its way out.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Queue {
    text: Vec<u8>,
    is_writing: bool,
    lost_lines: u64,
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { text: Vec::new(), is_writing: false, lost_lines: 0 });
static FILLED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

/// Takes one whole line with each write.
pub(super) struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.text.len() < MAX_QUEUED_BYTES {
            queue.text.extend_from_slice(line);
        } else {
            queue.lost_lines += 1;
        }
        drop(queue);
        FILLED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Dropping it waits for the last lines, but not for long.
#[must_use]
pub(crate) struct Flush(());

impl Drop for Flush {
    fn drop(&mut self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.text.is_empty();
        WRITTEN.wait_while_for(&mut QUEUE.lock(), is_busy, FLUSH_TIMEOUT);
    }
}

pub(crate) fn lost_lines() -> u64 {
    QUEUE.lock().lost_lines
}

pub(super) fn start() -> io::Result<Flush> {
    std::thread::Builder::new().name("log".into()).spawn(write_forever).map(|_| Flush(()))
}

fn write_forever() {
    let (mut reported, mut is_broken) = (0, false);
    loop {
        let mut queue = QUEUE.lock();
        FILLED.wait_while(&mut queue, |queue| queue.text.is_empty());
        let (text, lost) = (std::mem::take(&mut queue.text), queue.lost_lines);
        queue.is_writing = true;
        drop(queue);
        // The queue has room for this now. A broken log would lose it, and so call for another.
        if lost > reported && !is_broken {
            tracing::error!(
                target: AT_ANY_LEVEL,
                count = lost - reported,
                "log lines were lost, because standard error did not take them in time"
            );
            reported = lost;
        }
        is_broken = io::stderr().write_all(&text).is_err();
        let unwritten = if is_broken { memchr::memchr_iter(b'\n', &text).count() } else { 0 };
        let mut queue = QUEUE.lock();
        queue.lost_lines += unwritten as u64;
        queue.is_writing = false;
        WRITTEN.notify_all();
    }
}
