//! Metrics, logs and traces.

pub mod latency;
pub mod logs;
pub mod metrics;
mod registry;
pub mod series;
pub mod traces;
pub mod upstream;
