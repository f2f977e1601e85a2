//! Binds sockets, accepts connections, and hands them to the workers.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::net::Endpoint;
use crate::runtime::workers::{Balancer, Load};
use crate::telemetry::metrics::Metrics;

const BACKLOG: i32 = 4_096;
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(50);
const LOG_ACCEPT_ERRORS_EVERY: Duration = Duration::from_secs(10);
/// Finds peers that vanished without closing.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// Out of file descriptors, connections are closed that have been silent this long from the start,
const SHED_UNUSED_AFTER: Duration = Duration::from_millis(250);
/// or idle this long since their last call.
const SHED_IDLE_AFTER: Duration = Duration::from_secs(5);

pub type Stream = Either<TcpStream, UnixStream>;

/// What all connections of the process share.
pub struct Connections {
    pub metrics: Arc<Metrics>,
    /// Fires when the listeners are to close and connections are to finish.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
    shed: Notify,
}

impl Connections {
    pub fn new(metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            metrics,
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            shed: Notify::new(),
        })
    }
}

/// One accepted connection. A call in progress holds a clone, which marks it as busy.
pub struct Peer {
    pub all: Arc<Connections>,
    opened: Instant,
    /// Milliseconds after `opened`, plus one; 0 before the first call.
    last_call: AtomicU64,
}

impl Peer {
    pub fn note_call(&self) {
        self.last_call.store(self.opened.elapsed().as_millis() as u64 + 1, Relaxed);
    }

    /// Ends when file descriptors run out while this connection is doing nothing.
    async fn until_shed(self: &Arc<Self>) {
        /// The task that accepted it and the one that serves it.
        const HANDLES_AT_REST: usize = 2;
        loop {
            self.all.shed.notified().await;
            let idle_from = match self.last_call.load(Relaxed) {
                0 => SHED_UNUSED_AFTER,
                last_call => Duration::from_millis(last_call) + SHED_IDLE_AFTER,
            };
            if self.opened.elapsed() > idle_from && Arc::strong_count(self) <= HANDLES_AT_REST {
                return;
            }
        }
    }
}

pub struct Listener {
    name: &'static str,
    socket: Either<TcpListener, UnixListener>,
    /// With the port that the system chose, if it was 0.
    pub endpoint: Endpoint,
}

impl Listener {
    pub fn bind(name: &'static str, endpoint: &Endpoint) -> anyhow::Result<Self> {
        let bind = || {
            let socket = match endpoint {
                Endpoint::Tcp(address) => bind_tcp(*address)?,
                Endpoint::Unix(path) => bind_unix(path)?,
            };
            socket.listen(BACKLOG)?;
            socket.set_nonblocking(true)?;
            let endpoint =
                socket.local_addr()?.as_socket().map_or_else(|| endpoint.clone(), Endpoint::Tcp);
            let socket = match endpoint {
                Endpoint::Tcp(_) => Either::Left(TcpListener::from_std(socket.into())?),
                Endpoint::Unix(_) => Either::Right(UnixListener::from_std(socket.into())?),
            };
            io::Result::Ok(Self { name, socket, endpoint })
        };
        bind().with_context(|| format!("cannot listen for {name} on {endpoint}"))
    }

    /// Serves each connection on a worker, until `all.closing` fires.
    pub fn spawn<Served>(
        self,
        all: &Arc<Connections>,
        balancer: Balancer,
        serve: impl Fn(Stream, Arc<Peer>, Load) -> Served + Clone + Send + 'static,
    ) where
        Served: Future<Output = ()> + Send,
    {
        tracing::info!(listener = self.name, address = %self.endpoint, "listening");
        let all = all.clone();
        all.tasks.clone().spawn(async move {
            let mut last_logged = None;
            while let Some(socket) =
                all.closing.run_until_cancelled(self.accept(&all, &mut last_logged)).await
            {
                let (runtime, load) = balancer.least_loaded();
                let peer = Arc::new(Peer {
                    all: all.clone(),
                    opened: Instant::now(),
                    last_call: 0.into(),
                });
                let (serve, is_tcp) = (serve.clone(), matches!(self.endpoint, Endpoint::Tcp(_)));
                let connection = async move {
                    let Ok(stream) = into_stream(socket, is_tcp) else { return };
                    peer.all.metrics.connections.increment(1);
                    tokio::select! {
                        biased;
                        () = serve(stream, peer.clone(), load) => {}
                        () = peer.until_shed() => {}
                    }
                    peer.all.metrics.connections.decrement(1);
                };
                all.tasks.spawn_on(connection, runtime);
            }
            if let Endpoint::Unix(path) = &self.endpoint {
                let _ = std::fs::remove_file(path);
            }
        });
    }

    async fn accept(&self, all: &Connections, last_logged: &mut Option<Instant>) -> Socket {
        loop {
            let accepted = match &self.socket {
                Either::Left(tcp) => {
                    tcp.accept().await.and_then(|(stream, _)| stream.into_std()).map(Socket::from)
                }
                Either::Right(unix) => {
                    unix.accept().await.and_then(|(stream, _)| stream.into_std()).map(Socket::from)
                }
            };
            let error = match accepted {
                Ok(socket) => return socket,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => error,
            };
            all.metrics.errors.accept.add(1);
            if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                all.shed.notify_waiters();
            }
            if last_logged.is_none_or(|at| at.elapsed() > LOG_ACCEPT_ERRORS_EVERY) {
                *last_logged = Some(Instant::now());
                tracing::error!(listener = self.name, %error, "cannot accept a connection");
            }
            tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
        }
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into()).map(|()| socket)
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    // A crash leaves its socket behind. Only one that nobody answers on may be replaced.
    let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?).map(|()| socket)
}

/// Runs on the worker, because a stream belongs to the runtime that registers it.
fn into_stream(socket: Socket, is_tcp: bool) -> io::Result<Stream> {
    if !is_tcp {
        return UnixStream::from_std(socket.into()).map(Either::Right);
    }
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    TcpStream::from_std(socket.into()).map(Either::Left)
}
