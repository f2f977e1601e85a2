//! Caps the calls that wait for a leaky bucket's slot. Each one occupies a request in Envoy's
//! circuit breaker, whose overflow lets everyone's traffic through.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Limiter;
use super::plan::{Line, Plan};
use crate::algorithm::{Action, Algorithm, Charge, MAX_WAIT, MILLISECOND, Micros};
use crate::descriptor::BucketId;
use crate::rules::Pacing;
use crate::telemetry::series::Reason;

/// A held answer must reach the caller before its timeout, or Envoy lets the request through.
/// The margin is a tenth of the timeout, within these bounds.
const HOLD_MARGIN: std::ops::RangeInclusive<Micros> = 5 * MILLISECOND..=100 * MILLISECOND;

#[derive(Debug)]
pub struct Holds {
    most: usize,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    calls: usize,
    by_bucket: HashMap<BucketId, usize>,
}

#[derive(Debug)]
pub struct Permit {
    holds: Arc<Holds>,
    buckets: SmallVec<[BucketId; 1]>,
}

impl Holds {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, held: Mutex::default() })
    }

    pub fn count(&self) -> usize {
        self.held.lock().calls
    }

    /// One bucket gets at most half, so that one busy client cannot take them all.
    fn reserve(self: &Arc<Self>, buckets: SmallVec<[BucketId; 1]>) -> Option<Permit> {
        let mut held = self.held.lock();
        let is_full = |bucket| {
            held.by_bucket.get(bucket).is_some_and(|&calls| calls >= (self.most / 2).max(1))
        };
        if held.calls >= self.most || buckets.iter().any(is_full) {
            return None;
        }
        held.calls += 1;
        for &bucket in &buckets {
            *held.by_bucket.entry(bucket).or_default() += 1;
        }
        Some(Permit { holds: self.clone(), buckets })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut held = self.holds.held.lock();
        held.calls -= 1;
        for bucket in &self.buckets {
            match held.by_bucket.get_mut(bucket) {
                Some(calls) if *calls > 1 => *calls -= 1,
                _ => drop(held.by_bucket.remove(bucket)),
            }
        }
    }
}

impl Limiter {
    /// Keeps held calls within the caller's deadline and `--max-held`.
    #[inline]
    pub(super) fn bound_holds(&self, plan: &mut Plan) {
        let would_hold = |charge: &Charge, line: &Line| {
            charge.limit.algorithm == Algorithm::LeakyBucket
                && line.pacing == Pacing::Hold
                && charge.action != Action::Refund
                && charge.cost > 0
        };
        let holding = plan
            .order
            .iter()
            .zip(&plan.lines)
            .filter(|((_, charge), line)| would_hold(charge, line));
        let mut holding = holding.map(|(pair, _)| pair).peekable();
        if holding.peek().is_none() {
            return;
        }
        let mut buckets: SmallVec<_> =
            holding.filter(|(_, charge)| charge.paces).map(|(bucket, _)| bucket).collect();
        buckets.sort_unstable();
        buckets.dedup();
        // Reserving before the charge keeps concurrent calls from passing the cap together.
        if !buckets.is_empty() {
            plan.permit = self.holds.reserve(buckets);
        }
        let max_delay = plan.request.timeout.map_or(MAX_WAIT, |timeout| {
            timeout.saturating_sub((timeout / 10).clamp(*HOLD_MARGIN.start(), *HOLD_MARGIN.end()))
        });
        for (charge, line) in plan.order.charges.iter_mut().zip(&mut plan.lines) {
            if !would_hold(charge, line) {
                continue;
            }
            charge.max_delay = max_delay.min(MAX_WAIT);
            if charge.paces && plan.permit.is_none() {
                (charge.max_delay, line.if_too_late) = (0, Reason::MaxHeld);
            }
        }
    }
}
