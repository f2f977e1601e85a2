//! Decodes a `DiscoveryResponse` that cannot hold millions of resources.

use bytes::Buf;
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use super::count::next_delimited_field;
use super::snapshot::MAX_RESOURCES;
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};

/// Keeps one resource too many and drops the rest, so that the snapshot gets a NACK. A decoding
/// error would end the stream instead.
pub struct BoundedCodec;

impl Codec for BoundedCodec {
    type Encode = DiscoveryRequest;
    type Decode = DiscoveryResponse;
    type Encoder = ProstEncoder<DiscoveryRequest>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Decoder for BoundedCodec {
    type Item = DiscoveryResponse;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<DiscoveryResponse>, Status> {
        let mut response = DiscoveryResponse::default();
        let mut bytes = buffer.copy_to_bytes(buffer.remaining());
        while !bytes.is_empty() {
            let mut rest = &bytes[..];
            let unread = next_delimited_field(&mut rest).map_or(0, |_| rest.len());
            let field = bytes.split_to(bytes.len() - unread);
            response.merge(field).map_err(|error| Status::internal(error.to_string()))?;
            response.resources.truncate(MAX_RESOURCES + 1);
        }
        Ok(Some(response))
    }
}
