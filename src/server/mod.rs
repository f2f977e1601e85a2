//! The listeners, and the protocols spoken on them.

pub mod admin;
pub mod answer;
mod body;
pub mod call;
mod coalesce;
pub mod grpc;
pub mod http1;
pub mod http2;
pub mod introspection;
pub mod json;
pub mod listener;
mod long_text;
pub mod public;
pub mod service;
mod span;
pub mod upstream;
pub mod workers;

pub use answer::{AnswerOptions, LimitHeaders};
