//! The gRPC listener's connections and services.
//!
//! Calls go to the [`router`] of tonic's generated servers. A decision that has arrived whole takes
//! the [`shortcut`] instead, which gives the same answer without a future.

mod body;
mod coalesce;
mod codec;
pub(crate) mod connection;
mod mistakes;
pub(crate) mod router;
mod shortcut;
mod unsent;

#[allow(clippy::all, unreachable_pub, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/envoy.service.ratelimit.v3.rs"));
}

pub(crate) use generated::rate_limit_service_server::SERVICE_NAME;

const DECISION_PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// How much of a call's body h2 takes in before any of it is read.
const STREAM_WINDOW: u32 = 1 << 20;
/// A compression flag and a length come before each gRPC message.
const PREFIX_BYTES: usize = 5;
