//! Why a descriptor matches the rule that it does, or none.

use super::problems::{best, similarity};
use super::{Domain, Found, MatchBudget, MatchKind, Policy, Rule, RuleSet};
use crate::descriptor::Entry;

#[derive(Debug)]
pub struct Trace<'a> {
    /// One for each leading entry that matched, so matching stopped at entry `steps.len()`.
    pub steps: Vec<Step<'a>>,
    pub ending: Ending<'a>,
    /// A request with just this descriptor is refused, as [`Found::TooCostly`]. The ending is then
    /// [`Ending::NoRule`], with the same rule as the nearest.
    pub too_costly: Option<&'a Rule>,
}

#[derive(Debug)]
pub struct Step<'a> {
    pub rule: &'a Rule,
    pub by: MatchKind,
}

#[derive(Debug)]
pub enum Ending<'a> {
    UnknownDomain {
        nearest: Option<&'a Domain>,
    },
    /// The rule that [`RuleSet::find_within`] returns.
    Matched(&'a Rule),
    /// The descriptor ended at a rule that has no limit itself, only rules nested in it.
    TooShort {
        nearest: &'a Rule,
    },
    /// Entries remain, and the last rule that matched has none nested in it.
    TooLong {
        nearest: &'a Rule,
    },
    /// No rule at this level takes the next entry.
    NoRule {
        nearest: Option<&'a Rule>,
    },
}

impl<'a> Ending<'a> {
    /// Where no rule applies, the one that was most likely meant.
    pub(crate) fn nearest_rule(&self) -> Option<&'a Rule> {
        match *self {
            Self::TooShort { nearest } | Self::TooLong { nearest } => Some(nearest),
            Self::NoRule { nearest } => nearest,
            Self::Matched(_) | Self::UnknownDomain { .. } => None,
        }
    }

    /// Ends a message with the domain or rule that was most likely meant. It is empty without one.
    pub fn hint(&self) -> String {
        match (self, self.nearest_rule()) {
            (Self::UnknownDomain { nearest: Some(it) }, _) => {
                format!("; the nearest is {}", it.name)
            }
            (_, Some(rule)) => format!("; the nearest rule is {} at {}", rule.path, rule.origin),
            (_, None) => String::new(),
        }
    }
}

impl RuleSet {
    /// The first rule nested in `rule`, if a descriptor that ends at `rule` is too short.
    #[inline]
    pub(crate) fn continuation(&self, rule: &Rule) -> Option<&Rule> {
        let next = self.rules.get(rule.index + 1)?;
        (matches!(rule.policy, Policy::Exempt) && next.parent == Some(rule.index)).then_some(next)
    }

    /// Compares names across a whole level, so it is for people and not for every call.
    pub fn trace(&self, domain: &[u8], entries: &[Entry]) -> Trace<'_> {
        let Some(domain) = self.domain(domain) else {
            let name = String::from_utf8_lossy(domain);
            let nearest = best(self.domains.iter(), |known| similarity(&name, &known.name));
            let ending = Ending::UnknownDomain { nearest };
            return Trace { steps: Vec::new(), ending, too_costly: None };
        };
        let mut steps = Vec::new();
        let visit = |rule| steps.push(Step { rule, by: rule.selector.kind });
        if let Found::TooCostly(rule) =
            self.descend(domain, entries, &mut MatchBudget::default(), visit)
        {
            let ending = Ending::NoRule { nearest: Some(rule) };
            return Trace { steps, ending, too_costly: Some(rule) };
        }
        let last = steps.last().map(|step| step.rule);
        let parent = last.map(|rule| rule.index);
        let nested =
            self.rules.iter().filter(|rule| rule.parent == parent && rule.domain == domain.name);
        let ending = match (entries.get(steps.len()), last) {
            (Some(entry), _) => match (best(nested, |rule| closeness(rule, entry)), last) {
                (None, Some(last)) => Ending::TooLong { nearest: last },
                (nearest, _) => Ending::NoRule { nearest },
            },
            (None, Some(rule)) => match self.continuation(rule) {
                Some(nearest) => Ending::TooShort { nearest },
                None => Ending::Matched(rule),
            },
            (None, None) => Ending::NoRule { nearest: None },
        };
        Trace { steps, ending, too_costly: None }
    }
}

/// The key decides, and the value breaks ties.
fn closeness(rule: &Rule, entry: &Entry) -> f64 {
    let like =
        |written: &str, sent: &[u8]| similarity(written, &crate::descriptor::text::escaped(sent));
    // Ranking secrets by likeness would let whoever asks guess one a letter at a time.
    let by_name = || crate::descriptor::text::names_a_secret(rule.selector.key.as_bytes());
    let is_secret = rule.selector.secret.unwrap_or_else(by_name);
    let by_value = if is_secret { 0.0 } else { like(&rule.selector.text, &entry.value) };
    1000.0 * like(&rule.selector.key, &entry.key) + by_value
}
