//! Says why a descriptor matches no rule.

use crate::descriptor::Entry;
use crate::descriptor::text::escaped_entries;
use crate::rules::{Ending, RuleSet};

/// Names the nearest rule. `None` if a rule matches, even one without limits.
pub(crate) fn why_unmatched(rules: &RuleSet, domain: &[u8], entries: &[Entry]) -> Option<String> {
    let (problem, nearest) = match rules.trace(domain, entries).ending {
        Ending::Matched(_) => return None,
        Ending::TooShort { nearest } => ("has too few entries", Some(nearest)),
        Ending::TooLong { nearest } => ("has too many entries", Some(nearest)),
        Ending::NoRule { nearest } => ("matches no rule", nearest),
        Ending::UnknownDomain { .. } => ("is in a domain without rules", None),
    };
    let nearest =
        nearest.map(|rule| format!("; the nearest is `{}` at {}", rule.path, rule.origin));
    let descriptor = escaped_entries(&rules.mask(domain, entries).0);
    Some(format!("`{descriptor}` {problem}{}", nearest.unwrap_or_default()))
}
