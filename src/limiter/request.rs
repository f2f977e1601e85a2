//! What the limiter is asked, and what it answers.

use std::sync::Arc;

use super::holds::Permit;
use crate::algorithm::{Limit, Micros, Period};
use crate::descriptor::{Entry, LeaseId};
use crate::telemetry::series::{Reason, Ruling, Series};

pub(crate) const MAX_DESCRIPTORS: usize = 1_024;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub domain: bytes::Bytes,
    pub descriptors: Vec<Descriptor>,
    /// The cost of descriptors that have none of their own. 0 means 1.
    pub cost: u32,
    /// How long the caller will wait for the answer.
    pub timeout: Option<Micros>,
    pub lease: Option<LeaseCall>,
}

/// What a call's header says about its request's places under `concurrent` limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseCall {
    Acquire(LeaseId),
    /// The request is over. This frees its places, and charges no limit.
    Release(LeaseId),
}

impl LeaseCall {
    pub(crate) const ACQUIRE_HEADER: &str = "x-tollbar-acquire";
    pub(crate) const RELEASE_HEADER: &str = "x-tollbar-release";
}

impl Request {
    #[inline]
    pub(crate) fn is_release(&self) -> bool {
        matches!(self.lease, Some(LeaseCall::Release(_)))
    }

    #[inline]
    pub(super) fn cost_of(&self, descriptor: &Descriptor) -> u64 {
        descriptor.cost.unwrap_or(self.cost.max(1).into())
    }

    #[inline]
    pub(super) fn validate(&self) -> Result<(), Error> {
        match self.descriptors.len() {
            _ if self.domain.is_empty() => Err(Error::EmptyDomain),
            0 => Err(Error::NoDescriptors),
            1..=MAX_DESCRIPTORS => Ok(()),
            _ => Err(Error::TooManyDescriptors),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Descriptor {
    pub entries: Vec<Entry>,
    pub limit: Option<Override>,
    /// 0 only looks.
    pub cost: Option<u64>,
    pub refund: bool,
}

impl From<Vec<Entry>> for Descriptor {
    fn from(entries: Vec<Entry>) -> Self {
        Self { entries, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Override {
    pub count: u32,
    pub period: Period,
}

impl Override {
    /// Whether it changes this limit's count. If it changes none of a rule's, it is added to them.
    #[inline]
    pub(crate) fn applies_to(&self, limit: &Limit) -> bool {
        limit.rate_period() == Some(self.period)
    }
}

/// Nothing that an end client controls leads here, because Envoy lets a failed call through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the domain is empty")]
    EmptyDomain,
    #[error("the request has no descriptors")]
    NoDescriptors,
    #[error("the request has more than {MAX_DESCRIPTORS} descriptors")]
    TooManyDescriptors,
    #[error("no rules have arrived yet")]
    NoRules,
    #[error("the store is unavailable")]
    Store,
}

#[derive(Debug)]
pub struct Decision {
    /// `Shadow` is a refusal that `--shadow` lets through.
    pub verdict: Ruling,
    /// Whether the call reports the cost of a request that is over. Its verdict then refuses nothing.
    pub is_report: bool,
    /// One for each descriptor.
    pub statuses: Vec<Status>,
    /// Shadow limits without room, where the status shows an enforced limit of the same list.
    pub(super) unshown_refusals: Vec<Applied>,
    /// For a refusal, the time until the same request would pass, unless no wait could help.
    pub retry_after: Option<Micros>,
    /// How long leaky buckets delay the request.
    pub delay: Micros,
    /// The part of `delay` to spend before answering. The proxy spends the rest.
    pub hold: Micros,
    /// Counts the call as held until it is dropped.
    pub permit: Option<Permit>,
    /// The `metadata` of the rules that passed, merged.
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

impl Decision {
    pub fn is_refused(&self) -> bool {
        self.verdict == Ruling::OverLimit
    }

    /// The body for a refusal, if the limit to blame has one. It is not for a refusal that only the
    /// store's absence or the cost of matching caused, of which it would say something untrue.
    pub fn message(&self) -> Option<&str> {
        let culprit = self.is_refused().then(|| self.culprit()).flatten()?;
        let is_own = !matches!(culprit.reason, Some(Reason::Store | Reason::TooCostly));
        culprit.message.as_deref().filter(|_| is_own)
    }

    /// What the call counts as.
    pub fn result(&self) -> Ruling {
        if self.is_report { Ruling::Report } else { self.verdict }
    }

    /// The limit to blame for a refusal or a shadow refusal: the one with the longest wait.
    pub fn culprit(&self) -> Option<&Applied> {
        let shown = self.statuses.iter().filter_map(Status::applied);
        let candidates =
            shown.chain(&self.unshown_refusals).filter(|applied| match applied.ruling {
                _ if applied.reason.is_none() => false,
                Ruling::OverLimit => self.verdict != Ruling::Ok,
                ruling => ruling == Ruling::Shadow,
            });
        candidates
            .rev()
            .max_by_key(|applied| (applied.is_over, applied.own_wait.unwrap_or(Micros::MAX)))
    }
}

#[derive(Clone, Debug)]
pub enum Status {
    /// No limit applies.
    Unmatched,
    Unlimited,
    Limited(Applied),
}

impl Status {
    pub(crate) fn applied(&self) -> Option<&Applied> {
        match self {
            Self::Limited(applied) => Some(applied),
            _ => None,
        }
    }
}

/// The limit that speaks for a descriptor: the one that refused longest, else the one with least room.
#[derive(Clone, Debug)]
pub struct Applied {
    pub series: Arc<Series>,
    /// Whether `series.name.rule` is a name that the rule's author gave.
    pub is_named: bool,
    /// Whether clients must not see this limit, because it is only being tried out.
    pub is_hidden: bool,
    pub limit: Limit,
    pub ruling: Ruling,
    /// Whether the status reads OVER_LIMIT. As in envoyproxy/ratelimit, it does under `--shadow`, and not under `shadow_mode`.
    pub is_over: bool,
    pub is_report: bool,
    /// The limit's own words for a client that it refuses.
    pub message: Option<Arc<str>>,
    pub reason: Option<Reason>,
    pub remaining: u64,
    /// Without room, the wait until the request would pass; otherwise until the bucket is fresh.
    pub reset: Micros,
    /// The wait for this limit alone; `None` if no wait could help.
    pub own_wait: Option<Micros>,
}
