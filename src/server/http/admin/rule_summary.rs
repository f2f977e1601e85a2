//! A rule and its limits, as the API shows them.

use serde::{Deserialize, Serialize};

use super::bucket_state::BucketState;
use crate::algorithm::{Algorithm, Limit};
use crate::limiter::BucketUsage;
use crate::rules::{Policy, Rule, RuleLimit};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RuleSummary {
    pub domain: String,
    pub path: String,
    /// `edge.yaml:12`, or the xDS resource.
    pub origin: String,
    pub unlimited: bool,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub limits: Vec<LimitSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LimitSummary {
    pub name: Option<String>,
    pub description: String,
    /// `None` for a limit on requests in flight.
    pub period: Option<String>,
    pub most_in_one_period: u64,
    /// The most that it admits, in words.
    #[serde(default)]
    pub bound: String,
    /// The rule's description, where this client's settings have changed the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_rule: Option<String>,
    /// Only from a server, for the rule that matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bucket: Option<BucketState>,
}

impl From<&Rule> for RuleSummary {
    fn from(rule: &Rule) -> Self {
        Self {
            domain: rule.domain.to_string(),
            path: rule.path.to_string(),
            origin: rule.origin.to_string(),
            unlimited: matches!(rule.policy, Policy::Unlimited { .. }),
            shadow_mode: rule.shadow,
            quota_mode: rule.quota,
            limits: rule.limits().iter().map(LimitSummary::from).collect(),
        }
    }
}

impl From<&RuleLimit> for LimitSummary {
    fn from(limit: &RuleLimit) -> Self {
        let (most, period) = (limit.most_in_one_period(), limit.limit.period);
        Self {
            name: limit.name.as_deref().map(str::to_owned),
            description: limit.description(),
            period: period_of(&limit.limit),
            most_in_one_period: most,
            bound: match limit.limit.algorithm {
                // Two windows meet in one span of a period, but a quota is spoken of by its window.
                Algorithm::FixedWindow => {
                    format!("at most {} between two resets", limit.limit.count)
                }
                Algorithm::Concurrent => format!("at most {most} at once"),
                _ => format!("at most {most} in any {period}"),
            },
            in_rule: None,
            bucket: None,
        }
    }
}

impl LimitSummary {
    pub(super) fn of_override(usage: &BucketUsage) -> Self {
        Self::for_client(&RuleLimit::of_override(Limit { replicas: 1, ..usage.limit }), usage)
    }

    pub(super) fn for_client(configured: &RuleLimit, usage: &BucketUsage) -> Self {
        let limit = Limit { replicas: configured.limit.replicas, ..usage.limit };
        Self {
            in_rule: (limit != configured.limit).then(|| configured.description()),
            bucket: Some(usage.into()),
            ..Self::from(&RuleLimit { limit, ..configured.clone() })
        }
    }
}

pub(super) fn period_of(limit: &Limit) -> Option<String> {
    limit.rate_period().map(|period| period.to_string())
}
