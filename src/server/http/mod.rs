//! The HTTP listeners' connections and routes.

pub mod admin;
pub mod connection;
pub mod json;
pub mod long_text;
pub mod public;
mod reserved;
