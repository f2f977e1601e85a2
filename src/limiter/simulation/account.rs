//! One client's calls and bucket, with what the faults excuse.

use super::faults::{Fault, Trouble};
use super::traffic::{Ask, Call, MAX_COST, Told};
use super::world::{Client, World};
use crate::algorithm::Algorithm;
use crate::limiter::BucketUsage;
use crate::rules::OnStoreFailure::Local;

pub(crate) struct Account<'a> {
    pub world: &'a World,
    pub client: &'a Client,
    pub faults: &'a [Fault],
    pub calls: Vec<&'a Call>,
    /// At the end.
    pub stored: BucketUsage,
    pub last_losses: Vec<Option<u64>>,
}

impl Account<'_> {
    pub(crate) fn sum(&self, units: impl Fn(&Call) -> u64, test: impl Fn(&Call) -> bool) -> u64 {
        self.calls.iter().filter(|call| test(call)).map(|call| units(call)).sum()
    }

    /// The store has lost all that it had at this time.
    pub(crate) fn last_emptied(&self, by: u64) -> u64 {
        let restarts = self.faults.iter().filter(|fault| fault.trouble == Trouble::RestartsEmpty);
        restarts.map(|fault| fault.during.start).rfind(|&time| time <= by).unwrap_or(0)
    }

    /// Whether the store may have done something else than the caller was told. Behind a proxy, it
    /// may have charged one part of a refused request.
    fn may_need_correction(&self, call: &Call) -> bool {
        call.is_alone || self.world.shards > 1 && call.clients.len() > 1 && !is_admitted(call)
    }

    pub(crate) fn is_given_back(&self, call: &Call) -> bool {
        self.may_need_correction(call) && !is_admitted(call)
    }

    /// Whether a connection broke before the reply to the call, or to its correction.
    pub(crate) fn is_in_doubt(&self, call: &Call) -> bool {
        self.may_need_correction(call) && self.last_losses[call.replica] >= Some(call.sent)
    }

    /// Only `local` keeps count without the store.
    pub(crate) fn is_counted(&self, call: &Call) -> bool {
        !call.is_alone || self.client.policy == Local
    }

    /// The least that the store had admitted when it last answered this call's replica.
    pub(crate) fn known_before(&self, last: &Call) -> u64 {
        let heard = self.calls.iter().rfind(|call| {
            call.replica == last.replica
                && is_admitted_by_store(call)
                && call.answered < last.answered
        });
        self.sum(cost, |call| {
            let is_known = heard.is_some_and(|heard| call.answered < heard.sent);
            is_admitted_by_store(call) && self.last_emptied(last.answered) < call.sent && is_known
        })
    }

    /// The most room that calls sent by `time` can have freed. Once the store has lost a cost, giving
    /// that back frees another's room.
    pub(crate) fn freed(&self, time: u64) -> u64 {
        let emptied = self.last_emptied(time);
        self.sum(refund, |call| call.sent <= time)
            + self.sum(cost, |call| call.sent <= emptied && self.is_given_back(call))
    }

    /// A leaky bucket's queue counts the slots ahead of a call, and not the call's own.
    pub(crate) fn overhang(&self) -> u64 {
        if self.client.algorithm == Algorithm::LeakyBucket { MAX_COST } else { 0 }
    }
}

pub(crate) fn cost(call: &Call) -> u64 {
    match call.ask {
        Ask::Take(cost) | Ask::Report(cost) => cost,
        Ask::Acquire(_) => 1,
        Ask::Refund(_) | Ask::Look | Ask::Release(_) => 0,
    }
}

pub(crate) fn refund(call: &Call) -> u64 {
    if let Ask::Refund(cost) = call.ask { cost } else { 0 }
}

pub(crate) fn is_admitted(call: &Call) -> bool {
    matches!(call.told, Told::Admitted | Told::Overdrawn)
}

pub(crate) fn is_admitted_by_store(call: &Call) -> bool {
    is_admitted(call) && !call.is_alone && cost(call) > 0
}
