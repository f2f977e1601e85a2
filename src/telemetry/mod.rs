//! Metrics, logs and traces.

mod by_rule;
pub mod latency;
pub mod logs;
pub mod metrics;
pub mod page;
mod registry;
pub mod series;
pub mod traces;
