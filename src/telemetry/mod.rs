//! Metrics, logs and traces.

pub mod logs;
pub mod metrics;
pub mod series;
