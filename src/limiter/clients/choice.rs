//! Which of a client's limits a change is for.

use super::change::Change;
use super::setting::LimitKey;
use super::{ClientError, invalid};
use crate::algorithm::{Algorithm, Period};
use crate::descriptor::text::escaped;
use crate::descriptor::{DescriptorId, Entry};
use crate::rules::{Domain, Ending, Found, MatchBudget, RuleLimit, RuleSet, suggestion};

/// A limit, with the identity under which it counts the client.
type Candidate<'a> = (DescriptorId, &'a RuleLimit);

/// The identity of a whole descriptor that has limits, and the limits that the entries name.
pub fn candidates<'a>(
    rules: &'a RuleSet,
    domain: &Domain,
    entries: &[Entry],
) -> (Option<DescriptorId>, Vec<Candidate<'a>>) {
    let per = rules
        .limits_per(domain.name.as_bytes(), entries)
        .into_iter()
        .map(|(client, _, limit)| (client, limit));
    match rules.find_within(domain, entries, &mut MatchBudget::default()) {
        Found::Rule(rule) if !rule.limits().is_empty() => {
            let whole = rules.identity(rule, entries);
            let client = |limit| rules.client_of(rule, limit, entries).unwrap_or(whole);
            (
                Some(whole),
                rule.limits().iter().map(|limit| (client(limit), limit)).chain(per).collect(),
            )
        }
        _ => (None, per.collect()),
    }
}

pub fn no_limit(rules: &RuleSet, change: &Change) -> ClientError {
    let domain = escaped(change.domain.as_bytes());
    ClientError::NotFound(match rules.trace(change.domain.as_bytes(), &change.entries).ending {
        Ending::UnknownDomain { nearest: Some(nearest) } => {
            format!("there is no domain {domain}; the nearest is {}", nearest.name)
        }
        Ending::UnknownDomain { nearest: None } => format!("there is no domain {domain}"),
        ending if let Some(nearest) = ending.nearest_rule() => {
            format!(
                "no limit applies to this descriptor; the nearest rule is {} at {}",
                nearest.path, nearest.origin
            )
        }
        _ => "no limit applies to this descriptor".into(),
    })
}

pub fn named<'a>(
    rules: &RuleSet,
    change: &Change,
    candidates: &[Candidate<'a>],
    name: Option<&str>,
) -> Result<Vec<Candidate<'a>>, ClientError> {
    let has_name =
        |(_, limit): &&Candidate| name.is_none_or(|name| limit.name.as_deref() == Some(name));
    let named: Vec<_> = candidates.iter().filter(has_name).copied().collect();
    let mut names: Vec<_> =
        candidates.iter().filter_map(|(_, limit)| limit.name.as_deref()).collect();
    names.sort_unstable();
    names.dedup();
    match name.map(|name| escaped(name.as_bytes())) {
        _ if candidates.is_empty() => Err(no_limit(rules, change)),
        Some(name) if named.is_empty() && names.is_empty() => Err(ClientError::NotFound(format!(
            "no limit is named {name}; these limits have no names, so leave it out"
        ))),
        Some(name) if named.is_empty() => Err(ClientError::NotFound(format!(
            "no limit is named {name}: {}",
            suggestion(&name, &names)
        ))),
        _ => Ok(named),
    }
}

/// The one limit that passes `test`. Several rules may each have their own copy of it.
pub fn one_of<'a>(
    candidates: &[Candidate<'a>],
    test: impl Fn(&RuleLimit) -> bool,
    if_none: impl FnOnce() -> String,
) -> Result<Candidate<'a>, ClientError> {
    let mut passing = candidates.iter().filter(|(_, limit)| test(limit));
    let &(client, first) = passing.next().ok_or_else(|| invalid(if_none()))?;
    match passing.find(|(_, other)| LimitKey::of(other) != LimitKey::of(first)) {
        None => Ok((client, first)),
        Some((_, other)) => {
            let [first, other] = [first, *other]
                .map(|it| it.name.as_deref().map_or_else(|| it.description(), Into::into));
            Err(invalid(format!("name the limit, as it could be {first} or {other}")))
        }
    }
}

pub fn is_concurrent(configured: &RuleLimit) -> bool {
    configured.limit.algorithm == Algorithm::Concurrent
}

/// The one limit whose place a rate of `count` for each `period` can take.
pub fn with_period<'a>(
    candidates: &[Candidate<'a>],
    count: u64,
    period: Period,
) -> Result<Candidate<'a>, ClientError> {
    let rates: Vec<_> = candidates.iter().filter(|(_, it)| !is_concurrent(it)).copied().collect();
    let if_none = || {
        let periods = rates.iter().map(|(_, it)| it.limit.period);
        match periods.min_by_key(|it| it.length().abs_diff(period.length())) {
            Some(nearest) => {
                format!("the limit counts per {nearest}, not per {period}: write {count}/{nearest}")
            }
            None => "the limit counts requests in flight: give `concurrent`, not `rate`".into(),
        }
    };
    one_of(&rates, |it| it.limit.period == period, if_none)
}
