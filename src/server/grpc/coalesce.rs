//! Keeps a batch of long answers in one write.
//!
//! h2 copies short DATA frames into its buffer, and makes a system call for each longer one. Short
//! means under 256 bytes, which one long rule name passes, or under 1 KiB without vectored writes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::SendStream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::unsent::{Piece, Pieces};

const MAX_COPIED: usize = 1_023;

/// Sends `body` in frames that h2 copies, on a connection over [`Unvectored`].
#[inline]
pub(super) fn send(
    stream: &mut SendStream<Piece>,
    body: Bytes,
    pieces: &Pieces,
) -> Result<(), h2::Error> {
    if body.len() <= MAX_COPIED {
        return stream.send_data(pieces.of(body), false);
    }
    // Slices would let one unsent piece keep the whole answer in memory.
    body.chunks(MAX_COPIED)
        .try_for_each(|piece| stream.send_data(pieces.of(Bytes::copy_from_slice(piece)), false))
}

/// The same stream, without vectored writes.
pub(super) struct Unvectored<Io>(pub Io);

impl<Io: AsyncRead + Unpin> AsyncRead for Unvectored<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Unvectored<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_util::future::{join_all, poll_fn};
    use tokio_util::io::InspectWriter;

    use super::*;

    /// The sizes are h2's own, so this notices when a new version changes them.
    #[tokio::test]
    async fn long_answers_share_one_write() {
        let (near, far) = tokio::io::duplex(1 << 20);
        let writes = AtomicUsize::new(0);
        let counted = InspectWriter::new(near, |_: &[u8]| _ = writes.fetch_add(1, Relaxed));
        let (mut client, connection) = h2::client::handshake(far).await.unwrap();
        tokio::spawn(connection);
        let lengths = [300, 1_023, 1_024, 5_000];
        let request = || http::Request::get("http://tollbar/").body(()).unwrap();
        let responses = lengths.map(|_| client.send_request(request(), true).unwrap().0);

        let mut server = h2::server::Builder::new().handshake(Unvectored(counted)).await.unwrap();
        let mut calls = Vec::new();
        for _ in lengths {
            calls.push(server.accept().await.unwrap().unwrap().1);
        }
        writes.store(0, Relaxed);
        for (respond, length) in calls.iter_mut().zip(lengths) {
            let mut stream = respond.send_response(Default::default(), false).unwrap();
            send(&mut stream, vec![7; length].into(), &Pieces::default()).unwrap();
            stream.send_trailers(Default::default()).unwrap();
        }
        assert!(poll_fn(|context| Poll::Ready(server.poll_closed(context))).await.is_pending());
        assert_eq!(writes.load(Relaxed), 1);

        for (response, length) in join_all(responses).await.into_iter().zip(lengths) {
            let (mut body, mut received) = (response.unwrap().into_body(), Vec::new());
            while let Some(piece) = body.data().await {
                received.extend(piece.unwrap());
            }
            assert_eq!(received, vec![7; length]);
        }
    }
}
