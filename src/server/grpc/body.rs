//! A request body that arrives in pieces, within its connection's memory budget.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame};
use smallvec::SmallVec;
use tokio::time::Sleep;
use tonic::Status;

use super::PREFIX_BYTES;
use crate::server::messages::request::{BODY_TIMEOUT, MAX_MESSAGE, too_large, too_slow};

/// Room for each of a connection's streams to carry a 60 KB value.
const MAX_RESERVED: usize = 96 << 20;

/// The declared lengths of one connection's unfinished messages. tonic allocates that much as soon
/// as it has read the length.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

pub struct Chunks {
    first: Option<Bytes>,
    rest: RecvStream,
    budget: Budget,
    /// What has arrived of the next message's prefix.
    prefix: SmallVec<[u8; PREFIX_BYTES]>,
    /// What has yet to arrive of the current message.
    awaited: usize,
    reserved: usize,
    messages: usize,
    /// Set for a call that must have exactly one message, by this time.
    unary_deadline: Option<Pin<Box<Sleep>>>,
}

impl Chunks {
    /// `first` was already taken from `rest`.
    pub fn new(first: Bytes, rest: RecvStream, budget: Budget, is_unary: bool) -> Self {
        let unary_deadline = is_unary.then(|| Box::pin(tokio::time::sleep(BODY_TIMEOUT)));
        let (prefix, awaited, reserved, messages) = Default::default();
        Self {
            first: Some(first),
            rest,
            budget,
            prefix,
            awaited,
            reserved,
            messages,
            unary_deadline,
        }
    }

    fn reserve_for(&mut self, mut chunk: &[u8]) -> Result<(), Status> {
        loop {
            let skipped = self.awaited.min(chunk.len());
            self.awaited -= skipped;
            let Some((&byte, rest)) = chunk[skipped..].split_first() else { return Ok(()) };
            if self.messages > 0 && self.unary_deadline.is_some() {
                return Err(Status::invalid_argument("the call has more than one message"));
            }
            chunk = rest;
            self.prefix.push(byte);
            if let [_, a, b, c, d] = self.prefix[..] {
                self.prefix.clear();
                self.messages += 1;
                self.awaited = u32::from_be_bytes([a, b, c, d]) as usize;
                if self.awaited > MAX_MESSAGE {
                    return Err(too_large());
                }
                let more = self.awaited.saturating_sub(self.reserved);
                self.reserved += more;
                if self.budget.0.fetch_add(more, Relaxed) + more > MAX_RESERVED {
                    return Err(Status::resource_exhausted(
                        "this connection has too many unfinished requests",
                    ));
                }
            }
        }
    }
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.unary_deadline.as_mut().is_some_and(|it| it.as_mut().poll(context).is_ready()) {
            return Poll::Ready(Some(Err(too_slow())));
        }
        let chunk = match self.first.take() {
            Some(first) => first,
            None => match ready!(self.rest.poll_data(context)) {
                Some(chunk) => chunk.map_err(|_| Status::aborted("the caller has gone"))?,
                None if self.unary_deadline.is_some()
                    && (self.messages == 0 || self.awaited > 0) =>
                {
                    return Poll::Ready(Some(Err(Status::invalid_argument(
                        "the call has no whole message",
                    ))));
                }
                None => return Poll::Ready(None),
            },
        };
        let _ = self.rest.flow_control().release_capacity(chunk.len());
        self.reserve_for(&chunk)?;
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.reserved, Relaxed);
    }
}
