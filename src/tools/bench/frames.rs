//! The few HTTP/2 frames that Envoy sends to a rate limit service (RFC 9113 and RFC 7541).

use std::time::Duration;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub(crate) const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
pub(crate) const PADDED: u8 = 0x8;

pub(crate) const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
pub(crate) const MAX_CONCURRENT_STREAMS: u16 = 3;
pub const INITIAL_WINDOW_SIZE: u16 = 4;
const ENABLE_CONNECT_PROTOCOL: u16 = 8;

/// What Envoy resets a call with when it times out.
pub const INTERNAL_ERROR: u32 = 2;
pub(crate) const REFUSED_STREAM: u32 = 7;
pub(crate) const CANCEL: u32 = 8;

pub(crate) const LAST_STREAM: u32 = (1 << 31) - 1;
pub(crate) const DEFAULT_WINDOW: u32 = 65_535;
pub(crate) const DEFAULT_TABLE_SIZE: u32 = 4096;
/// Every peer accepts frames of this size, and Envoy sends none larger.
pub(crate) const MAX_PAYLOAD: usize = 16_384;
pub(crate) const CONNECTION_WINDOW: u32 = 24 << 20;
const STREAM_WINDOW: u32 = 16 << 20;
const HEAD_BYTES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first frame in `bytes` and what follows it, once all of it has arrived.
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (head, rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
        let (payload, rest) = rest.split_at_checked((word(head)? >> 8) as usize)?;
        let stream = word(&head[5..])? & LAST_STREAM;
        Some((Self { kind: head[3], flags: head[4], stream, payload }, rest))
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(
            &((self.payload.len() as u32) << 8 | u32::from(self.kind)).to_be_bytes(),
        );
        out.push(self.flags);
        out.extend_from_slice(&self.stream.to_be_bytes());
        out.extend_from_slice(self.payload);
    }
}

/// The big-endian number that `bytes` start with.
pub fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

