//! Which client a change is for, and which of that client's limits.

use super::change::Change;
use super::setting::LimitKey;
use super::{ClientError, invalid};
use crate::algorithm::{Algorithm, Period};
use crate::descriptor::text::escaped;
use crate::descriptor::{DescriptorId, Entry};
use crate::rules::{RuleLimit, RuleSet, suggestion};

/// A limit, with the identity under which it counts the client.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub client: DescriptorId,
    pub limit: &'a RuleLimit,
}

/// The limits that a change could be for.
pub(super) struct Candidates<'a> {
    rules: &'a RuleSet,
    change: &'a Change,
    /// The identity of the change's entries, if they are a whole descriptor that has limits.
    whole: Option<DescriptorId>,
    limits: Vec<Candidate<'a>>,
}

impl<'a> Candidates<'a> {
    /// The limits of the rule that the entries match, and those that are counted `per` the entries.
    pub(super) fn of(rules: &'a RuleSet, change: &'a Change) -> Self {
        let (domain, entries) = (change.domain.as_bytes(), &change.entries);
        let candidate =
            |client, limit| Candidate { client: change.client.unwrap_or(client), limit };
        let (mut whole, mut limits) = (None, Vec::new());
        if let Some(rule) = rules.rule_for(domain, entries).filter(|it| !it.limits().is_empty()) {
            let whole = *whole.insert(rules.identity(rule, entries));
            let client = |limit| rules.client_of(rule, limit, entries).unwrap_or(whole);
            limits.extend(rule.limits().iter().map(|limit| candidate(client(limit), limit)));
        }
        let per = rules.limits_per(domain, entries).into_iter();
        limits.extend(per.map(|(client, _, limit)| candidate(client, limit)));
        Self { rules, change, whole, limits }
    }

    /// Whom a lift or a block is for. It fails if no limit applies.
    pub(super) fn client(&self) -> Result<DescriptorId, ClientError> {
        self.limited_client().ok_or_else(|| self.no_limit())
    }

    /// The same, for a client that no limit need apply to.
    pub(crate) fn any_client(&self) -> DescriptorId {
        let (domain, entries) = (self.change.domain.as_bytes(), &self.change.entries);
        self.limited_client().unwrap_or_else(|| match self.rules.rule_for(domain, entries) {
            Some(rule) => self.rules.identity(rule, entries),
            None => DescriptorId::of(domain, entries),
        })
    }

    fn limited_client(&self) -> Option<DescriptorId> {
        self.change.client.or(self.whole).or(self.limits.first().map(|it| it.client))
    }

    fn no_limit(&self) -> ClientError {
        let hint =
            self.rules.trace(self.change.domain.as_bytes(), &self.change.entries).ending.hint();
        ClientError::NotFound(format!("no limit applies to this descriptor{hint}"))
    }

    /// Keeps the limits with this name, or all if none is given. It fails if that leaves none.
    pub(super) fn named(mut self, name: Option<&str>) -> Result<Self, ClientError> {
        if self.limits.is_empty() {
            return Err(self.no_limit());
        }
        let Some(name) = name else { return Ok(self) };
        let mut names: Vec<_> =
            self.limits.iter().filter_map(|it| it.limit.name.as_deref()).collect();
        if names.contains(&name) {
            self.limits.retain(|it| it.limit.name.as_deref() == Some(name));
            return Ok(self);
        }
        names.sort_unstable();
        names.dedup();
        let name = escaped(name.as_bytes());
        Err(ClientError::NotFound(match names[..] {
            [] => format!("no limit is named {name}; these limits have no names, so leave it out"),
            _ => format!("no limit is named {name}: {}", suggestion(&name, &names)),
        }))
    }

    /// The one limit that has this algorithm.
    pub(crate) fn with_algorithm(
        &self,
        algorithm: Algorithm,
        if_none: &str,
    ) -> Result<Candidate<'a>, ClientError> {
        self.only(|it| it.limit.algorithm == algorithm)?.ok_or_else(|| invalid(if_none))
    }

    /// The one limit whose place a rate of `count` for each `period` can take.
    pub(crate) fn with_period(
        &self,
        count: u64,
        period: Period,
    ) -> Result<Candidate<'a>, ClientError> {
        let period_of = |it: &RuleLimit| it.limit.rate_period();
        self.only(|it| period_of(it) == Some(period))?.ok_or_else(|| {
            let periods = self.limits.iter().filter_map(|it| period_of(it.limit));
            match periods.min_by_key(|it| it.length().abs_diff(period.length())) {
                Some(nearest) => invalid(format!(
                    "the limit counts per {nearest}, not per {period}: write {count}/{nearest}"
                )),
                None => {
                    invalid("the limit counts requests in flight: give `concurrent`, not `rate`")
                }
            }
        })
    }

    /// It fails if two limits pass `test`, unless they are copies of one limit in several rules.
    fn only(
        &self,
        test: impl Fn(&RuleLimit) -> bool,
    ) -> Result<Option<Candidate<'a>>, ClientError> {
        let mut passing = self.limits.iter().filter(|it| test(it.limit));
        let Some(&first) = passing.next() else { return Ok(None) };
        let Some(other) = passing.find(|it| LimitKey::of(it.limit) != LimitKey::of(first.limit))
        else {
            return Ok(Some(first));
        };
        let [first, other] = [first.limit, other.limit]
            .map(|it| it.name.as_deref().map_or_else(|| it.description(), Into::into));
        Err(invalid(format!("name the limit, as it could be {first} or {other}")))
    }
}

pub(crate) fn require_domain(rules: &RuleSet, domain: &str) -> Result<(), ClientError> {
    let domain = domain.as_bytes();
    rules.domain(domain).map(drop).ok_or_else(|| {
        let hint = rules.trace(domain, &[]).ending.hint();
        ClientError::NotFound(format!("there is no domain {}{hint}", escaped(domain)))
    })
}

/// A mask would name some other client, and the call would seem to work.
pub(crate) fn refuse_a_mask(
    rules: &RuleSet,
    domain: &str,
    entries: &[Entry],
) -> Result<(), ClientError> {
    match rules.holds_a_mask(domain.as_bytes(), entries) {
        true => Err(invalid("this is the mask of a secret; give the value itself")),
        false => Ok(()),
    }
}
