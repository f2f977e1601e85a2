//! Metrics, logs and traces.
//!
//! Everything is counted in a [`Counter`] or a [`Histogram`], and every Prometheus page is written
//! by an [`Exposition`].

pub mod by_rule;
mod exposition;
mod instruments;
pub mod logs;
pub mod metrics;
pub(crate) mod process;
pub mod series;
pub mod traces;

pub use exposition::{Exposition, labels};
pub use instruments::{Counter, Histogram, LATENCY_BOUNDS};
