//! Answers with a text that grows with the rules, without keeping calls waiting.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

use crate::runtime::background;

pub(crate) const PLAIN: &str = "text/plain; charset=utf-8";
pub(crate) const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const PIECE_BYTES: usize = 64 << 10;

pub(crate) async fn respond(
    content_type: &'static str,
    write: impl FnOnce() -> String + Send + 'static,
) -> Response {
    let text = Bytes::from(background::run(write).await);
    let length = text.len();
    // In pieces, because a fast reader would otherwise keep this thread writing until the end.
    let body = Body::from_stream(stream::unfold(text, |mut rest| async {
        tokio::task::yield_now().await;
        let piece = rest.split_to(rest.len().min(PIECE_BYTES));
        (!piece.is_empty()).then_some((Ok::<_, Infallible>(piece), rest))
    }));
    ([(CONTENT_TYPE, content_type)], [(CONTENT_LENGTH, length)], body).into_response()
}
