//! What the rules do with a descriptor, in words. The command line, API and page all show this.

use serde::{Deserialize, Serialize};

use super::exchange::Subject;
use super::lifts::LiftSummary;
use crate::algorithm::{MILLISECOND, Micros};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::text::escaped;
use crate::descriptor::{DescriptorId, Entry};
use crate::limiter::{BucketUsage, Limiter};
use crate::rules::durations::{in_words, rounded_up};
use crate::rules::{Ending, MatchKind, Policy, Rule, RuleLimit, RuleSet, Trace};

/// Secrets are masked throughout.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub domain: String,
    pub descriptor: String,
    pub outcome: Finding,
    pub summary: String,
    /// One for each leading entry that matched.
    pub steps: Vec<MatchedEntry>,
    pub rule: Option<RuleSummary>,
    /// Where no rule applies, the one that was most likely meant.
    pub nearest: Option<RuleSummary>,
    /// What else bears on the answer.
    pub notes: Vec<String>,
    pub lift: Option<LiftSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Limited,
    Unlimited,
    Exempt,
    UnknownDomain,
    TooShort,
    TooLong,
    NoRule,
    TooCostly,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MatchedEntry {
    pub entry: String,
    pub by: String,
    pub origin: String,
}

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

impl Explanation {
    /// From the rules alone. It may compare the descriptor with every rule.
    pub fn new(rules: &RuleSet, domain: &str, pairs: &Pairs) -> Self {
        let trace = rules.trace(domain.as_bytes(), &pairs.0);
        let (masked, domain) =
            (rules.mask(domain.as_bytes(), &pairs.0), escaped(domain.as_bytes()));
        let (outcome, summary) = conclude(&trace, &domain, &masked.0);
        let (rule, nearest) = match trace.ending {
            Ending::Matched(rule) => (Some(rule), None),
            Ending::TooShort { nearest } | Ending::TooLong { nearest } => (None, Some(nearest)),
            Ending::NoRule { nearest } => (None, nearest),
            Ending::UnknownDomain { .. } => (None, None),
        };
        let steps = trace.steps.iter().zip(&masked.0).map(|(step, entry)| MatchedEntry {
            entry: typed(entry),
            by: match_in_words(step.by).into(),
            origin: step.rule.origin.to_string(),
        });
        Self {
            domain,
            descriptor: masked.to_string(),
            outcome,
            summary,
            steps: steps.collect(),
            rule: rule.map(RuleSummary::from),
            nearest: nearest.map(RuleSummary::from),
            notes: rule.map(|rule| notes(rules, rule, pairs)).unwrap_or_default(),
            lift: None,
        }
    }

    /// Adds what only a server knows. `rules` are those that the explanation was made from.
    pub(super) async fn add_state(
        &mut self,
        limiter: &Limiter,
        rules: &RuleSet,
        subject: &Subject,
    ) {
        if self.outcome != Finding::Limited {
            return;
        }
        let (domain, pairs) = (rules.domain(subject.domain.as_bytes()), &subject.pairs);
        let rule = domain.and_then(|domain| rules.find(domain, &pairs.0));
        let (Some(rule), Some(summary)) = (rule, &mut self.rule) else {
            return;
        };
        match limiter.inspect(rule.domain.as_bytes(), &pairs.0.clone().into()).await {
            Ok(readings) => {
                for (at, shown) in summary.limits.iter_mut().enumerate() {
                    let reading = readings.iter().find(|usage| usage.position == at);
                    shown.bucket = reading.map(BucketState::from);
                }
                if let Some(replicas @ 2..) = readings.first().map(|read| read.limit.replicas) {
                    self.notes.push(format!("This replica enforces 1/{replicas} of each limit."));
                }
            }
            Err(error) => self.notes.push(format!("The buckets cannot be read: {error}.")),
        }
        if limiter.options().shadow {
            self.notes.push("The server runs with --shadow, so it refuses nothing.".into());
        }
        let id = rules.identity(rule, &pairs.0);
        let lift = limiter.clients().lifts().into_iter().find(|lift| lift.id.client == id);
        self.lift = lift.map(|lift| LiftSummary::new(&lift, limiter.clients().now()));
    }
}

