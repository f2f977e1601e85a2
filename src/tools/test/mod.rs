//! Runs test cases through the limiter on a virtual clock.
//!
//! [`Suite::parse`] reads a file of cases and checks that each step could fail. [`Suite::run`]
//! gives each case a fresh limiter.

mod expect;
mod file;
mod problem;
mod schema;
mod span;
mod suite;

pub(crate) use file::MAX_BYTES;
pub(crate) use schema::schema;
pub use suite::Suite;
