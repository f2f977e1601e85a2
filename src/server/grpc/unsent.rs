//! Answers that h2 keeps because their caller has no room for them.

use std::sync::Arc;
use std::task::Context;

use bytes::{Buf, Bytes};

use crate::server::memory::WriteTimeout;

/// A piece of up to 1 KiB, with its stream and the frames around it.
const BYTES_PER_PIECE: usize = 3 << 10;

/// One DATA frame of an answer. h2 drops it once it is written, which is the only sign that it gives.
pub(crate) struct Piece {
    bytes: Bytes,
    _counted: Pieces,
}

/// Makes one connection's pieces, and counts them by their references to it.
#[derive(Clone, Default)]
pub(crate) struct Pieces(Arc<()>);

impl Pieces {
    #[inline]
    pub(crate) fn of(&self, bytes: Bytes) -> Piece {
        Piece { bytes, _counted: self.clone() }
    }
}

impl Buf for Piece {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

/// Watches one connection's pieces.
pub(super) struct Unsent {
    /// Calls that wait share this one reference, so that they do not count as pieces.
    pub pieces: Arc<Pieces>,
    last_count: usize,
    timeout: WriteTimeout,
}

impl Unsent {
    pub(super) fn new() -> Self {
        Self { pieces: Arc::default(), last_count: 0, timeout: WriteTimeout::default() }
    }

    /// The memory that they take, or `None` if the caller has stopped taking them for too long.
    #[inline]
    pub(super) fn bytes(&mut self, context: &mut Context) -> Option<usize> {
        let count = Arc::strong_count(&self.pieces.as_ref().0) - 1;
        if count < std::mem::replace(&mut self.last_count, count) {
            self.timeout.stop();
        }
        (count == 0 || !self.timeout.has_passed(context)).then_some(count * BYTES_PER_PIECE)
    }
}