/// The connection preface, with Envoy's settings and window.
pub fn preface(out: &mut Vec<u8>) {
    out.extend_from_slice(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    settings(
        out,
        &[
            (ENABLE_PUSH, 0),
            (HEADER_TABLE_SIZE, DEFAULT_TABLE_SIZE),
            (ENABLE_CONNECT_PROTOCOL, 0),
            (MAX_CONCURRENT_STREAMS, 1024),
            (INITIAL_WINDOW_SIZE, STREAM_WINDOW),
        ],
    );
    window_update(out, 0, CONNECTION_WINDOW - DEFAULT_WINDOW);
}

pub fn settings(out: &mut Vec<u8>, values: &[(u16, u32)]) {
    let mut payload = Vec::new();
    for (name, value) in values {
        payload.extend(name.to_be_bytes());
        payload.extend(value.to_be_bytes());
    }
    Frame { kind: SETTINGS, flags: 0, stream: 0, payload: &payload }.write(out);
}

pub fn headers(out: &mut Vec<u8>, stream: u32, block: &[u8]) {
    Frame { kind: HEADERS, flags: END_HEADERS, stream, payload: block }.write(out);
}

/// Part of a body, in as many frames as it takes. The caller minds the flow-control windows.
pub fn data(out: &mut Vec<u8>, stream: u32, mut bytes: &[u8], is_last: bool) {
    while !bytes.is_empty() {
        let (payload, rest) = bytes.split_at(bytes.len().min(MAX_PAYLOAD));
        let flags = if is_last && rest.is_empty() { END_STREAM } else { 0 };
        Frame { kind: DATA, flags, stream, payload }.write(out);
        bytes = rest;
    }
}

pub fn reset(out: &mut Vec<u8>, stream: u32, code: u32) {
    Frame { kind: RST_STREAM, flags: 0, stream, payload: &code.to_be_bytes() }.write(out);
}

pub(crate) fn window_update(out: &mut Vec<u8>, stream: u32, bytes: u32) {
    Frame { kind: WINDOW_UPDATE, flags: 0, stream, payload: &bytes.to_be_bytes() }.write(out);
}

/// `message` as the body of a gRPC call: uncompressed, after its length.
pub fn grpc_body(message: &impl prost::Message) -> Vec<u8> {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat()
}

/// `:method: POST`, then `:path: /envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit`.
/// Envoy never indexes the path, so a server has to decode this Huffman code on every call.
const METHOD_AND_PATH: &[u8] = b"\x83\x04\xab\x60\xb5\x77\x3f\xa5\xd0\x5b\x3b\x98\x85\x5e\xc1\xa4\
    \xb4\x1a\x93\x25\x7e\xec\xaf\xb4\x69\x2e\x73\x52\x64\xee\x2d\x9d\xcc\x42\xb1\xba\x73\xdb\x44\
    \x9b\x46\x92\xe7\x35\x26\x4f";
const SCHEME_HTTP: u8 = 0x86;
const NEWEST_TABLE_ENTRY: u8 = 0x80 | 62;
const LITERAL: u8 = 0x00;
const LITERAL_TO_INDEX: u8 = 0x40;
const EMPTY_THE_TABLE: u8 = 0x20;

/// Neither text may be over 126 bytes.
fn literal_field(block: &mut Vec<u8>, prefix: u8, name: &str, value: &str) {
    block.push(prefix);
    for text in [name, value] {
        block.push(text.len() as u8);
        block.extend_from_slice(text.as_bytes());
    }
}

/// A header that leaves the server's table as it is.
pub(crate) fn unindexed_field(block: &mut Vec<u8>, name: &str, value: &str) {
    literal_field(block, LITERAL, name, value);
}

/// Envoy's request headers, in its order, as HPACK blocks.
#[derive(Clone, Debug)]
pub struct HeaderBlocks {
    /// For a connection's first call, which fills the server's table.
    pub first: Vec<u8>,
    pub later: Vec<u8>,
    /// For any call to a server that shrinks its table.
    pub tableless: Vec<u8>,
}

impl HeaderBlocks {
    /// As with Envoy, a zero `timeout` sends no timeout headers.
    pub fn new(timeout: Duration) -> Self {
        // `grpc-timeout` takes at most eight digits.
        let millis = timeout.as_micros().div_ceil(1000).min(99_999_999);
        let mut fields = vec![
            (":authority", "ratelimit".to_owned()),
            ("te", "trailers".into()),
            ("grpc-timeout", format!("{millis}m")),
            ("content-type", "application/grpc".into()),
            ("x-envoy-internal", "true".into()),
            ("x-forwarded-for", "10.0.0.1".into()),
            ("x-envoy-expected-rq-timeout-ms", millis.to_string()),
        ];
        fields.retain(|(name, _)| millis > 0 || !name.contains("timeout"));

        let block = |literal_prefix: Option<u8>| {
            let mut block = METHOD_AND_PATH.to_vec();
            for (age, (name, value)) in (0..fields.len() as u8).rev().zip(&fields) {
                match literal_prefix {
                    Some(prefix) => literal_field(&mut block, prefix, name, value),
                    None => block.push(NEWEST_TABLE_ENTRY + age),
                }
                if *name == ":authority" {
                    block.push(SCHEME_HTTP);
                }
            }
            block
        };
        Self {
            first: block(Some(LITERAL_TO_INDEX)),
            later: block(None),
            tableless: [vec![EMPTY_THE_TABLE], block(Some(LITERAL))].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn the_bytes_are_those_captured_from_envoy_1_40() {
        assert_eq!(
            hex(&HeaderBlocks::new(Duration::from_millis(20)).later),
            "8304ab60b5773fa5d05b3b98855ec1a4b41a93257eecafb4692e735264ee2d9dcc42b1ba73db449b4692\
             e735264fc486c3c2c1c0bfbe"
        );
        let mut out = Vec::new();
        preface(&mut out);
        let (settings, rest) = Frame::split(&out[24..]).unwrap();
        assert_eq!(
            hex(settings.payload),
            "000200000000000100001000000800000000000300000400000401000000"
        );
        assert_eq!(hex(rest), "000004080000000000017f0001");
    }
}
