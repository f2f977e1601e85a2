//! What a request names: entries, their identity, and how they are typed and shown.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod id;
pub mod pairs;
pub mod text;

use bytes::Bytes;

pub use id::{BucketId, DescriptorId, LeaseId};
pub(crate) use id::{IdBuilder, NameTag, Part};

/// Keys and values are arbitrary bytes: Envoy passes on whatever a client sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

impl Entry {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self {
            key: Bytes::copy_from_slice(key.as_ref()),
            value: Bytes::copy_from_slice(value.as_ref()),
        }
    }
}
