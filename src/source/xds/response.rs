//! Decodes a `DiscoveryResponse` that cannot hold millions of resources.

use bytes::{Buf, Bytes};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use super::count::next_delimited_field;
use super::snapshot::MAX_RESOURCES;
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};

/// Keeps one resource too many and drops the rest, so that the snapshot gets a NACK. A decoding
/// error would end the stream instead.
pub(super) struct BoundedCodec;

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
        let response = decode(buffer.copy_to_bytes(buffer.remaining()));
        response.map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

pub fn decode(mut bytes: Bytes) -> Result<DiscoveryResponse, DecodeError> {
    let mut response = DiscoveryResponse::default();
    while !bytes.is_empty() {
        let mut rest = &bytes[..];
        let unread = next_delimited_field(&mut rest).map_or(0, |_| rest.len());
        response.merge(bytes.split_to(bytes.len() - unread))?;
        response.resources.truncate(MAX_RESOURCES + 1);
    }
    Ok(response)
}
