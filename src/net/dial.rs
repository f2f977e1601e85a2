//! Connects to `HOST:PORT` or `unix:PATH`, for whatever calls a server.

use std::io;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use super::Address;

pub(crate) async fn connect(address: &Address) -> io::Result<Either<TcpStream, UnixStream>> {
    match address {
        Address::Unix(path) => UnixStream::connect(path).await.map(Either::Right),
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true).map(|()| Either::Left(stream))
        }
    }
}

/// The channel gets this one connection, and does not make another when it closes.
pub(crate) async fn channel_over(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    endpoint: Endpoint,
) -> Result<Channel, tonic::transport::Error> {
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the connection was closed"))
    });
    endpoint.connect_with_connector(once).await
}
