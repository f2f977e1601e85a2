//! The application behind Envoy: it answers 200 to everything, and records when it arrives.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use http::{Request, Response};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::grpc::runtime;

/// A request header `reply-NAME` comes back as the response header `NAME`.
const REPLY_PREFIX: &str = "reply-";

type Arrivals = Arc<Mutex<Vec<Instant>>>;

pub struct Backend {
    address: SocketAddr,
    arrivals: Arrivals,
    _server: AbortOnDropHandle<()>,
}

impl Backend {
    pub fn start() -> Self {
        let listener = runtime().block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        let arrivals = Arrivals::default();
        let server = runtime().spawn(serve(listener, arrivals.clone()));
        Self { address, arrivals, _server: AbortOnDropHandle::new(server) }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// When each request so far arrived, oldest first.
    pub fn arrivals(&self) -> Vec<Instant> {
        self.arrivals.lock().clone()
    }
}

async fn serve(listener: TcpListener, arrivals: Arrivals) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let arrivals = arrivals.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &arrivals)))
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn answer<B>(request: &Request<B>, arrivals: &Arrivals) -> Response<String> {
    let mut response = Response::builder();
    for (name, value) in request.headers() {
        if let Some(name) = name.as_str().strip_prefix(REPLY_PREFIX) {
            response = response.header(name, value);
        }
    }
    arrivals.lock().push(Instant::now());
    response.body("ok".into()).unwrap()
}
