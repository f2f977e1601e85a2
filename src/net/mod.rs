//! Addresses, sockets and TLS.

mod address;
pub mod dial;
pub mod tls;

pub use address::{Address, Endpoint};
