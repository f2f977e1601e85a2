//! Addresses, sockets and TLS.

mod address;
pub(crate) mod dial;
pub(crate) mod listener;
pub mod tls;

pub(crate) use address::Address;
pub use address::Endpoint;
