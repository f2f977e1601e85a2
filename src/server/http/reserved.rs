//! Counts long request and reply bodies against the memory budget.

use std::sync::Arc;

use axum::BoxError;
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::CONTENT_LENGTH;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::server::memory::{Account, Reservation};

/// A connection has one request at a time, so bodies up to this size add little to its buffers.
const MAX_UNCOUNTED: u64 = 16 << 10;
/// What it takes to keep a chunk, however short.
const BYTES_PER_CHUNK: usize = 128;

/// The body fails with [`Exhausted`](crate::server::memory::Exhausted) if it outgrows the budget.
/// Keep the reservation until the request is answered.
pub(super) fn request(body: Incoming, account: &Account) -> (Body, Option<Arc<Reservation>>) {
    if body.size_hint().upper().is_some_and(|length| length <= MAX_UNCOUNTED) {
        return (Body::new(body), None);
    }
    let reservation = Arc::new(account.reservation());
    let growing = reservation.clone();
    let chunks = body.into_data_stream().map(move |chunk| {
        let chunk = chunk?;
        growing.try_grow(chunk.len() + BYTES_PER_CHUNK)?;
        // The chunk itself would keep all of the buffer that it was read into.
        Ok::<_, BoxError>(Bytes::copy_from_slice(&chunk))
    });
    (Body::from_stream(chunks), Some(reservation))
}

/// The whole reply counts until the last of it is written.
pub(super) fn reply(response: Response, account: &Account) -> Response {
    let length = response.headers().get(CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let Some(length) = length.filter(|&length| length > MAX_UNCOUNTED) else { return response };
    let reservation = Arc::new(account.reservation());
    reservation.resize_for_answer(length as usize);
    let keep = move |bytes| Bytes::from_owner(Chunk { bytes, _reservation: reservation.clone() });
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&keep))))
}

struct Chunk {
    bytes: Bytes,
    _reservation: Arc<Reservation>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
