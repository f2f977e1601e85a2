//! The listeners, and the protocols spoken on them.

pub mod admin;
pub mod answer;
pub mod call;
pub mod grpc;
pub mod http1;
pub mod http2;
pub mod json;
pub mod listener;
pub mod public;
pub mod service;
pub mod upstream;
pub mod workers;

pub use answer::{AnswerOptions, LimitHeaders};
