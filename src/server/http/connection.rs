//! One HTTP connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use tower::Service;

use crate::net::listener::Stream;
use crate::runtime::workers::Load;
use crate::server::connections::Peer;

/// Also closes idle connections. Longer than the usual scrape intervals and balancers' idle timeouts.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

pub async fn serve(routes: Router, stream: Stream, peer: Arc<Peer>, _load: Load) {
    let closing = peer.all.closing.clone();
    let service = hyper::service::service_fn(move |request| {
        peer.note_call();
        routes.clone().call(request)
    });
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // An error here is the client's to see; hyper has already answered what it could.
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
