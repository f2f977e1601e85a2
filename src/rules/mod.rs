//! Rules, from their source-neutral form to the matcher. Pure: no I/O, clock or metrics.

mod rule;

pub use rule::{OnStoreFailure, Pacing, Policy, Rule, RuleLimit, Spelling};
