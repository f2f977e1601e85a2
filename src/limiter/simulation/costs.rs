//! The promises about what is admitted under a rate, and what it ends up costing.

use anyhow::{Result, ensure};

use super::TROUBLED;
use super::account::{Account, cost, is_admitted, is_admitted_by_store, refund};
use super::faults::MAX_ROUND_TRIP;
use super::traffic::{Ask, Call};
use crate::algorithm::{Algorithm, MILLISECOND};
use crate::rules::OnStoreFailure::Local;

/// In no span of time does the store admit more than the limit and what refills meanwhile.
pub(crate) fn store_is_exact(account: &Account) -> Result<()> {
    let limit = account.stored.limit;
    let period = limit.period.length() / MILLISECOND;
    let admitted = || account.calls.iter().filter(|call| is_admitted_by_store(call));
    for (first, last) in admitted().flat_map(|first| admitted().map(move |last| (first, last))) {
        let (from, to) = (first.sent, last.answered);
        if from > to || from <= account.last_emptied(to) {
            continue;
        }
        let refilled = match limit.algorithm {
            // The store's clock is at a whole second when the world begins.
            Algorithm::FixedWindow => (to / period - from / period) * limit.count,
            Algorithm::SlidingWindow => (to - from) / period * limit.count,
            _ if period > TROUBLED.end => 0,
            // What is left of a cost that is given back is rounded up to whole units.
            _ => {
                (to - from) * limit.count / period
                    + account.sum(|_| 1, |call| call.sent <= to && account.is_given_back(call))
            }
        };
        let most = limit.count + account.overhang() + refilled + account.freed(to);
        let is_within = |call: &Call| from <= call.sent && call.answered <= to;
        let units = account.sum(cost, |call| is_admitted_by_store(call) && is_within(call));
        ensure!(units <= most, "the store admitted {units} from {from} to {to}, where {most} fit");
    }
    Ok(())
}

/// Under `local`, a replica admits no more than was left when it last heard from the store, and in an
/// outage only its share of that.
pub(crate) fn no_second_allowance(account: &Account) -> Result<()> {
    let is_local =
        |call: &Call| account.client.policy == Local && call.is_alone && is_admitted(call);
    for last in account.calls.iter().filter(|call| is_local(call) && cost(call) > 0) {
        let emptied = account.last_emptied(last.answered);
        let is_own = |call: &Call| call.replica == last.replica && call.answered <= last.answered;
        let room = account.stored.limit.count + account.freed(last.answered);
        let left = room.saturating_sub(account.known_before(last));

        let is_kept = |call: &Call| emptied < call.sent && !account.is_in_doubt(call);
        let units = account.sum(cost, |call| is_own(call) && is_local(call) && is_kept(call));
        let most = left + account.overhang();
        ensure!(units <= most, "{units} admitted alone, where {left} were left, by {last:?}");

        let mut outages = account.faults.iter().filter(|fault| fault.is_outage());
        let outage = outages
            .find(|it| it.replicas.contains(&last.replica) && it.during.contains(&last.answered));
        if let Some(outage) = outage {
            // Replies are on their way for a while yet.
            let is_cut_off = |call: &Call| outage.during.start + MAX_ROUND_TRIP < call.sent;
            let units =
                account.sum(cost, |call| is_own(call) && is_local(call) && is_cut_off(call));
            let refunds =
                account.sum(refund, |call| is_own(call) && outage.during.start <= call.answered);
            let share = left / account.world.replicas.len() as u64 + refunds + account.overhang();
            ensure!(units <= share, "{units} admitted on a share of {share}, by {last:?}");
        }
    }
    Ok(())
}

/// Refused calls end up costing nothing, no call is charged twice, and refunds arrive.
pub(crate) fn only_told_costs_count(account: &Account) -> Result<()> {
    let may_count = |call: &Call| {
        let is_report = call.is_alone && matches!(call.ask, Ask::Report(_));
        is_admitted(call) || is_report || account.is_in_doubt(call)
    };
    // Without the store, a refund gives back at most a share of the usage that its replica knows of.
    let replicas = account.world.replicas.len() as u64;
    let refunds = account.sum(refund, |last| {
        let weigh = |call: &Call| refund(call) * if call.is_alone { replicas } else { 1 };
        let is_known =
            account.sum(weigh, |call| call.sent <= last.answered) <= account.known_before(last);
        let arrives = account.is_counted(last) && !account.is_in_doubt(last);
        is_known && arrives && account.last_emptied(u64::MAX) == 0
    });
    let (stored, most) = (account.stored.in_use, account.sum(cost, may_count) - refunds);
    ensure!(stored <= most, "the store counts {stored}, and callers were charged at most {most}");
    Ok(())
}

/// The store learns of all that was admitted without it.
pub(crate) fn told_costs_count(account: &Account) -> Result<()> {
    let emptied = account.last_emptied(u64::MAX);
    let charged = account.sum(cost, |call| {
        let is_kept = emptied < call.sent && !account.is_in_doubt(call);
        is_admitted(call) && account.is_counted(call) && is_kept
    });
    let least = charged.min(account.stored.limit.ceiling()).saturating_sub(account.freed(u64::MAX));
    let stored = account.stored.in_use;
    ensure!(
        stored >= least,
        "the store counts {stored}, and callers were charged at least {least}"
    );
    Ok(())
}
