//! The generated server's codec. Unlike tonic's own, it counts a request before decoding it.

use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::server::messages::request;

#[derive(Default)]
pub(super) struct Codec;

/// tonic allocates two buffers for every call, 8 KiB each by default. A typical call fits in this.
fn buffers() -> BufferSettings {
    BufferSettings::new(256, 0)
}

impl tonic::codec::Codec for Codec {
    type Encode = RateLimitResponse;
    type Decode = RateLimitRequest;
    type Encoder = ProstEncoder<RateLimitResponse>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(buffers())
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Decoder for Codec {
    type Item = RateLimitRequest;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<RateLimitRequest>, Status> {
        request::decode(buffer).map(Some)
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}
