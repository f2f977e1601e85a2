//! A gRPC connection that sends whatever frames a test wants.

use std::io::{Read, Write};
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
        let headers = HeaderBlocks::new(Duration::ZERO).tableless;
        let mut raw = Self { socket, headers, next_stream: 1, unread: Vec::new() };
        raw.send(frames::preface);
        raw
    }

    pub fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        write(&mut bytes);
        self.socket.write_all(&bytes).unwrap();
    }

    /// Starts a call with this much of its body, and returns its stream.
    pub fn call(&mut self, body: &[u8], is_whole: bool) -> u32 {
        let (stream, headers) = (self.next_stream, self.headers.clone());
        self.next_stream += 2;
        self.send(|out| {
            frames::headers(out, stream, &headers);
            frames::data(out, stream, body, is_whole);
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
            let length = self.socket.read(&mut chunk).expect("the server answers or closes");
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
