//! The listeners, and the protocols spoken on them.

pub(crate) mod connections;
pub mod grpc;
pub mod http;
pub mod memory;
pub mod messages;
pub mod service;
mod span;
