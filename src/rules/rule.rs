//! A compiled rule: what applies to a descriptor once it has matched.

use std::fmt;
use std::sync::Arc;

use super::selector::Selector;
use super::{Per, blocks, durations};
use crate::algorithm::{Algorithm, Escalation, Limit};
use crate::descriptor::{BucketId, DescriptorId};

/// A node of the rule tree, with or without limits.
#[derive(Debug)]
pub struct Rule {
    /// The index in [`RuleSet::rules`](super::RuleSet::rules).
    pub index: usize,
    pub domain: Arc<str>,
    /// `key_value.key`, as in envoyproxy/ratelimit, without the domain and with secrets masked.
    pub path: Arc<str>,
    pub policy: Policy,
    /// Limits with these names are dropped from a request that matches this rule.
    pub replaces: Vec<Arc<str>>,
    pub shadow: bool,
    pub quota: bool,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
    pub origin: Origin,
    /// The index of the rule that this one is nested in.
    pub parent: Option<usize>,
    pub(super) selector: Selector,
    /// This rule or one above it puts several values in one bucket.
    pub(super) groups_values: bool,
    pub(super) metric_detail: MetricDetail,
    /// Of its own limits and of those nested in it.
    pub(super) spellings: Spellings,
}

impl Rule {
    /// None for a rule that is exempt or unlimited.
    pub fn limits(&self) -> &[RuleLimit] {
        match &self.policy {
            Policy::Limits(limits) => limits,
            Policy::Exempt | Policy::Unlimited { .. } => &[],
        }
    }

    pub(super) fn can_refuse(&self) -> bool {
        !self.shadow && self.limits().iter().any(|limit| !limit.shadow)
    }
}

/// Which spellings some limits use.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spellings {
    pub rate: bool,
    pub compat: bool,
}

impl Spellings {
    pub(super) fn of(limits: &[RuleLimit]) -> Self {
        let uses = |spelling| limits.iter().any(|limit| limit.spelling == spelling);
        Self { rate: uses(Spelling::Rate), compat: uses(Spelling::Upstream) }
    }

    pub(crate) fn include(&mut self, other: Self) {
        self.rate |= other.rate;
        self.compat |= other.compat;
    }
}

/// Which of a request's values appear in a rule's metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MetricDetail {
    None,
    /// Those of the levels with `value_to_metric`.
    Chosen,
    /// `detailed_metric`.
    All,
}

/// Where a rule was written. It displays as `edge.yaml:12` or `xDS resource edge`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Origin {
    pub source: Arc<str>,
    pub line: Option<u32>,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(formatter, ":{line}"))
    }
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
    /// `shadow_mode` in this limit itself, which then has `rate`. See also [`Rule::shadow`].
    pub shadow: bool,
    /// Unset, each distinct descriptor has a bucket.
    pub per: Option<Arc<Per>>,
    /// The body of the 429 when this limit refuses.
    pub message: Option<Arc<str>>,
    /// `block_for` and `forget_after`.
    pub escalation: Option<&'static Escalation>,
}

impl RuleLimit {
    /// A limit that a request brings with it.
    pub(crate) fn of_override(limit: Limit) -> Self {
        Self {
            limit,
            name: None,
            spelling: Spelling::Upstream,
            overdraft: None,
            pacing: Pacing::Hold,
            on_store_failure: None,
            shadow: false,
            per: None,
            message: None,
            escalation: None,
        }
    }

    /// `client` is from [`client_of`](super::RuleSet::client_of), or else the descriptor's identity.
    #[inline]
    pub fn bucket(&self, client: DescriptorId) -> BucketId {
        let bucket = client.bucket(&self.limit);
        self.per.as_ref().map_or(bucket, |per| bucket.named(per.tag))
    }

    /// Whether this and another limit of the same rule would count in one bucket.
    pub(super) fn shares_bucket_with(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|Self { limit, per, .. }| {
            (limit.algorithm, limit.period, per.as_ref().map(|per| (&per.depths, per.tag)))
        });
        own == other
    }

    /// The limit in words: `5 per second, in bursts of up to 20 (token bucket)`.
    pub fn description(&self) -> String {
        let per = self.per.as_ref().map_or_else(String::new, |per| format!(", {}", per.in_words()));
        let blocks = self.escalation.map(blocks::in_words).unwrap_or_default();
        self.numbers_in_words() + &per + &blocks + if self.shadow { ", in shadow mode" } else { "" }
    }

    fn numbers_in_words(&self) -> String {
        let Limit { algorithm, count, period, size, calendar, .. } = self.limit;
        let size = size.unwrap_or(count);
        match algorithm {
            _ if count == 0 => "refuses everything".to_owned(),
            Algorithm::TokenBucket => {
                format!("{count} per {period}, in bursts of up to {size} (token bucket)")
            }
            Algorithm::LeakyBucket => {
                let waiter = if self.pacing == Pacing::Hold { "tollbar" } else { "Envoy" };
                format!(
                    "{count} per {period}, evenly spaced, with up to {size} waiting in {waiter} \
                     (leaky bucket)"
                )
            }
            Algorithm::FixedWindow => {
                format!("{count} per {period}, reset {} (fixed window)", calendar.in_words())
            }
            Algorithm::SlidingWindow => format!("{count} in any {period} (sliding window)"),
            Algorithm::Concurrent => {
                format!(
                    "{count} in flight, each for up to {}",
                    durations::in_words(period.length())
                )
            }
        }
    }

    /// The most calls of cost 1 that all replicas together can admit in any span of one period, or
    /// have in flight at once.
    pub fn most_in_one_period(&self) -> u64 {
        let whole = Limit { replicas: 1, ..self.limit };
        match whole.algorithm {
            Algorithm::SlidingWindow | Algorithm::Concurrent => whole.count,
            // All of the room at once, then a period's refill or the next window.
            _ => whole.room() + whole.count,
        }
    }
}

/// Looks, overdraft and overrides follow envoyproxy/ratelimit for limits written its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// `rate` or `concurrent`.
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

impl Pacing {
    pub const ALL: [Self; 2] = [Self::Hold, Self::Proxy];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Proxy => "proxy",
        }
    }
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
