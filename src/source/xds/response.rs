//! A `DiscoveryResponse` that cannot hold millions of resources.

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::snapshot::MOST_RESOURCES;
use crate::proto::envoy::service::discovery::v3::DiscoveryResponse;

/// Keeps one resource too many and drops the rest, so that the snapshot gets a NACK. A decoding
/// error would end the stream instead.
#[derive(Default)]
pub struct BoundedResponse(pub DiscoveryResponse);

impl Message for BoundedResponse {
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.0.merge_field(number, wire_type, bytes, context)?;
        self.0.resources.truncate(MOST_RESOURCES + 1);
        Ok(())
    }

    fn encode_raw(&self, bytes: &mut impl BufMut) {
        self.0.encode_raw(bytes);
    }

    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
