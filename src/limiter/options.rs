//! The settings that bear on every decision.

use super::log::Events;
use crate::algorithm::Algorithm;
use crate::rules::{self, OnStoreFailure};

#[derive(Clone, Debug)]
pub struct Options {
    pub max_held: usize,
    /// For a request's own limits.
    pub default_algorithm: Algorithm,
    pub shadow: bool,
    pub quota: bool,
    pub near_limit_ratio: f64,
    pub on_store_failure: OnStoreFailure,
    pub log_decisions: Events,
}

impl Options {
    pub const DEFAULT: Self = Self {
        max_held: 128,
        default_algorithm: rules::Options::DEFAULT.default_algorithm,
        shadow: false,
        quota: false,
        near_limit_ratio: 0.8,
        on_store_failure: OnStoreFailure::Local,
        log_decisions: Events::NONE,
    };

    /// A bucket with this much room is near its limit once it has more than this in use.
    #[inline]
    pub(super) fn near_from(&self, room: u64) -> u64 {
        (room as f64 * self.near_limit_ratio) as u64
    }
}
