//! The types generated from `proto/`.

#[allow(clippy::all, clippy::pedantic, missing_docs, reason = "generated")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use envoy::extensions::common::ratelimit::v3 as descriptor;
pub use envoy::service::ratelimit::v3 as rls;
pub use packages::*;

/// The rate limit service with its imports, as reflection and `/json` describe it.
pub const RLS_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rls.bin"));
