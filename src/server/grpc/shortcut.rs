//! `ShouldRateLimit` straight on h2, for a call that has arrived whole and is well formed.
//!
//! That is nearly every call. tonic's generated server would answer it behind four boxed futures.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use smallvec::SmallVec;
use tonic::Status;

use super::unsent::{Piece, Pieces};
use super::{PREFIX_BYTES, coalesce};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::server::messages::{Responder, request};
use crate::server::service::{Answering, Decided, Later};

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// The call's message. Otherwise, what it has read of the body, for the router to go on from.
#[inline]
pub(super) fn read(body: &mut RecvStream) -> Result<RateLimitRequest, Bytes> {
    let mut chunks = SmallVec::<[Bytes; 4]>::new();
    let mut is_whole = false;
    while !is_whole
        && let Poll::Ready(Some(Ok(chunk))) =
            body.poll_data(&mut Context::from_waker(Waker::noop()))
    {
        chunks.push(chunk);
        is_whole = body.is_end_stream();
    }
    let bytes = if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() };
    match bytes.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[0, ref length @ ..], message))
            if is_whole && u32::from_be_bytes(*length) as usize == message.len() =>
        {
            let decoded = match message.len() {
                ..=request::COUNT_FIRST_ABOVE => request::decode(message),
                _ => request::decode(bytes.slice(PREFIX_BYTES..)),
            };
            decoded.map_err(|_| bytes.clone())
        }
        _ => Err(bytes),
    }
}

/// Answers at once if it can.
#[inline]
pub(super) fn call(
    responder: &Arc<Responder>,
    message: RateLimitRequest,
    headers: HeaderMap,
    mut respond: SendResponse<Piece>,
    pieces: &Arc<Pieces>,
) -> Option<Waiting> {
    match responder.decide(message, headers) {
        Answering::Later(later) => {
            let (responder, pieces) = (responder.clone(), pieces.clone());
            return Some(Waiting { responder, later, respond, pieces });
        }
        Answering::Now(decided) => send(responder, &decided, &mut respond, pieces),
    }
    None
}

/// What is left to do for a call that has to wait. It ends early if the caller resets the stream.
pub(super) struct Waiting {
    responder: Arc<Responder>,
    later: Later,
    respond: SendResponse<Piece>,
    pieces: Arc<Pieces>,
}

impl Future for Waiting {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let Self { responder, later, respond, pieces } = self.get_mut();
        match later.poll_unpin(context) {
            Poll::Ready(decided) => send(responder, &decided, respond, pieces),
            Poll::Pending => drop(ready!(respond.poll_reset(context))),
        }
        Poll::Ready(())
    }
}

/// An error from h2 means that the caller has gone, and there is nobody to tell.
#[inline]
fn send(
    responder: &Responder,
    decided: &Decided,
    respond: &mut SendResponse<Piece>,
    pieces: &Pieces,
) {
    let _ = match responder.answer(decided).and_then(|response| encode(&response)) {
        Err(status) => respond.send_response(status.into_http(), true).map(drop),
        Ok(body) => {
            let mut head = http::Response::new(());
            *head.headers_mut() = only(CONTENT_TYPE, "application/grpc");
            respond.send_response(head, false).and_then(|mut stream| {
                coalesce::send(&mut stream, body, pieces)?;
                stream.send_trailers(only(GRPC_STATUS, "0"))
            })
        }
    };
}

#[inline]
fn encode(response: &RateLimitResponse) -> Result<Bytes, Status> {
    // A guess at the length is cheaper than a pass over the message.
    let mut bytes = Vec::with_capacity(32 + 32 * response.statuses.len());
    bytes.put_bytes(0, PREFIX_BYTES);
    response.encode(&mut bytes).map_err(|error| Status::internal(error.to_string()))?;
    let length = (bytes.len() - PREFIX_BYTES) as u32;
    bytes[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(bytes.into())
}

#[inline]
fn only(name: HeaderName, value: &'static str) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(1);
    headers.insert(name, HeaderValue::from_static(value));
    headers
}
