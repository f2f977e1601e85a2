//! Answers with a text that grows with the rules, without keeping calls waiting.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

use crate::runtime::background;
use crate::telemetry::page::Page;

pub const PLAIN: &str = "text/plain; charset=utf-8";
pub const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn respond(
    content_type: &'static str,
    write: impl FnOnce(&mut Page) + Send + 'static,
) -> Response {
    let pieces = background::run(|| {
        let mut page = Page::default();
        write(&mut page);
        page.into_pieces()
    })
    .await;
    let length: usize = pieces.iter().map(String::len).sum();
    // A fast reader would otherwise keep this thread writing until the end.
    let body = Body::from_stream(stream::iter(pieces).then(|piece| async {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(piece)
    }));
    ([(CONTENT_TYPE, content_type)], [(CONTENT_LENGTH, length)], body).into_response()
}
