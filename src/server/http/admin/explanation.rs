//! What the rules do with a descriptor, in words. The command line, API and page all show this.

use serde::{Deserialize, Serialize};

use super::exchange::Subject;
use super::fields::SettingSummary;
use super::lifts::LiftSummary;
use super::rule_summary::{LimitSummary, RuleSummary};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::text::escaped;
use crate::descriptor::{DescriptorId, Entry};
use crate::limiter::Limiter;
use crate::limiter::clients::Effect;
use crate::rules::{Ending, MatchKind, Policy, Rule, RuleSet, Trace};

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
    /// What operators have set for this client. Only a server knows.
    #[serde(default)]
    pub settings: Vec<SettingSummary>,
    /// The lift among those.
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
            settings: Vec::new(),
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
        let (descriptor, now) = (subject.pairs.0.clone().into(), limiter.clock().now());
        let settings = limiter.settings_for(subject.domain.as_bytes(), &descriptor);
        let settings = settings.unwrap_or_default();
        let find = |effect| settings.iter().find(|setting| setting.effect == Some(effect));
        self.settings = settings.iter().map(|it| SettingSummary::new(it, now)).collect();
        self.lift = find(Effect::Lift).map(|lift| LiftSummary::new(lift, now.steady));
        if find(Effect::Block).is_some() {
            self.summary = format!("Blocked. Without the block: {}", self.summary);
        }
        if self.outcome != Finding::Limited {
            return;
        }
        let (domain, pairs) = (rules.domain(subject.domain.as_bytes()), &subject.pairs);
        let rule = domain.and_then(|domain| rules.find(domain, &pairs.0));
        let (Some(rule), Some(summary)) = (rule, &mut self.rule) else {
            return;
        };
        match limiter.inspect(rule.domain.as_bytes(), &descriptor).await {
            Ok(readings) => {
                for (at, (shown, configured)) in
                    summary.limits.iter_mut().zip(rule.limits()).enumerate()
                {
                    if let Some(usage) = readings.iter().find(|usage| usage.position == at) {
                        *shown = LimitSummary::for_client(configured, usage);
                    }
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
