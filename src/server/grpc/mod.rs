//! The gRPC listener's connections and services.

mod body;
mod coalesce;
pub mod connection;
pub mod router;
pub mod shortcut;
