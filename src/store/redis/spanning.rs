//! A request whose buckets lie in several Cluster slots, which no one script call can cover.
//!
//! Each slot checks and charges its part, and if one part is refused, the others are given back.
//! A leaky bucket cannot give a slot back, so those parts go last.
//! Where a refusal is likely it reads first, so that such a request takes nothing even for a moment.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::wire::Mode;
use super::{Found, Redis, STORE_TIMEOUT, Unavailable};
use crate::algorithm::{Action, Algorithm, Charge, Micros, Now, Role, State, settle};
use crate::descriptor::BucketId;
use crate::store::Order;

const NOT_DONE: Unavailable = Unavailable { maybe_done: false };

/// One slot's charges.
#[derive(Default)]
pub struct Part {
    order: Order,
    /// Where each charge stands in the whole order.
    positions: Vec<usize>,
}

impl Part {
    fn leaky_buckets(&self) -> impl Iterator<Item = BucketId> {
        let books =
            |charge: &Charge| charge.limit.algorithm == Algorithm::LeakyBucket && charge.cost > 0;
        self.order.iter().filter(move |(_, charge)| books(charge)).map(|(bucket, _)| bucket)
    }

    fn is_leaky(&self) -> bool {
        self.leaky_buckets().next().is_some()
    }

    /// Overdrafts and refunds apply to a refused request too.
    fn if_refused(&self) -> Option<Mode> {
        self.order
            .charges
            .iter()
            .any(|charge| charge.action != Action::Take)
            .then_some(Mode::Refused)
    }
}

/// Requests with leaky buckets in several slots take turns for those buckets. Each books from the
/// latest slot that it read, so another in between would make them leave together.
pub struct Turns([Mutex<()>; 256]);

impl Default for Turns {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::new(())))
    }
}

impl Turns {
    async fn take(&self, parts: &[Part]) -> Vec<MutexGuard<'_, ()>> {
        let mut guards = Vec::new();
        if parts.iter().filter(|part| part.is_leaky()).count() > 1 {
            // Ascending order rules out deadlock.
            let locks: BTreeSet<_> = parts
                .iter()
                .flat_map(Part::leaky_buckets)
                .map(|bucket| bucket.0[0] as usize % self.0.len())
                .collect();
            for lock in locks {
                guards.push(self.0[lock].lock().await);
            }
        }
        guards
    }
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
        let mut results = vec![Err(NOT_DONE); parts.len()];
        self.run_parts(parts, &mut results, |_| Some(Mode::Peek), deadline).await;
        join(parts, &results).ok_or(NOT_DONE)
    }

    pub(super) async fn charge_across_slots(
        self,
        whole: Order,
        reads_first: bool,
        deadline: Instant,
    ) -> Result<Found, Unavailable> {
        let parts = self.parts(&whole);
        let is_admitted =
            |found: &Found| settle(&whole.charges, &mut found.states.clone(), found.now).admitted;
        let _turns = tokio::time::timeout_at(deadline, self.context.turns.take(&parts))
            .await
            .map_err(|_| NOT_DONE)?;

        let (mut results, mut leaves_in) = (vec![Err(NOT_DONE); parts.len()], 0);
        if reads_first || parts.iter().any(Part::is_leaky) {
            self.run_parts(&parts, &mut results, |_| Some(Mode::Peek), deadline).await;
            let seen = join(&parts, &results).ok_or(NOT_DONE)?;
            let expected = settle(&whole.charges, &mut seen.states.clone(), seen.now);
            if !expected.admitted {
                self.run_parts(&parts, &mut results, Part::if_refused, deadline).await;
                return Ok(seen);
            }
            leaves_in = expected.leaves_in;
        }

        let charge = Mode::Settle { leaves_in };
        self.run_parts(&parts, &mut results, |part| (!part.is_leaky()).then_some(charge), deadline)
            .await;
        let expected = join(&parts, &results);
        let may_book = expected.as_ref().is_some_and(is_admitted);
        let last = |part: &Part| if may_book { Some(charge) } else { part.if_refused() };
        self.run_parts(
            &parts,
            &mut results,
            |part| last(part).filter(|_| part.is_leaky()),
            deadline,
        )
        .await;

        let found = if may_book { join(&parts, &results) } else { expected };
        if !found.as_ref().is_some_and(is_admitted) {
            let charged =
                parts.iter().zip(&results).filter(|(part, _)| !part.is_leaky() || may_book);
            let taken = charged
                .flat_map(|(part, result)| result.iter().flat_map(|found| refunds(part, found)))
                .collect();
            // The refunds go on past the caller's deadline, if they must.
            let _ = tokio::time::timeout_at(deadline, tokio::spawn(self.clone().give_back(taken)))
                .await;
        }
        let left_a_trace = |(part, result): (&Part, &Result<Found, Unavailable>)| match result {
            Ok(_) => part.if_refused().is_some(),
            Err(failure) => failure.maybe_done,
        };
        found
            .ok_or_else(|| Unavailable { maybe_done: parts.iter().zip(&results).any(left_a_trace) })
    }

    /// Runs the parts that `mode_of` gives a mode, all at once, and replaces their results.
    async fn run_parts(
        &self,
        parts: &[Part],
        results: &mut [Result<Found, Unavailable>],
        mode_of: impl Fn(&Part) -> Option<Mode>,
        deadline: Instant,
    ) {
        let mut runs = Vec::new();
        for (part, result) in parts.iter().zip(results) {
            if let Some(mode) = mode_of(part) {
                runs.push(async move { *result = self.run(&part.order, mode, deadline).await });
            }
        }
        join_all(runs).await;
    }

    async fn give_back(self, refunds: Vec<(Order, Micros)>) {
        let deadline = Instant::now() + STORE_TIMEOUT;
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
