//! One gRPC connection, on h2.
//!
//! Calls are answered in batches on the connection's own task, those that have to wait included.
//! That saves a task for each call and a write for each answer.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::future::{BoxFuture, Either};
use futures_util::stream::{FuturesUnordered, StreamExt};
use h2::server::{Builder, Connection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use super::body::Chunks;
use super::coalesce::Unvectored;
use super::mistakes::{self, FirstBytes};
use super::router::Router;
use super::shortcut::{self, Waiting};
use super::unsent::{Piece, Unsent};
use super::{DECISION_PATH, STREAM_WINDOW};
use crate::net::tls;
use crate::runtime::workers::Load;
use crate::server::connections::Peer;
use crate::server::memory::{ReadAllowance, Reservation, Socket};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Envoy opens another connection when it needs more.
const MAX_STREAMS: u32 = 1_024;
/// After a pause, Envoy's timed-out calls arrive together with their resets, as many as the socket
/// buffers hold. h2's default of 20 would close the connection.
const MAX_UNACCEPTED_RESETS: usize = 100_000;
const CONNECTION_WINDOW: u32 = 16 << 20;
const MAX_HEADERS: u32 = 64 << 10;
/// Calls answered before the worker's other connections get a turn.
const MAX_BATCH: usize = 128;
/// h2 parses all that it can read, so it gets this much more only once its calls have been accepted.
const MAX_READ_AHEAD: usize = 64 << 10;
/// It gets that this often for one batch, so that most large calls are whole before they are started.
const MAX_ALLOWANCES: usize = 8;
/// About how much larger a call is in h2's queue than on the wire.
const PARSED_PER_BYTE: usize = 8;
/// After GOAWAY, a connection with no open calls gets this long to acknowledge it.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Http2 {
    pub router: Router,
    pub tls: Option<Arc<tls::Acceptor>>,
    /// Closing old connections lets a TCP balancer give new replicas their share.
    pub max_age: Duration,
    /// How long open calls may take after GOAWAY.
    pub max_age_grace: Duration,
}

impl Http2 {
    pub(crate) async fn serve(self: Arc<Self>, stream: Socket, peer: Arc<Peer>, load: Load) {
        let (all, allowance) = (peer.all.clone(), stream.allowance.clone());
        let result = match &self.tls {
            None => self.speak(stream, allowance, peer, load).await,
            Some(tls) => Box::pin(self.speak_tls(tls, stream, peer, load)).await,
        };
        // A peer that just hangs up, as TCP probes do, is not an error of ours.
        if let Err(error) = result
            && !error.downcast_ref().is_some_and(h2::Error::is_io)
        {
            all.metrics.errors.connection.add(1);
            tracing::debug!(%error, "a gRPC connection failed");
        }
    }

    async fn speak_tls(
        &self,
        tls: &tls::Acceptor,
        stream: Socket,
        peer: Arc<Peer>,
        load: Load,
    ) -> anyhow::Result<()> {
        let (allowance, first_bytes) = (stream.allowance.clone(), FirstBytes::default());
        let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(first_bytes.watch(stream))).await;
        match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => self.speak(stream, allowance, peer, load).await,
            // TCP probes send nothing.
            Err(_) if !first_bytes.have_arrived() => Ok(()),
            Err(error) => {
                peer.warn(mistakes::in_tls_handshake(&error), Some(&error));
                Err(error)
            }
        }
    }

    async fn speak(
        &self,
        io: impl AsyncRead + AsyncWrite + Unpin,
        allowance: ReadAllowance,
        peer: Arc<Peer>,
        load: Load,
    ) -> anyhow::Result<()> {
        let first_bytes = FirstBytes::default();
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_UNACCEPTED_RESETS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADERS)
            .handshake(Unvectored(first_bytes.watch(io)));
        let closing = peer.all.closing.clone();
        let Some(Ok(connection)) =
            closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake)).await
        else {
            return Ok(());
        };
        if let (Err(_), Some(mistake)) = (&connection, first_bytes.mistake()) {
            peer.warn(mistake, None);
        }
        allowance.set(MAX_READ_AHEAD);
        let mut pump = Pump {
            connection: connection?,
            router: self.router.clone(),
            allowance,
            unsent: Unsent::new(),
            in_h2: peer.account.reservation(),
            peer,
            load,
            batch: Vec::new(),
            waiting: FuturesUnordered::new(),
            busy: None,
        };

        // Jitter keeps connections that opened together from closing together.
        let age = sleep(self.max_age.mul_f64(0.9 + 0.2 * fastrand::f64()));
        tokio::select! {
            biased;
            result = poll_fn(|context| pump.poll(context)) => return result,
            () = closing.cancelled() => {}
            () = age => {}
        }
        pump.connection.graceful_shutdown();
        let mut grace = pin!(sleep(self.max_age_grace));
        loop {
            tokio::select! {
                biased;
                result = poll_fn(|context| pump.poll(context)) => return result,
                () = &mut grace => return Ok(()),
                () = sleep(LINGER) => if !pump.connection.has_streams() {
                    return Ok(());
                },
            }
        }
    }
}

