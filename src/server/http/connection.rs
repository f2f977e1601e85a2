//! One HTTP connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::TryFutureExt;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use tower::Service;

use super::reserved;
use crate::runtime::workers::Load;
use crate::server::connections::Peer;
use crate::server::memory::Socket;

/// Also closes idle connections. Longer than the usual scrape intervals and balancers' idle timeouts.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// The most that hyper buffers in each direction, and so the longest head of a request.
const MAX_BUFFER: usize = 64 << 10;

pub(crate) async fn serve(routes: Router, stream: Socket, peer: Arc<Peer>, _load: Load) {
    let closing = peer.all.closing.clone();
    let service = hyper::service::service_fn(move |request: http::Request<_>| {
        peer.note_call();
        let ((head, body), account) = (request.into_parts(), peer.account.clone());
        let (body, reservation) = reserved::request(body, &account);
        routes.clone().call(http::Request::from_parts(head, body)).map_ok(move |response| {
            drop(reservation);
            reserved::reply(response, &account)
        })
    });
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_BUFFER);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // An error here is the client's to see; hyper has already answered what it could.
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
