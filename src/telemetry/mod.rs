//! Metrics, logs and traces.
//!
//! Everything is counted in a [`Counter`] or a [`Histogram`], and every Prometheus page is written
//! by an [`Exposition`].

pub(crate) mod by_rule;
mod exposition;
mod instruments;
pub(crate) mod logs;
pub(crate) mod metrics;
pub(crate) mod process;
pub(crate) mod series;
pub(crate) mod traces;

pub(crate) use exposition::{Exposition, labels};
pub(crate) use instruments::{Counter, Histogram, LATENCY_BOUNDS};
