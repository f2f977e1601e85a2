//! Gives freed memory back to the system.
//!
//! Left to itself, mimalloc has whichever thread allocates next return what was freed a second
//! ago. After a reload that is a worker, for tens of milliseconds. Returning memory at once makes
//! workers fault in the same pages again and again. So a thread of its own does it.

use std::thread;
use std::time::Duration;

const PURGE_EVERY: Duration = Duration::from_millis(100);
/// So long that no other thread finds a purge due.
const PURGE_DELAY_MILLISECONDS: std::ffi::c_long = 3_600_000;

pub fn start_purging() {
    let purge = || {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLISECONDS);
        super::background::let_calls_go_first();
        loop {
            thread::sleep(PURGE_EVERY);
            mimalloc::collect(true);
        }
    };
    // Without the thread, mimalloc's own purging stays on.
    let _ = thread::Builder::new().name("purger".into()).spawn(purge);
}
