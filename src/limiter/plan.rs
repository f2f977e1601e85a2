//! A request as charges, with what its answer needs beyond them.
//!
//! It names rules by index and borrows nothing, so it can wait for a shared store.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::active::SeriesId;
use super::holds::Permit;
use crate::algorithm::{Micros, Outcome, Shortfall, USUAL_CHARGES};
use crate::descriptor::DescriptorId;
use crate::rules::{Pacing, RuleLimit};
use crate::store::Charges;
use crate::telemetry::series::{Reason, Ruling};

#[derive(Default)]
pub(super) struct Plan {
    /// `None` if the domain has no rules.
    pub domain: Option<usize>,
    pub charges: Charges,
    /// One for each charge.
    pub infos: SmallVec<[ChargeInfo; USUAL_CHARGES]>,
    /// One for each descriptor.
    pub matches: SmallVec<[Match; USUAL_CHARGES]>,
    pub permit: Option<Permit>,
    // These spare most requests a pass over their charges.
    pub has_denials: bool,
    pub has_leaky_buckets: bool,
    pub has_quotas: bool,
    pub is_release: bool,
}

impl Plan {
    /// For this many descriptors with one limit each.
    pub(crate) fn reserve(&mut self, descriptors: usize) {
        self.charges.reserve(descriptors);
        self.infos.reserve_exact(descriptors);
        self.matches.reserve_exact(descriptors);
    }
}

/// What applies to one descriptor.
pub(super) struct Match {
    /// `None` also where an override stands in for the whole rule.
    pub rule: Option<usize>,
    /// For a descriptor with limits.
    pub id: DescriptorId,
    /// Its part of the plan's charges.
    pub charges: Range<usize>,
    /// What it adds to the count of hits.
    pub hits: u64,
}

impl Match {
    pub(super) fn unmatched() -> Self {
        Self { rule: None, id: DescriptorId([0; 16]), charges: 0..0, hits: 0 }
    }
}

pub(super) struct ChargeInfo {
    pub series: SeriesId,
    /// Whom this limit counts: the descriptor, or just its entries that the limit is `per`.
    pub client: DescriptorId,
    pub is_named: bool,
    /// Whether clients must not see this limit, because it is only being tried out.
    pub is_hidden: bool,
    pub pacing: Pacing,
    /// What it means when this limit has no room.
    pub if_over: Ruling,
    /// Why a leaky bucket's slot may be too far off.
    pub if_too_late: Reason,
    pub denial: Option<Denial>,
}

/// Why a descriptor is refused whatever its buckets hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denial {
    TooCostly,
    /// For this much longer, or with no end.
    Blocked(Option<Micros>),
}

impl ChargeInfo {
    #[inline]
    pub(super) fn new(
        series: SeriesId,
        configured: &RuleLimit,
        client: DescriptorId,
        if_over: Ruling,
    ) -> Self {
        Self {
            series,
            client,
            is_named: configured.name.is_some(),
            is_hidden: false,
            pacing: configured.pacing,
            if_over,
            if_too_late: Reason::Deadline,
            denial: None,
        }
    }

    /// `all_shadow` is `--shadow`.
    #[inline]
    pub(crate) fn ruling(&self, outcome: &Outcome, all_shadow: bool) -> Ruling {
        match (outcome.shortfall, self.if_over) {
            (None, _) => Ruling::Ok,
            (_, Ruling::OverLimit) if all_shadow => Ruling::Shadow,
            (_, ruling) => ruling,
        }
    }

    #[inline]
    pub(super) fn reason(&self, outcome: &Outcome) -> Option<Reason> {
        Some(match outcome.shortfall? {
            _ if self.denial == Some(Denial::TooCostly) => Reason::TooCostly,
            _ if self.denial.is_some() => Reason::Blocked,
            Shortfall::Limit => Reason::Limit,
            Shortfall::QueueFull => Reason::QueueFull,
            Shortfall::TooLate => self.if_too_late,
            Shortfall::Concurrent => Reason::Concurrent,
            Shortfall::Blocked => Reason::Blocked,
            Shortfall::Store => Reason::Store,
        })
    }
}

/// Orders one descriptor's limits: the longest refusal is the greatest, and then the least room.
#[inline]
pub(crate) fn severity(outcomes: &[Outcome], at: usize) -> impl Ord + use<> {
    let outcome = &outcomes[at];
    (
        outcome.shortfall.map(|_| outcome.wait.unwrap_or(u64::MAX)),
        Reverse(outcome.remaining),
        Reverse(at),
    )
}

/// Clients and dashboards read a descriptor's limit as a rate, so places in flight speak for it only
/// when they run out.
#[inline]
pub(super) fn speaks(plan: &Plan, outcomes: &[Outcome], at: usize) -> bool {
    outcomes[at].shortfall.is_some() || plan.charges.list[at].limit.rate_period().is_some()
}
