//! Rules as a source wrote them, before validation. Files and xDS both produce this.

use super::{OnStoreFailure, Pacing};
use crate::algorithm::Algorithm;

/// Where something was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// The index of the file or resource.
    pub(super) source: u32,
    /// From 1, or 0 in a source that has no text.
    pub(super) line: u32,
    /// Byte offsets.
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Place {
    pub(crate) fn holds<T>(self, value: T) -> Placed<T> {
        Placed { value, place: self }
    }

    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed<T> {
    pub value: T,
    pub place: Place,
}

/// One item of `descriptors`, without those nested in it.
#[derive(Default)]
pub(crate) struct RuleSpec<'a> {
    pub place: Place,
    /// The source could not read what this rule matches, and has reported why.
    pub unreadable: bool,
    pub key: &'a str,
    pub value: Option<Placed<&'a str>>,
    pub regex: Option<Placed<&'a str>>,
    pub cidr: Option<Placed<Vec<Placed<&'a str>>>>,
    pub ip_prefix: Option<Placed<IpPrefixSpec>>,
    /// Set if true.
    pub share_threshold: Option<Place>,
    pub limits: Vec<LimitSpec<'a>>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub secret: Option<bool>,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

pub(super) fn place<T>(field: Option<Placed<T>>) -> Option<Place> {
    field.map(|field| field.place)
}

#[derive(Clone, Copy)]
pub(crate) struct IpPrefixSpec {
    pub v4: Option<Placed<u64>>,
    pub v6: Option<Placed<u64>>,
}

/// A `rate_limit`, or one item of a list of them.
#[derive(Default)]
pub(crate) struct LimitSpec<'a> {
    pub place: Place,
    /// The source could not read some field, and has reported why.
    pub unreadable: bool,
    pub name: Option<&'a str>,
    pub replaces: Vec<Placed<&'a str>>,
    pub unlimited: bool,
    pub rate: Option<Placed<&'a str>>,
    pub unit: Option<Placed<&'a str>>,
    pub requests_per_unit: Option<Placed<u64>>,
    pub algorithm: Option<Placed<Algorithm>>,
    pub burst: Option<Placed<u64>>,
    pub queue: Option<Placed<u64>>,
    pub pacing: Option<Placed<Pacing>>,
    pub overdraft: Option<Placed<bool>>,
    /// Only beside `rate` or `concurrent`.
    pub shadow_mode: bool,
    pub on_store_failure: Option<Placed<OnStoreFailure>>,
    pub per: Option<Placed<Vec<Placed<&'a str>>>>,
    pub timezone: Option<Placed<&'a str>>,
    pub starts_on: Option<Placed<&'a str>>,
    pub message: Option<Placed<&'a str>>,
    pub concurrent: Option<Placed<u64>>,
    pub lease: Option<Placed<&'a str>>,
    pub block_for: Option<Placed<Vec<Placed<&'a str>>>>,
    pub forget_after: Option<Placed<&'a str>>,
}
