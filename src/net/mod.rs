//! Addresses, sockets and TLS.

mod address;
pub mod dial;
pub mod listener;
pub mod tls;

pub use address::{Address, Endpoint};
