//! Decides without the store, by each limit's `on_store_failure`.

use crate::algorithm::{
    ASK_AGAIN_IN, Action, Assumed, Limit, Micros, Now, Role, Settlement, Shortfall,
};
use crate::rules::OnStoreFailure;
use crate::store::charges::{Charges, States};
use crate::store::memory::Table;

/// What a caller was told, which the store must come to agree with.
pub(super) struct Told {
    pub admitted: bool,
    /// For each charge, whether its cost was applied. `None` leaves it as the store has it.
    pub applied: Vec<Option<bool>>,
    /// This replica's view of the buckets before the call.
    pub before: States,
    pub at: Now,
    pub replicas: u32,
}

/// Settles on `view`, this replica's last view of the buckets, with one in `replicas` parts of each
/// limit. There is no settlement if a limit's policy is to fail the call.
pub(crate) fn settle(
    view: &Table,
    charges: &mut Charges,
    replicas: u32,
    waited: Micros,
    now: Now,
) -> (Option<Settlement>, Told) {
    // One replica's share says too little about a client to block it.
    charges.start_no_blocks();
    let mut fails = false;
    for (charge, terms) in charges.list.iter_mut().zip(&charges.terms) {
        let can_refuse = charge.role != Role::Optional && charge.action != Action::Refund;
        match terms.on_store_failure {
            OnStoreFailure::Local => {
                charge.limit.replicas = replicas;
                charge.max_delay = charge.max_delay.saturating_sub(waited);
            }
            OnStoreFailure::Error if can_refuse => fails = true,
            OnStoreFailure::Allow | OnStoreFailure::Error => charge.assumed = Some(Assumed::Room),
            OnStoreFailure::Deny => charge.assumed = Some(Assumed::NoRoom),
        }
    }
    let applied = vec![Some(false); charges.list.len()];
    let mut told =
        Told { admitted: false, applied, before: view.read(&charges.keys), at: now, replicas };
    if fails {
        return (None, told);
    }

    let mut settlement = view.settle(charges, now);
    settlement.forget_events();
    told.admitted = settlement.admitted;
    for (at, (charge, outcome)) in charges.list.iter().zip(&mut settlement.outcomes).enumerate() {
        let is_unchecked = settlement.admitted && charge.assumed == Some(Assumed::Room);
        told.applied[at] = (!is_unchecked).then_some(outcome.applied);
        // A cost that is too large only for this replica's share will fit once the store is back.
        let whole = Limit { replicas: 1, ..charge.limit };
        if outcome.wait.is_none() && whole.most_in_use(charge.need).is_some() {
            (outcome.shortfall, outcome.wait) = (Some(Shortfall::Store), Some(ASK_AGAIN_IN));
        }
    }
    (Some(settlement), told)
}
