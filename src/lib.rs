//! tollbar answers Envoy's `ShouldRateLimit`.

pub mod algorithm;
pub mod bench;
pub mod cli;
pub mod descriptor;
pub mod proto;
pub mod rules;
pub mod simulate;
pub mod source;
pub mod text;
