//! A request whose buckets lie in several Cluster slots, which no one script call can cover.
//!
//! Each slot checks and charges its part, and if one part is refused, the others are given back.
//! Where a refusal is likely it reads first, so that such a request takes nothing even for a moment.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::wire::Mode;
use super::{Found, PATIENCE, Redis, Unavailable};
use crate::algorithm::{Action, Charge, Micros, Now, Role, State, settle};
use crate::store::Order;

/// One slot's charges.
#[derive(Default)]
pub struct Part {
    order: Order,
    /// Where each charge stands in the whole order.
    positions: Vec<usize>,
}

impl Redis {
    pub(super) fn parts(&self, whole: &Order) -> Vec<Part> {
        let mut parts = BTreeMap::<u16, Part>::new();
        for (position, (bucket, charge)) in whole.iter().enumerate() {
            let part = parts.entry(self.slot(bucket)).or_default();
            part.positions.push(position);
            part.order.buckets.push(bucket);
            part.order.charges.push(Charge {
                first: part.positions.partition_point(|&earlier| earlier < charge.first),
                // Whether all quotas are spent is a question for the whole order.
                role: if charge.role == Role::Required { Role::Required } else { Role::Optional },
                ..*charge
            });
        }
        parts.into_values().collect()
    }

    pub(super) async fn peek_parts(
        &self,
        parts: &[Part],
        deadline: Instant,
    ) -> Result<Found, Unavailable> {
        let results = self.run_parts(parts.iter(), Mode::Peek, deadline).await;
        join(parts, &results).ok_or(Unavailable { maybe_done: false })
    }

    pub(super) async fn charge_across_slots(
        self,
        whole: Order,
        reads_first: bool,
        deadline: Instant,
    ) -> Result<Found, Unavailable> {
        let parts = self.parts(&whole);
        let mut leaves_in = 0;
        if reads_first {
            let seen = self.peek_parts(&parts, deadline).await?;
            let expected = settle(&whole.charges, &mut seen.states.clone(), seen.now);
            if !expected.admitted {
                let applies_anyway = |part: &&Part| {
                    part.order.charges.iter().any(|charge| charge.action != Action::Take)
                };
                self.run_parts(parts.iter().filter(applies_anyway), Mode::Refused, deadline).await;
                return Ok(seen);
            }
            leaves_in = expected.leaves_in;
        }

        let results = self.run_parts(parts.iter(), Mode::Settle { leaves_in }, deadline).await;
        let found = join(&parts, &results);
        let is_admitted =
            |found: &Found| settle(&whole.charges, &mut found.states.clone(), found.now).admitted;
        if !found.as_ref().is_some_and(is_admitted) {
            let answered = parts
                .iter()
                .zip(&results)
                .filter_map(|(part, result)| Some((part, result.as_ref().ok()?)));
            let taken: Vec<_> = answered.flat_map(|(part, found)| refunds(part, found)).collect();
            // The refunds go on past the caller's deadline, if they must.
            let _ = tokio::time::timeout_at(deadline, tokio::spawn(self.give_back(taken))).await;
        }
        found.ok_or(Unavailable { maybe_done: true })
    }

    async fn run_parts(
        &self,
        parts: impl Iterator<Item = &Part>,
        mode: Mode,
        deadline: Instant,
    ) -> Vec<Result<Found, Unavailable>> {
        let mut runs = Vec::new();
        for part in parts {
            runs.push(self.run(&part.order, mode, deadline));
        }
        join_all(runs).await
    }

    async fn give_back(self, refunds: Vec<(Order, Micros)>) {
        let deadline = Instant::now() + PATIENCE;
        let mut runs = Vec::new();
        for (order, lapses) in &refunds {
            runs.push(self.run(order, Mode::GiveBack { lapses: *lapses }, deadline));
        }
        join_all(runs).await;
    }
}

/// The refunds for what a part took, each with the time after which it would free a later window.
fn refunds(part: &Part, found: &Found) -> Vec<(Order, Micros)> {
    let mut states = found.states.clone();
    let settlement = settle(&part.order.charges, &mut states, found.now);
    (part.order.iter().zip(&settlement.outcomes))
        .filter(|((_, charge), outcome)| outcome.applied && charge.action == Action::Take)
        .map(|((bucket, charge), outcome)| {
            let lapses = match states[charge.first] {
                Some(State::Slices(slices)) => slices.end,
                _ => found.now.steady + outcome.fresh_in,
            };
            (Order::of(bucket, Charge::new(charge.limit, Action::Refund, charge.cost)), lapses)
        })
        .collect()
}

/// Puts the parts' states back in the whole order's sequence, on the first node's clock.
fn join(parts: &[Part], results: &[Result<Found, Unavailable>]) -> Option<Found> {
    let now: Now = results.first()?.as_ref().ok()?.now;
    let charges = parts.iter().map(|part| part.positions.len()).sum();
    let mut states = smallvec::smallvec![None; charges];
    for (part, result) in parts.iter().zip(results) {
        let found = result.as_ref().ok()?;
        for (&position, state) in part.positions.iter().zip(&found.states) {
            states[position] = state.map(|state| state.moved(found.now.steady, now.steady));
        }
    }
    Some(Found { now, states })
}
