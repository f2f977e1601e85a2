//! Connects to `HOST:PORT` or `unix:PATH`, for the commands that call a server.

use std::io;

use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

pub async fn connect(address: &str) -> io::Result<Either<TcpStream, UnixStream>> {
    if let Some(path) = address.strip_prefix("unix:") {
        return Ok(Either::Right(UnixStream::connect(path).await?));
    }
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(Either::Left(stream))
}

/// The name to expect on the certificate of the server at `address`.
pub fn host(address: &str) -> &str {
    if address.starts_with("unix:") {
        return "localhost";
    }
    address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']))
}
