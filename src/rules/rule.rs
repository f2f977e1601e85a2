//! A compiled rule: what applies to a descriptor once it has matched.

use std::sync::Arc;

use crate::algorithm::Limit;

/// A node of the rule tree, with or without limits.
#[derive(Debug)]
pub struct Rule {
    /// The index in [`RuleSet::rules`](super::RuleSet::rules).
    pub index: usize,
    pub domain: Arc<str>,
    /// As upstream writes it, `key_value.key`, without the domain and with secrets masked.
    pub path: Arc<str>,
    pub policy: Policy,
    /// Limits with these names are dropped from a request that matches this rule.
    pub replaces: Vec<Arc<str>>,
    pub shadow: bool,
    pub quota: bool,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

#[derive(Debug)]
pub enum Policy {
    /// A node with no `rate_limit`.
    Exempt,
    Unlimited {
        name: Option<Arc<str>>,
    },
    /// At least one, and all must have room.
    Limits(Vec<RuleLimit>),
}

#[derive(Clone, Debug)]
pub struct RuleLimit {
    pub limit: Limit,
    pub name: Option<Arc<str>>,
    pub spelling: Spelling,
    /// As written. Unset, it depends on the spelling.
    pub overdraft: Option<bool>,
    pub pacing: Pacing,
    pub on_store_failure: Option<OnStoreFailure>,
}

/// Looks, overdraft and overrides follow upstream for limits that are written its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// `rate`.
    Rate,
    /// `unit` and `requests_per_unit`.
    Upstream,
}

/// Who waits for a leaky bucket's slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pacing {
    /// tollbar answers when the slot comes.
    #[default]
    Hold,
    /// tollbar answers at once, and Envoy's fault filter waits.
    Proxy,
}

/// What a limit does while the shared store cannot be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnStoreFailure {
    /// Enforce this process's share of the limit in memory.
    #[default]
    Local,
    Allow,
    Deny,
    /// Fail the call, which leaves the choice to Envoy's `failure_mode_deny`.
    Error,
}

impl OnStoreFailure {
    pub const ALL: [Self; 4] = [Self::Local, Self::Allow, Self::Deny, Self::Error];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Error => "error",
        }
    }
}
