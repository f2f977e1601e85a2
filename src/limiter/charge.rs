//! What one descriptor asks of one limit: its cost, and its part in reports, leases and blocks.

use super::clients::ClientTerms;
use super::request::{Descriptor, LeaseCall, Request};
use crate::algorithm::{Action, Algorithm, Charge, Extra, Leasing, Limit, Reporting};
use crate::rules::{RuleLimit, Spelling};

/// A release concerns only limits on requests in flight, and a refund only the others.
#[inline]
pub(crate) fn concerns(request: &Request, descriptor: &Descriptor, configured: &RuleLimit) -> bool {
    match configured.limit.algorithm {
        Algorithm::Concurrent => request.is_release() || !descriptor.refund,
        _ => !request.is_release(),
    }
}

/// A required charge, which starts no block.
#[inline(always)]
pub(super) fn charge(
    request: &Request,
    descriptor: &Descriptor,
    configured: &RuleLimit,
    terms: Option<&ClientTerms>,
) -> Charge {
    let mut limit = configured.limit;
    if let Some(changed) = descriptor.limit.filter(|changed| changed.applies_to(&limit)) {
        limit.count = changed.count.into();
    }
    terms.inspect(|terms| terms.adjust(configured, &mut limit));
    if limit.algorithm == Algorithm::Concurrent {
        return for_a_place(limit, request.lease, descriptor.cost);
    }
    let overdraws = configured.overdraft.unwrap_or(configured.spelling == Spelling::Upstream);
    let (action, reporting) = match descriptor.cost {
        _ if descriptor.refund => (Action::Refund, Reporting::None),
        None => (Action::Take, Reporting::None),
        Some(_) if configured.overdraft == Some(false) => (Action::Take, Reporting::None),
        Some(0) => (Action::Take, Reporting::Opens),
        Some(_) if overdraws => (Action::Overdraw, Reporting::Closes),
        Some(_) => (Action::Take, Reporting::Closes),
    };
    let cost = request.cost_of(descriptor);
    let mut charge = Charge { reporting, ..Charge::new(limit, action, cost) };
    if cost == 0 && configured.spelling == Spelling::Rate {
        charge.need = 1;
    }
    if let Some(escalation) = configured.escalation {
        charge.extra = Extra::Blocks { escalation, may_start: false };
    }
    charge
}

/// A request takes one place, whatever it costs.
fn for_a_place(limit: Limit, call: Option<LeaseCall>, own_cost: Option<u64>) -> Charge {
    let (action, leasing) = match (call, own_cost) {
        (Some(LeaseCall::Release(_)), _) => (Action::Refund, Leasing::Releases),
        (None, Some(0)) => return Charge { need: 1, ..Charge::new(limit, Action::Take, 0) },
        // A filter sends the same header with a report, which may come after the release.
        (_, Some(_)) => (Action::Take, Leasing::AcquiresUnlessReleased),
        (_, None) => (Action::Take, Leasing::Acquires),
    };
    Charge { extra: Extra::Lease(leasing), ..Charge::new(limit, action, 1) }
}
