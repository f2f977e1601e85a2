//! An HTTP client that can leave at any moment, and can choose its own address.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use super::wait::PATIENCE;

/// A POST that has been sent. Dropping it disconnects.
pub struct OpenRequest(TcpStream);

impl OpenRequest {
    pub fn send(to: SocketAddr, path: &str, headers: &[(&str, &str)], body: &str) -> Self {
        Self::send_from(Ipv4Addr::LOCALHOST, to, path, headers, body)
    }

    /// `from` is any address in 127.0.0.0/8.
    pub fn send_from(
        from: Ipv4Addr,
        to: SocketAddr,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((from, 0)).into()).unwrap();
        socket.connect(&to.into()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();

        let mut text = format!("POST {path} HTTP/1.1\r\nhost: {to}\r\n");
        text.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        text += &format!("content-length: {}\r\n\r\n{body}", body.len());
        let mut stream = TcpStream::from(socket);
        stream.write_all(text.as_bytes()).unwrap();
        Self(stream)
    }

    /// Waits for the start of the answer, and reads no further. Call it once.
    pub fn status(&mut self) -> u16 {
        let mut start = *b"HTTP/1.1 000";
        self.0.read_exact(&mut start).unwrap();
        str::from_utf8(&start).unwrap().split_once(' ').unwrap().1.parse().unwrap()
    }
}
