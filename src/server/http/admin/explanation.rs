//! What the rules do with a descriptor, in words. The command line, API and page all show this.

use serde::{Deserialize, Serialize};

use super::lifts::LiftSummary;
use super::rule_summary::{LimitSummary, RuleSummary};
use super::setting_summary::SettingSummary;
use super::standing::{LastRefusal, Standing};
use crate::descriptor::pairs::Pairs;
use crate::descriptor::text::escaped;
use crate::descriptor::{DescriptorId, Entry};
use crate::rules::{Ending, MatchKind, Policy, Rule, RuleSet, Trace};

/// Secrets are masked throughout.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Explanation {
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
    /// `None` without a server, and where nothing limits the client.
    pub standing: Option<Standing>,
    /// The same in words.
    pub headline: Option<String>,
    /// By this replica, in the last ten minutes.
    pub last_refusal: Option<LastRefusal>,
    /// The limit that Envoy sent with the last refused call.
    pub sent_limit: Option<LimitSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finding {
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
pub(crate) struct MatchedEntry {
    pub entry: String,
    pub by: String,
    pub origin: String,
}

impl Explanation {
    /// From the rules alone. It may compare the descriptor with every rule.
    pub(crate) fn new(rules: &RuleSet, domain: &str, pairs: &Pairs) -> Self {
        let trace = rules.trace(domain.as_bytes(), &pairs.0);
        let masked = rules.mask(domain.as_bytes(), &pairs.0);
        let domain = escaped(domain.as_bytes());
        let (outcome, summary) = conclude(&trace, &domain, &masked.0);
        let rule = if let Ending::Matched(rule) = trace.ending { Some(rule) } else { None };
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
            nearest: trace.ending.nearest_rule().map(RuleSummary::from),
            notes: rule.map(|rule| notes(rules, rule, pairs)).unwrap_or_default(),
            settings: Vec::new(),
            lift: None,
            standing: None,
            headline: None,
            last_refusal: None,
            sent_limit: None,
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
        ending @ Ending::UnknownDomain { .. } => {
            (Finding::UnknownDomain, format!("there is no domain {domain}{}", ending.hint()))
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
