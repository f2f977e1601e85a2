//! A load generator for any Envoy rate limit service.
//!
//! A gRPC client costs as much as the server it measures, so this one writes pre-encoded HTTP/2
//! frames from a single thread, and decodes no headers.

mod connection;
mod driver;
pub mod frames;
mod messages;
mod plan;
mod process;
mod report;
mod schedule;
mod transport;

pub use plan::{KeyOrder, Length, Plan, Tls};
pub(crate) use report::Report;

/// Carries out `plan` on the calling thread, which must not be inside a tokio runtime.
///
/// Failed calls are counted in the report. An error means a bad plan or no first connection.
pub fn run(plan: &Plan) -> anyhow::Result<Report> {
    plan.validate()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // One task serves every connection, so tokio's fairness budget would starve the last ones.
    runtime.block_on(tokio::task::unconstrained(driver::drive(plan)))
}
