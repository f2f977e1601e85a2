//! The request and the answer as proto3 JSON.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tonic::Status;

use crate::proto::RLS_DESCRIPTORS;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::server::messages::request::{COUNT_FIRST_ABOVE, within_limits};

static REQUEST: LazyLock<MessageDescriptor> = LazyLock::new(|| message("RateLimitRequest"));
static RESPONSE: LazyLock<MessageDescriptor> = LazyLock::new(|| message("RateLimitResponse"));

fn message(name: &str) -> MessageDescriptor {
    let pool =
        DescriptorPool::decode(RLS_DESCRIPTORS).expect("build.rs wrote a valid descriptor set");
    pool.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}"))
        .expect("rls.proto has this message")
}

/// Lists of [`IgnoredAny`] are counted without being stored.
#[derive(Deserialize)]
struct RequestOutline<Descriptor> {
    descriptors: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct DescriptorOutline {
    entries: Option<Vec<IgnoredAny>>,
}

fn descriptors<Descriptor: DeserializeOwned>(json: &[u8]) -> serde_json::Result<Vec<Descriptor>> {
    let outline = serde_json::from_slice::<RequestOutline<Descriptor>>(json);
    Ok(outline?.descriptors.unwrap_or_default())
}

pub fn read_request(json: &[u8]) -> Result<RateLimitRequest, Status> {
    let invalid = |error: &dyn std::fmt::Display| {
        Status::invalid_argument(format!("not a RateLimitRequest: {error}"))
    };
    if json.len() > COUNT_FIRST_ABOVE {
        within_limits(descriptors::<IgnoredAny>(json).map_err(|error| invalid(&error))?.len(), 0)?;
        let outlines = descriptors::<DescriptorOutline>(json).map_err(|error| invalid(&error))?;
        within_limits(0, outlines.iter().flat_map(|outline| &outline.entries).map(Vec::len).sum())?;
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    let message = DynamicMessage::deserialize(REQUEST.clone(), &mut reader)
        .map_err(|error| invalid(&error))?;
    reader.end().map_err(|error| invalid(&error))?;
    message.transcode_to().map_err(|error| invalid(&error))
}

pub fn write_response(response: &RateLimitResponse) -> anyhow::Result<String> {
    let mut message = DynamicMessage::new(RESPONSE.clone());
    message.transcode_from(response)?;
    Ok(serde_json::to_string(&message)?)
}
