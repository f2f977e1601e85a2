//! Metrics, logs and traces.

pub mod latency;
pub mod logs;
pub mod metrics;
pub mod series;
pub mod traces;
pub mod upstream;
