//! Short breaks in long chores, so that calls on the same core, or under the same CPU limit, go on.
//!
//! A low priority is not enough: once Linux runs a thread, it keeps the core until the next tick,
//! 4 ms later. So long loops [`offer`] a break at each step. It changes no result, and only a
//! thread that has called [`start_taking`] ever takes one.

use std::cell::Cell;
use std::io::{self, Read};
use std::thread;
use std::time::{Duration, Instant};

/// Work and breaks take turns of this length, so a chore uses at most half a core.
const TURN: Duration = Duration::from_micros(400);
/// Reading this much takes well under a turn.
const READ_BYTES: usize = 128 << 10;

thread_local! {
    static WORKING_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn start_taking() {
    WORKING_SINCE.set(Some(Instant::now()));
}

/// Sleeps if this thread's turn is over. Hold no lock that a call may need.
#[inline]
pub fn offer() {
    if WORKING_SINCE.get().is_some_and(|since| since.elapsed() >= TURN) {
        thread::sleep(TURN);
        start_taking();
    }
}

/// Frees a large collection, which can take as long as building it.
pub fn drop_each(items: impl IntoIterator) {
    items.into_iter().with_breaks().for_each(drop);
}

pub trait WithBreaks: Iterator + Sized {
    /// Offers a break before each item.
    fn with_breaks(self) -> impl Iterator<Item = Self::Item> {
        self.inspect(|_| offer())
    }
}

impl<Items: Iterator> WithBreaks for Items {}

/// Offers a break before each piece that it reads.
pub struct Reader<Source>(pub Source);

impl<Source: Read> Read for Reader<Source> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        offer();
        let piece = buffer.len().min(READ_BYTES);
        self.0.read(&mut buffer[..piece])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_asked_takes_a_break_and_then_starts_a_new_turn() {
        offer();
        assert_eq!(WORKING_SINCE.get(), None);

        let now = Instant::now();
        WORKING_SINCE.set(Some(now - TURN));
        offer();
        assert!(WORKING_SINCE.get() >= Some(now + TURN));
    }
}
