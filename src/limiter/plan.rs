//! A request as charges, with what its answer needs beyond them.
//!
//! It names rules by index and borrows nothing, so it can wait for a shared store.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::active::SeriesId;
use super::holds::Permit;
use crate::algorithm::{Outcome, Shortfall, USUAL_CHARGES};
use crate::descriptor::DescriptorId;
use crate::rules::Pacing;
use crate::store::Charges;
use crate::telemetry::series::{Reason, Ruling};

#[derive(Default)]
pub struct Plan {
    /// `None` if the domain has no rules.
    pub domain: Option<usize>,
    pub charges: Charges,
    /// One for each charge.
    pub infos: SmallVec<[ChargeInfo; USUAL_CHARGES]>,
    /// One for each descriptor.
    pub matches: SmallVec<[Match; USUAL_CHARGES]>,
    pub permit: Option<Permit>,
}

/// What applies to one descriptor.
pub struct Match {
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
    pub fn unmatched() -> Self {
        Self { rule: None, id: DescriptorId([0; 16]), charges: 0..0, hits: 0 }
    }
}

pub struct ChargeInfo {
    pub series: SeriesId,
    pub is_named: bool,
    /// Whether clients must not see this limit, because it is only being tried out.
    pub is_hidden: bool,
    pub pacing: Pacing,
    /// What it means when this limit has no room.
    pub if_over: Ruling,
    /// Why a leaky bucket's slot may be too far off.
    pub if_too_late: Reason,
    /// Whether this charge stands for a descriptor that took too long to match.
    pub is_too_costly: bool,
}

impl ChargeInfo {
    /// `all_shadow` is `--shadow`.
    #[inline]
    pub fn ruling(&self, outcome: &Outcome, all_shadow: bool) -> Ruling {
        match (outcome.shortfall, self.if_over) {
            (None, _) => Ruling::Ok,
            (_, Ruling::OverLimit) if all_shadow => Ruling::Shadow,
            (_, ruling) => ruling,
        }
    }

    #[inline]
    pub fn reason(&self, outcome: &Outcome) -> Option<Reason> {
        Some(match outcome.shortfall? {
            _ if self.is_too_costly => Reason::TooCostly,
            Shortfall::Limit => Reason::Limit,
            Shortfall::QueueFull => Reason::QueueFull,
            Shortfall::TooLate => self.if_too_late,
            Shortfall::Store => Reason::Store,
        })
    }
}

/// Orders one descriptor's limits: the longest refusal is the greatest, and then the least room.
#[inline]
pub fn severity(outcomes: &[Outcome], at: usize) -> impl Ord + use<> {
    let outcome = &outcomes[at];
    (
        outcome.shortfall.map(|_| outcome.wait.unwrap_or(u64::MAX)),
        Reverse(outcome.remaining),
        Reverse(at),
    )
}