fn conclude(trace: &Trace, domain: &str, entries: &[Entry]) -> (Finding, String) {
    let stopped = || {
        let entry = entries.get(trace.steps.len()).map(typed).unwrap_or_default();
        format!("matching stopped at entry {}, {entry}", trace.steps.len() + 1)
    };
    if trace.too_costly.is_some() {
        let cause = "because that value takes too long to match against the rules' patterns";
        return (Finding::TooCostly, format!("Refused: {}, {cause}.", stopped()));
    }
    let (outcome, cause) = match &trace.ending {
        Ending::Matched(rule) => {
            let (outcome, verb) = match rule.policy {
                Policy::Limits(_) => (Finding::Limited, "Limited by"),
                Policy::Unlimited { .. } => (Finding::Unlimited, "Unlimited under"),
                Policy::Exempt => (Finding::Exempt, "Exempt under"),
            };
            return (outcome, format!("{verb} the rule {} at {}.", rule.path, rule.origin));
        }
        Ending::UnknownDomain { nearest } => {
            let hint = nearest.map(|nearest| format!("; the nearest is {}", nearest.name));
            (
                Finding::UnknownDomain,
                format!("there is no domain {domain}{}", hint.unwrap_or_default()),
            )
        }
        Ending::TooShort { .. } => {
            (Finding::TooShort, "the descriptor ends above the rules that have limits".into())
        }
        Ending::TooLong { .. } => {
            (Finding::TooLong, format!("{}, because no rule is nested that deep", stopped()))
        }
        Ending::NoRule { .. } => {
            (Finding::NoRule, format!("{}, which no rule at that level takes", stopped()))
        }
    };
    (outcome, format!("Not limited: {cause}."))
}

fn notes(rules: &RuleSet, rule: &Rule, pairs: &Pairs) -> Vec<String> {
    let entries = &pairs.0;
    let is_shared = !rule.limits().is_empty()
        && rules.identity(rule, entries) != DescriptorId::of(rule.domain.as_bytes(), entries);
    let replaces = format!("It replaces these limits in a request: {}.", rule.replaces.join(", "));
    [
        (
            rules.holds_a_mask(rule.domain.as_bytes(), entries),
            "A value is the mask of a secret, and not the secret itself.",
        ),
        (is_shared, "Other values share these buckets, so a reset or a lift covers them too."),
        (rule.shadow, "Shadow mode: calls over the limit are counted, and not refused."),
        (rule.quota, "Quota mode: a request is refused only when all of its quotas are used up."),
        (!rule.replaces.is_empty(), &replaces),
    ]
    .into_iter()
    .filter(|(applies, _)| *applies)
    .map(|(_, note)| note.to_owned())
    .collect()
}

fn typed(entry: &Entry) -> String {
    Pairs(vec![entry.clone()]).to_string()
}

fn match_in_words(kind: MatchKind) -> &'static str {
    match kind {
        MatchKind::Exact => "exact value",
        MatchKind::Wildcard => "wildcard",
        MatchKind::Regex => "regex",
        MatchKind::Cidr => "subnet",
        MatchKind::AnyValue => "key alone",
    }
}

impl From<&Rule> for RuleSummary {
    fn from(rule: &Rule) -> Self {
        let limit = |limit: &RuleLimit| LimitSummary {
            name: limit.name.as_deref().map(str::to_owned),
            description: limit.description(),
            period: limit.limit.period.to_string(),
            most_in_one_period: limit.most_in_one_period(),
            bucket: None,
        };
        Self {
            domain: rule.domain.to_string(),
            path: rule.path.to_string(),
            origin: rule.origin.to_string(),
            unlimited: matches!(rule.policy, Policy::Unlimited { .. }),
            shadow_mode: rule.shadow,
            quota_mode: rule.quota,
            limits: rule.limits().iter().map(limit).collect(),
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
