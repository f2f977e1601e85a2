//! Hands accepted connections to the workers, and keeps track of them until they end.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{AbortHandle, Abortable};
use rustix::io::Errno;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::memory::{Account, Budget, Socket};
use crate::descriptor::text::escaped;
use crate::net::Endpoint;
use crate::net::listener::{Accepted, Listener};
use crate::runtime::workers::{Balancer, Load};
use crate::telemetry::logs::{Floods, Line};
use crate::telemetry::metrics::Metrics;

const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(50);
/// Out of file descriptors, connections are closed that have been silent this long from the start,
const SHED_UNUSED_AFTER: Duration = Duration::from_millis(250);
/// or idle this long since their last call.
const SHED_IDLE_AFTER: Duration = Duration::from_secs(5);

const CANNOT_ACCEPT: &str = "cannot accept a connection";
const EVICTED: &str =
    "closed a connection whose unfinished requests or unread answers held too much memory";

/// What all connections of the process share.
pub(crate) struct Connections {
    pub metrics: Arc<Metrics>,
    /// Fires when the listeners are to close and connections are to finish.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
    shed: Notify,
    budget: Arc<Budget>,
    /// By listener and message.
    problems: Floods<(&'static str, &'static str), Problem>,
}

impl Connections {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            metrics,
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            shed: Notify::new(),
            budget: Arc::default(),
            problems: Floods::new(1),
        })
    }

    /// Writes the sums of the problems that got no line of their own.
    pub(crate) fn sum_up_log(&self) {
        self.problems.sum_up();
    }

    fn log(&self, problem: Problem) {
        self.problems.note((problem.listener, problem.message), || problem);
    }
}

/// One accepted connection. A call in progress holds a clone, which marks it as busy.
pub(crate) struct Peer {
    pub all: Arc<Connections>,
    pub account: Account,
    listener: &'static str,
    caller: Option<IpAddr>,
    opened: Instant,
    /// Milliseconds after `opened`, plus one; 0 before the first call.
    last_call: AtomicU64,
}

impl Peer {
    pub(crate) fn note_call(&self) {
        self.last_call.store(self.opened.elapsed().as_millis() as u64 + 1, Relaxed);
    }

    /// A flood of one `message` is summed up.
    #[cold]
    pub(crate) fn warn(&self, message: &'static str, error: Option<&anyhow::Error>) {
        // An error may quote what the caller sent.
        let error = error.map(|error| escaped(error.to_string().as_bytes()));
        self.all.log(Problem { message, listener: self.listener, caller: self.caller, error });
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

impl Connections {
    /// Serves each connection on a worker, until `closing` fires.
    pub(crate) fn serve<Served>(
        self: &Arc<Self>,
        listener: Listener,
        balancer: Balancer,
        serve: impl Fn(Socket, Arc<Peer>, Load) -> Served + Clone + Send + 'static,
    ) where
        Served: Future<Output = ()> + Send,
    {
        tracing::info!(listener = listener.name, address = %listener.endpoint, "listening");
        let (all, name) = (self.clone(), listener.name);
        all.tasks.clone().spawn(async move {
            while let Some(socket) =
                all.closing.run_until_cancelled(all.accept(&listener)).await
            {
                let (runtime, load) = balancer.least_loaded();
                let (evict, eviction) = AbortHandle::new_pair();
                let peer = Arc::new(Peer {
                    all: all.clone(),
                    account: all.budget.account(evict),
                    listener: name,
                    caller: socket.caller,
                    opened: Instant::now(),
                    last_call: 0.into(),
                });
                let serve = serve.clone();
                let connection = async move {
                    let Ok(stream) = socket.into_stream() else { return };
                    peer.all.metrics.connections_opened.add(1);
                    let socket = Socket::new(stream, &peer.account);
                    tokio::select! {
                        biased;
                        served = Abortable::new(serve(socket, peer.clone(), load), eviction) => {
                            if served.is_err() {
                                peer.all.metrics.errors.memory.add(1);
peer.warn(EVICTED, None);
                            }
                        }
                        () = peer.until_shed() => {}
                    }
                    peer.all.metrics.connections_closed.add(1);
                };
                all.tasks.spawn_on(connection, runtime);
            }
            if let Endpoint::Unix(path) = &listener.endpoint {
                let _ = std::fs::remove_file(path);
            }
        });
    }

    async fn accept(&self, listener: &Listener) -> Accepted {
        loop {
            let error = match listener.accept().await {
                Ok(socket) => return socket,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => error,
            };
            self.metrics.errors.accept.add(1);
            if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                self.shed.notify_waiters();
            }
            let (listener, error) = (listener.name, Some(error.to_string()));
            self.log(Problem { message: CANNOT_ACCEPT, listener, caller: None, error });
            tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
        }
    }
}

struct Problem {
    message: &'static str,
    listener: &'static str,
    caller: Option<IpAddr>,
    error: Option<String>,
}

impl Line for Problem {
    fn write(&self, count: u64) {
        let Self { message, listener, caller, error } = self;
        let caller = caller.map(tracing::field::display);
        match *message {
            CANNOT_ACCEPT => tracing::error!(listener, error, count, "{message}"),
            _ => tracing::warn!(listener, caller, error, count, "{message}"),
        }
    }
}