type Accepted = (http::Request<h2::RecvStream>, h2::server::SendResponse<Piece>);

struct Pump<Io> {
    connection: Connection<Io, Piece>,
    router: Router,
    allowance: ReadAllowance,
    unsent: Unsent,
    /// For the calls that h2 has yet to hand over, and the answers that it has yet to write.
    in_h2: Reservation,
    peer: Arc<Peer>,
    load: Load,
    batch: Vec<Accepted>,
    waiting: FuturesUnordered<Either<Waiting, BoxFuture<'static, ()>>>,
    /// Marks the connection as in use while calls wait.
    busy: Option<Arc<Peer>>,
}

impl<Io: AsyncRead + AsyncWrite + Unpin> Pump<Io> {
    /// Ready when the connection has closed.
    fn poll(&mut self, context: &mut Context) -> Poll<anyhow::Result<()>> {
        // Accepting also flushes, so every call is accepted before any is answered.
        let mut allowances = 1;
        while self.batch.len() < MAX_BATCH {
            match self.connection.poll_accept(context)? {
                Poll::Ready(Some(call)) => self.batch.push(call),
                Poll::Ready(None) => return Poll::Ready(Ok(())),
                Poll::Pending if self.allowance.left() == 0 && allowances < MAX_ALLOWANCES => {
                    self.allowance.set(MAX_READ_AHEAD);
                    allowances += 1;
                }
                Poll::Pending => break,
            }
        }
        let unaccepted = if self.batch.len() < MAX_BATCH {
            self.allowance.set(MAX_READ_AHEAD);
            0
        } else {
            (MAX_READ_AHEAD - self.allowance.left()) * PARSED_PER_BYTE
        };
        let has_started = self.start_batch();
        if self.finish_waiting(context) || has_started {
            // This flush may also read more calls, which the next poll accepts.
            context.waker().wake_by_ref();
            if let Poll::Ready(result) = self.connection.poll_closed(context) {
                return Poll::Ready(Ok(result?));
            }
        }
        let Some(unsent) = self.unsent.bytes(context) else {
            return Poll::Ready(Err(anyhow!("the caller has stopped taking its answers")));
        };
        self.in_h2.resize(unaccepted + unsent);
        Poll::Pending
    }

    /// Returns whether there were any calls.
    fn start_batch(&mut self) -> bool {
        if self.batch.is_empty() {
            return false;
        }
        self.peer.note_call();
        let (responder, pieces) = (&self.router.responder, &self.unsent.pieces);
        for (mut request, respond) in self.batch.drain(..) {
            let is_decision = request.uri().path() == DECISION_PATH;
            self.load.note_call(is_decision);
            let read =
                if is_decision { shortcut::read(request.body_mut()) } else { Err(Bytes::new()) };
            let start = match read {
                Ok(message) => {
                    let headers = request.into_parts().0.headers;
                    let waiting = shortcut::call(responder, message, headers, respond, pieces);
                    self.waiting.extend(waiting.map(Either::Left));
                    continue;
                }
                Err(start) => start,
            };
            if let Some(mistake) = mistakes::in_path(request.uri().path()) {
                self.peer.warn(mistake, None);
            }
            let request = Chunks::of(request, start, &self.peer.account);
            let call = self.router.clone().call(request, respond, pieces.clone());
            let closing = self.peer.all.closing.clone();
            self.waiting.push(Either::Right(Box::pin(async move {
                tokio::select! {
                    biased;
                    _ = call => {}
                    // A health watch never ends by itself, and must not hold up a shutdown.
                    () = closing.cancelled(), if !is_decision => {}
                }
            })));
        }
        true
    }

    /// Returns whether any call ended.
    fn finish_waiting(&mut self, context: &mut Context) -> bool {
        let mut ended = 0;
        // tokio's own budget would run out midway, and leave none for the flush.
        while !self.waiting.is_empty()
            && ended < MAX_BATCH
            && pin!(unconstrained(self.waiting.next())).poll(context).is_ready()
        {
            ended += 1;
        }
        self.busy = (!self.waiting.is_empty()).then(|| self.peer.clone());
        ended > 0
    }
}
