//! A request body that arrives in pieces, within the memory budget.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame};
use smallvec::SmallVec;
use tokio::time::Sleep;
use tonic::Status;

use super::{PREFIX_BYTES, STREAM_WINDOW};
use crate::server::memory::{Account, Reservation};
use crate::server::messages::request::{BODY_TIMEOUT, MAX_MESSAGE, too_large, too_slow};

/// A call's futures, and its stream in h2.
const BYTES_PER_CALL: usize = 10 << 10;
/// A header's place in its map, which one byte on the wire can ask for.
const BYTES_PER_HEADER: usize = 128;
/// Reflection is the only service whose callers send a stream of messages.
const REFLECTION_PATHS: &str = "/grpc.reflection.";

pub(crate) struct Chunks {
    first: Option<Bytes>,
    rest: RecvStream,
    /// Keep a clone until the call ends, as the decoded message outlives the body.
    pub reservation: Arc<Reservation>,
    /// What has arrived of the next message's prefix.
    prefix: SmallVec<[u8; PREFIX_BYTES]>,
    /// What has yet to arrive of the current message.
    awaited: usize,
    /// The longest message so far. tonic allocates that much as soon as it has read the length.
    longest: usize,
    messages: usize,
    /// Set for a call that must have exactly one message, by this time.
    unary_deadline: Option<Pin<Box<Sleep>>>,
}

impl Chunks {
    /// `first` was already taken from the request's body.
    pub(crate) fn of(
        request: http::Request<RecvStream>,
        first: Bytes,
        account: &Account,
    ) -> http::Request<Self> {
        let (head, rest) = request.into_parts();
        let is_unary = !head.uri.path().starts_with(REFLECTION_PATHS);
        let headers = (head.headers.iter())
            .map(|(name, value)| BYTES_PER_HEADER + name.as_str().len() + value.len());
        let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len())
            + head.uri.authority().map_or(0, |authority| authority.as_str().len());
        // A stream's body is left in h2 while its answers go unread.
        let unread = if is_unary { 0 } else { STREAM_WINDOW as usize };
        let reservation = Arc::new(account.reservation());
        reservation.resize(BYTES_PER_CALL + headers.sum::<usize>() + target + unread);
        let chunks = Self {
            first: Some(first),
            rest,
            reservation,
            prefix: SmallVec::new(),
            awaited: 0,
            longest: 0,
            messages: 0,
            unary_deadline: is_unary.then(|| Box::pin(tokio::time::sleep(BODY_TIMEOUT))),
        };
        http::Request::from_parts(head, chunks)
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
                let more = self.awaited.saturating_sub(self.longest);
                self.longest += more;
                self.reservation.try_grow(more)?;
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
