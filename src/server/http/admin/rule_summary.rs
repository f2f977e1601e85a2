//! A rule, its limits and their buckets, as the API shows them.

use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Limit, MILLISECOND, Micros};
use crate::limiter::BucketUsage;
use crate::rules::durations::{in_words, rounded_up};
use crate::rules::{Policy, Rule, RuleLimit};

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleSummary {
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
pub struct LimitSummary {
    pub name: Option<String>,
    pub description: String,
    pub period: String,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct BucketState {
    pub summary: String,
    /// What a fresh bucket admits at once.
    pub room: u64,
    pub in_use: u64,
    pub remaining: u64,
    pub fresh_in_ms: u64,
    /// Until a call of cost 1 fits; `None` if it never does.
    pub wait_ms: Option<u64>,
    /// Admitted looks that wait for their report.
    #[serde(default)]
    pub open_reports: u64,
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
            period: period.to_string(),
            most_in_one_period: most,
            bound: match limit.limit.algorithm {
                // Two windows meet in one span of a period, but a quota is spoken of by its window.
                Algorithm::FixedWindow => {
                    format!("at most {} between two resets", limit.limit.count)
                }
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

impl From<&BucketUsage> for BucketState {
    fn from(
        &BucketUsage { limit, in_use, remaining, fresh_in, wait, open_reports, .. }: &BucketUsage,
    ) -> Self {
        let in_millis = |span: Micros| span.div_ceil(MILLISECOND);
        let (room, fresh_in_ms, wait_ms) = (limit.room(), in_millis(fresh_in), wait.map(in_millis));
        let mut parts = vec![format!("{remaining} of {room} left")];
        if in_use > room {
            parts.push(format!("{} in debt", in_use - room));
        }
        if let Some(wait @ 1..) = wait_ms {
            parts.push(format!("next call in {}", in_words(rounded_up(wait * MILLISECOND))));
        }
        if fresh_in_ms > 0 {
            parts.push(format!("fresh in {}", in_words(rounded_up(fresh_in_ms * MILLISECOND))));
        }
        if open_reports > 0 {
            parts.push(format!("{open_reports} waiting for a report"));
        }
        let summary = parts.join(", ");
        Self { summary, room, in_use, remaining, fresh_in_ms, wait_ms, open_reports }
    }
}
