//! Binds sockets, and accepts connections on them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use super::Endpoint;

const BACKLOG: i32 = 4_096;
/// Finds peers that vanished without closing.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// The kernel would otherwise keep megabytes for a peer that does not read, and a container's memory
/// limit counts them.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 256 << 10;

pub(crate) type Stream = Either<TcpStream, UnixStream>;

/// A connection that belongs to no runtime yet.
pub(crate) struct Accepted {
    stream: Either<std::net::TcpStream, std::os::unix::net::UnixStream>,
    /// `None` on a unix socket.
    pub caller: Option<IpAddr>,
}

pub(crate) struct Listener {
    pub name: &'static str,
    socket: Either<TcpListener, UnixListener>,
    /// With the port that the system chose, if it was 0.
    pub endpoint: Endpoint,
}

impl Listener {
    pub(crate) fn bind(name: &'static str, endpoint: &Endpoint) -> anyhow::Result<Self> {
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

    pub(crate) async fn accept(&self) -> io::Result<Accepted> {
        Ok(match &self.socket {
            Either::Left(tcp) => {
                let (stream, address) = tcp.accept().await?;
                Accepted {
                    stream: Either::Left(stream.into_std()?),
                    caller: Some(address.ip().to_canonical()),
                }
            }
            Either::Right(unix) => {
                Accepted { stream: Either::Right(unix.accept().await?.0.into_std()?), caller: None }
            }
        })
    }
}

impl Accepted {
    /// Call it on the worker, because a stream belongs to the runtime that registers it.
    pub(crate) fn into_stream(self) -> io::Result<Stream> {
        match self.stream {
            Either::Left(tcp) => {
                tcp.set_nodelay(true)?;
                SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                // Some sandboxes lack this option, and the connection works without it.
                #[cfg(target_os = "linux")]
                let _ = SockRef::from(&tcp).set_tcp_notsent_lowat(MAX_UNSENT);
                TcpStream::from_std(tcp).map(Either::Left)
            }
            Either::Right(unix) => UnixStream::from_std(unix).map(Either::Right),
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
