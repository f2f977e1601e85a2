//! The listeners, and the protocols spoken on them.

pub mod grpc;
pub mod http;
pub mod listener;
pub mod messages;
pub mod service;
mod span;
