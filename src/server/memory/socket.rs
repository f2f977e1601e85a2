//! A socket that accounts for what its peer leaves unfinished or unread, whatever the protocol.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::{Account, Reservation};
use crate::net::listener::Stream;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// What piles up behind a full socket: the kernel's buffer, and an error for each HTTP/2 stream.
const BLOCKED_BYTES: usize = 1 << 20;
/// The longest that headers can be. Until they end, they are kept both as read and as parsed.
const MAX_UNPARSED: usize = 64 << 10;
/// Unparsed bytes are counted in whole steps, so ordinary calls count as none.
const UNPARSED_STEP: usize = 16 << 10;

/// Runs while a peer takes none of what there is to send.
#[derive(Default)]
pub(crate) struct WriteTimeout(Option<Pin<Box<Sleep>>>);

impl WriteTimeout {
    #[inline]
    pub(crate) fn stop(&mut self) {
        self.0 = None;
    }

    /// Starts it, unless it is running.
    pub(crate) fn has_passed(&mut self, context: &mut Context) -> bool {
        let timer = self.0.get_or_insert_with(|| Box::pin(sleep(WRITE_TIMEOUT)));
        timer.as_mut().poll(context).is_ready()
    }
}

/// Lets a protocol that parses all it can get leave the rest in the kernel until it has caught up.
#[derive(Clone)]
pub struct ReadAllowance(Arc<AtomicUsize>);

impl ReadAllowance {
    #[inline]
    pub fn left(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, bytes: usize) {
        self.0.store(bytes, Relaxed);
    }
}

pub struct Socket<Io = Stream> {
    io: Io,
    /// It starts without a limit.
    pub allowance: ReadAllowance,
    /// Bytes read before the last write, and since. A write shows that some were parsed, but the
    /// same read may have begun the next request.
    recently_read: [usize; 2],
    unparsed: Reservation,
    blocked: Reservation,
    timeout: WriteTimeout,
}

impl<Io> Socket<Io> {
    pub fn new(io: Io, account: &Account) -> Self {
        Self {
            io,
            allowance: ReadAllowance(Arc::new(usize::MAX.into())),
            recently_read: [0; 2],
            unparsed: account.reservation(),
            blocked: account.reservation(),
            timeout: WriteTimeout::default(),
        }
    }

    #[inline]
    fn note_reads(&mut self, recently_read: [usize; 2]) {
        self.recently_read = recently_read;
        let bytes = (recently_read[0] + recently_read[1]).min(MAX_UNPARSED);
        self.unparsed.resize(2 * (bytes - bytes % UNPARSED_STEP));
    }

    #[inline]
    fn note_write(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.timeout.stop();
            self.blocked.resize(0);
            self.note_reads([self.recently_read[1], 0]);
        } else if self.timeout.has_passed(context) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        } else {
            self.blocked.resize(BLOCKED_BYTES);
        }
        written
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Socket<Io> {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let socket = self.get_mut();
        let (allowed, before) = (socket.allowance.left(), buffer.filled().len());
        if allowed == 0 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(Pin::new(&mut socket.io).poll_read(context, buffer))?;
        let (read, [earlier, latest]) = (buffer.filled().len() - before, socket.recently_read);
        socket.allowance.set(allowed.saturating_sub(read));
        socket.note_reads([earlier, latest + read]);
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Socket<Io> {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(context, bytes);
        self.note_write(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(context, slices);
        self.note_write(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::AbortHandle;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    use super::*;
    use crate::server::memory::Budget;

    #[tokio::test(start_paused = true)]
    async fn a_write_fails_only_once_its_reader_has_stopped() {
        let (near, mut far) = tokio::io::duplex(1);
        let account = Arc::<Budget>::default().account(AbortHandle::new_pair().0);
        let (mut socket, started) = (Socket::new(near, &account), Instant::now());
        let pause = WRITE_TIMEOUT / 2;
        let read_slowly = async {
            for _ in 0..5 {
                sleep(pause).await;
                far.read_u8().await.unwrap();
            }
        };
        let (written, ()) = tokio::join!(socket.write_all(&[0; 10]), read_slowly);
        assert_eq!(written.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(started.elapsed(), 5 * pause + WRITE_TIMEOUT);
    }
}
