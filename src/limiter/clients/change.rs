//! What an operator asks for, before it is checked against the rules.

use std::time::Duration;

use crate::descriptor::{DescriptorId, Entry};

#[derive(Clone, Debug)]
pub struct Change {
    pub domain: String,
    /// A whole descriptor, or the entries that a limit is counted `per`.
    pub entries: Vec<Entry>,
    /// Stands in for the identity of `entries`, where those are cut short or masked.
    pub client: Option<DescriptorId>,
    pub wanted: Wanted,
    /// `None` for no end. A grant lasts for its window instead.
    pub lasts: Option<Duration>,
    pub reason: String,
    pub is_imported: bool,
}

/// A `limit` is a limit's name. It may be left out if only one could be meant.
#[derive(Clone, Debug)]
pub enum Wanted {
    Lift,
    Block,
    Limit {
        limit: Option<String>,
        rate: String,
        burst: Option<u64>,
        timezone: Option<String>,
        starts_on: Option<String>,
    },
    /// For a limit on requests in flight.
    Places {
        limit: Option<String>,
        count: u64,
    },
    /// Grants with the same `id` count once.
    Grant {
        limit: Option<String>,
        units: u64,
        id: String,
    },
}
