//! The application behind Envoy. It records when requests arrive, and how many it has at once.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::grpc::runtime;

/// A request header `reply-NAME` comes back as the response header `NAME`.
const REPLY_PREFIX: &str = "reply-";

/// A request header that delays the answer by this many milliseconds.
pub const WORK_MS: &str = "work-ms";

/// An answer of this type sends its head at once. Only its body is delayed or paused.
pub const EVENT_STREAM: &str = "text/event-stream";

pub type Handler = fn(&Request<Bytes>) -> Response<String>;

pub struct Backend {
    address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

struct Shared {
    handler: Handler,
    is_paused: watch::Sender<bool>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    arrivals: Vec<Instant>,
    unanswered: Vec<Weak<Unanswered>>,
    peak: usize,
}

/// A request, as the connection that it came on.
struct Unanswered(Arc<TcpStream>);

impl Backend {
    /// One that answers 200 to everything.
    pub fn start() -> Self {
        Self::start_with(reflect_headers)
    }

    pub fn start_with(handler: Handler) -> Self {
        let listener = runtime().block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        let is_paused = watch::Sender::new(false);
        let shared = Arc::new(Shared { handler, is_paused, seen: Mutex::default() });
        let server = runtime().spawn(serve(listener, shared.clone()));
        Self { address, shared, _server: AbortOnDropHandle::new(server) }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// When each request so far arrived, oldest first.
    pub fn arrivals(&self) -> Vec<Instant> {
        self.shared.seen.lock().arrivals.clone()
    }

    /// The most requests that were in flight at once.
    pub fn peak(&self) -> usize {
        self.shared.seen.lock().peak
    }

    /// Finishes no answer until [`Self::resume`].
    pub fn pause(&self) {
        self.shared.is_paused.send_replace(true);
    }

    pub fn resume(&self) {
        self.shared.is_paused.send_replace(false);
    }
}

impl Seen {
    fn record(&mut self, request: &Arc<Unanswered>) {
        self.arrivals.push(Instant::now());
        self.unanswered.push(Arc::downgrade(request));
        self.unanswered.retain(|request| request.upgrade().is_some_and(|it| it.is_awaited()));
        self.peak = self.peak.max(self.unanswered.len());
    }
}

impl Unanswered {
    /// Asks the kernel, because hyper may see the next request before it sees this one's reset.
    fn is_awaited(&self) -> bool {
        self.0.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let socket = Arc::new(TcpStream::from(stream.as_fd().try_clone_to_owned().unwrap()));
        let shared = shared.clone();
        let service = service_fn(move |request| answer(request, socket.clone(), shared.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(
    request: Request<Incoming>,
    socket: Arc<TcpStream>,
    shared: Arc<Shared>,
) -> hyper::Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    let unanswered = Arc::new(Unanswered(socket));
    shared.seen.lock().record(&unanswered);

    let work = request.headers().get(WORK_MS).map(|ms| ms.to_str().unwrap().parse().unwrap());
    let (head, text) = (shared.handler)(&request).into_parts();
    let finished = async move {
        if let Some(milliseconds) = work {
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        }
        shared.is_paused.subscribe().wait_for(|is_paused| !is_paused).await.unwrap();
        drop(unanswered);
        Bytes::from(text)
    };
    let body = if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == EVENT_STREAM) {
        let frame = async { Ok(Frame::data(finished.await)) };
        StreamBody::new(futures_util::stream::once(frame)).boxed_unsync()
    } else {
        Full::new(finished.await).boxed_unsync()
    };
    Ok(Response::from_parts(head, body))
}

fn reflect_headers(request: &Request<Bytes>) -> Response<String> {
    let mut response = Response::builder();
    for (name, value) in request.headers() {
        if let Some(name) = name.as_str().strip_prefix(REPLY_PREFIX) {
            response = response.header(name, value);
        }
    }
    response.body("ok".into()).unwrap()
}
