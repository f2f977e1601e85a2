//! Connects to `HOST:PORT` or `unix:PATH`, for whatever calls a server.

use std::io;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

pub async fn connect(address: &str) -> io::Result<Either<TcpStream, UnixStream>> {
    if let Some(path) = address.strip_prefix("unix:") {
        return Ok(Either::Right(UnixStream::connect(path).await?));
    }
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(Either::Left(stream))
}

/// The channel gets this one connection, and does not make another when it closes.
pub async fn channel_over(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    endpoint: Endpoint,
) -> Result<Channel, tonic::transport::Error> {
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the connection was closed"))
    });
    endpoint.connect_with_connector(once).await
}

/// The name to expect on the certificate of the server at `address`.
pub fn host(address: &str) -> &str {
    if address.starts_with("unix:") {
        return "localhost";
    }
    address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']))
}
