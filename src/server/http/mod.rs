//! The HTTP listeners' connections and routes.

pub mod admin;
pub(crate) mod connection;
pub mod json;
pub(crate) mod long_text;
pub(crate) mod public;
mod reserved;
