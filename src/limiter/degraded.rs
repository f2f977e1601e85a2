//! Decides without the store, by each limit's `on_store_failure`.

use std::time::Duration;

use super::plan::Plan;
use super::{Error, Limiter, SharedStore};
use crate::algorithm::{Action, Limit, MAX_COUNT, Role, SECOND, Settlement};
use crate::rules::OnStoreFailure;
use crate::runtime::clock::micros;
use crate::store::redis::Unavailable;

impl Limiter {
    pub(super) fn settle_degraded(
        &self,
        plan: &mut Plan,
        shared: &SharedStore,
        failure: Unavailable,
        waited: Duration,
    ) -> Result<Settlement, Error> {
        let mut fails = false;
        for (charge, line) in plan.order.charges.iter_mut().zip(&mut plan.lines) {
            shared.metrics.degraded[line.on_store_failure as usize].increment(1);
            let can_refuse = charge.role != Role::Optional
                && charge.action != Action::Refund
                && !self.options.shadow;
            match line.on_store_failure {
                OnStoreFailure::Local => {
                    charge.limit.replicas = self.options.replicas;
                    charge.max_delay = charge.max_delay.saturating_sub(micros(waited));
                    line.limit = charge.limit;
                }
                OnStoreFailure::Error if can_refuse => fails = true,
                OnStoreFailure::Allow | OnStoreFailure::Error => {
                    charge.limit =
                        Limit::new(charge.limit.algorithm, MAX_COUNT, charge.limit.period);
                    (charge.cost, charge.need) = (0, 0);
                }
                OnStoreFailure::Deny => {
                    (charge.limit.count, charge.cost) = (0, 0);
                    line.denied_by_store = true;
                }
            }
        }
        if fails {
            return Err(Error::Store);
        }
        let mut settlement = shared.store.settle_locally(&plan.order, failure);
        for (outcome, _) in
            settlement.outcomes.iter_mut().zip(&plan.lines).filter(|(_, line)| line.denied_by_store)
        {
            // Nobody knows when the store will be back, but waiting can help.
            outcome.wait = Some(SECOND);
        }
        Ok(settlement)
    }
}
