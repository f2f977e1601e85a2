//! A gRPC connection that sends whatever frames a test wants.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use prost::Message;
use tollbar::tools::bench::frames::{self, Frame, HeaderBlocks};

use crate::support::PATIENCE;

pub struct Raw {
    socket: TcpStream,
    headers: Vec<u8>,
    next_stream: u32,
    unread: Vec<u8>,
}

impl Raw {
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let headers = HeaderBlocks::new(Duration::ZERO).tableless;
        let mut raw = Self { socket, headers, next_stream: 1, unread: Vec::new() };
        raw.send(frames::preface);
        raw
    }

    pub fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        write(&mut bytes);
        // If the server has closed the connection, the next read tells.
        let _ = self.socket.write_all(&bytes);
    }

    /// Waits for the server's windows and accepts its settings, to be able to send over 64 KiB.
    pub fn settled(address: SocketAddr) -> Self {
        let mut raw = Self::connect(address);
        raw.read_until(|frame| (frame.kind == frames::WINDOW_UPDATE).then_some(()));
        let ack = Frame { kind: frames::SETTINGS, flags: frames::ACK, stream: 0, payload: &[] };
        raw.send(|out| ack.write(out));
        raw
    }

    /// Starts a call with this much of its body, and returns its stream.
    pub fn call(&mut self, body: &[u8], is_whole: bool) -> u32 {
        self.open(|out, stream| frames::data(out, stream, body, is_whole))
    }

    /// Sends a whole call and its reset in one write.
    pub fn call_and_reset(&mut self, body: &[u8]) {
        self.open(|out, stream| {
            frames::data(out, stream, body, true);
            frames::reset(out, stream, frames::INTERNAL_ERROR);
        });
    }

    /// Starts a call, and sends `padding` more bytes within the server's window, unless it is refused.
    pub fn upload(&mut self, start: &[u8], padding: usize) {
        const STEP: usize = 256 << 10;
        let (stream, mut is_refused) = (self.call(start, false), false);
        for piece in vec![0; padding].chunks(STEP) {
            self.send(|out| {
                frames::data(out, stream, piece, false);
                Frame { kind: frames::PING, flags: 0, stream: 0, payload: &[0; 8] }.write(out);
            });
            let pong = self.read_until(|frame| {
                is_refused |= frame.stream == stream && frame.kind != frames::WINDOW_UPDATE;
                (frame.kind == frames::PING).then_some(())
            });
            if is_refused || pong.is_none() {
                return;
            }
        }
    }

    fn open(&mut self, rest: impl FnOnce(&mut Vec<u8>, u32)) -> u32 {
        let (stream, headers) = (self.next_stream, self.headers.clone());
        self.next_stream += 2;
        self.send(|out| {
            frames::headers(out, stream, &headers);
            rest(out, stream);
        });
        stream
    }

    /// Reads until `pick` takes a frame; `None` if the connection ends first.
    pub fn read_until<Picked>(
        &mut self,
        mut pick: impl FnMut(Frame) -> Option<Picked>,
    ) -> Option<Picked> {
        loop {
            while let Some((frame, rest)) = Frame::split(&self.unread) {
                let (picked, used) = (pick(frame), self.unread.len() - rest.len());
                self.unread.drain(..used);
                if picked.is_some() {
                    return picked;
                }
            }
            let mut chunk = [0; 4_096];
            let length = match self.socket.read(&mut chunk) {
                Err(error) if error.kind() == ErrorKind::ConnectionReset => 0,
                read => read.expect("the server answers or closes"),
            };
            if length == 0 {
                return None;
            }
            self.unread.extend_from_slice(&chunk[..length]);
        }
    }

    /// The call's answer; `None` if it or the connection ends without one.
    pub fn answer(&mut self, stream: u32) -> Option<RateLimitResponse> {
        self.read_until(|frame| match frame.kind {
            _ if frame.stream != stream => None,
            frames::DATA => Some(RateLimitResponse::decode(&frame.payload[5..]).ok()),
            frames::HEADERS if frame.flags & frames::END_STREAM == 0 => None,
            frames::WINDOW_UPDATE => None,
            _ => Some(None),
        })?
    }
}

/// The body of a call to the domain `edge`.
pub fn body_of(descriptors: &[&str]) -> Vec<u8> {
    frames::grpc_body(&crate::support::request("edge", descriptors))
}
