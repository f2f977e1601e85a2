//! Envoy's protobuf messages, which gRPC and `/json` both carry, to and from the limiter's types.

pub mod request;
pub mod response;
