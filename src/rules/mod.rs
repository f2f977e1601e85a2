//! Rules, from their source-neutral form to the matcher. Pure: no I/O, clock or metrics.
//!
//! A source (`yaml` here, or xDS) writes a [`spec`], the [`Compiler`] validates it, and the
//! resulting [`RuleSet`] matches descriptors.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod address;
mod blocks;
mod budget;
mod census;
mod compile;
mod concurrent;
mod diagnostics;
pub(crate) mod durations;
mod levels;
mod patterns;
mod per;
mod per_index;
mod policy;
mod problems;
mod rate;
mod rule;
mod secrets;
mod selector;
mod set;
mod shown;
mod siblings;
pub(crate) mod spec;
mod surprises;
mod trace;
mod yaml;

pub use budget::{Found, MatchBudget};
pub use census::Census;
pub(crate) use compile::{Compiler, Parent};
pub(crate) use concurrent::{DEFAULT_LEASE, MAX_CONCURRENT, MAX_LEASE};
pub use diagnostics::Diagnostics;
pub(crate) use diagnostics::{Diagnostic, Location, Severity};
pub(crate) use per::Per;
pub(crate) use problems::suggestion;
pub use rate::parse_rate;
pub use rule::{OnStoreFailure, Pacing, Policy, Rule, Spelling};
pub(crate) use rule::{Origin, RuleLimit};
pub use selector::MatchKind;
pub use set::{Domain, RuleSet};
pub use trace::Ending;
pub(crate) use trace::Trace;
pub(crate) use yaml::schema;
pub use yaml::{load, load_as_compat};

use crate::algorithm::Algorithm;

/// The rules that are served when none are given.
pub const DEMO: &str = include_str!("demo.yaml");

/// The size of all rule files together, or of one xDS snapshot.
pub(crate) const MAX_BYTES: usize = 64 << 20;
/// In all domains, nested ones included.
pub(crate) const MAX_RULES: usize = 1_000_000;
/// How deep `descriptors` may nest.
pub(crate) const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// For limits written with `unit` and `requests_per_unit` that imply no algorithm.
    pub default_algorithm: Algorithm,
}

impl Options {
    /// envoyproxy/ratelimit has only fixed windows.
    pub const DEFAULT: Self = Self { default_algorithm: Algorithm::FixedWindow };
}

impl Default for Options {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFile {
    /// What diagnostics call the file.
    pub name: String,
    pub text: String,
}
