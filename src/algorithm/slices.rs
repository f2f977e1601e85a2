//! Counts in slices of time: the state of both windows.

use super::{Algorithm, Limit, Micros, Now};

/// Ten slices span a period, and one more covers the part of the oldest that is still inside it.
pub(crate) const SLIDING_SLICES: usize = 11;

/// A fixed window is a single slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slices {
    /// When the newest slice stops taking charges.
    pub end: Micros,
    /// Newest first.
    pub counts: [u64; SLIDING_SLICES],
}

pub(crate) fn sliding_step(limit: &Limit) -> Micros {
    limit.period.length() / (SLIDING_SLICES as u64 - 1)
}

impl Slices {
    pub(crate) fn single(end: Micros, count: u64) -> Self {
        let mut counts = [0; SLIDING_SLICES];
        counts[0] = count;
        Self { end, counts }
    }

    pub(super) fn empty(limit: &Limit, now: Now) -> Self {
        let open_for = match limit.algorithm {
            Algorithm::SlidingWindow => sliding_step(limit) - now.steady % sliding_step(limit),
            // A lone lease then lapses at its exact time.
            Algorithm::Concurrent => 1,
            _ => limit.grid(now.wall).until_boundary(now.wall),
        };
        Self::single(now.steady + open_for, 0)
    }

    pub(super) fn advanced(self, limit: &Limit, now: Now) -> Self {
        if now.steady < self.end {
            return self;
        }
        let slides = limit.algorithm.slides();
        let shifted = slides.then(|| self.shifted(sliding_step(limit), now.steady)).flatten();
        shifted.unwrap_or_else(|| Self::empty(limit, now))
    }

    /// The same counts at `now`, in slices of length `step`; `None` once all have passed.
    pub(super) fn shifted(self, step: Micros, now: Micros) -> Option<Self> {
        let passed = now.checked_sub(self.end).map_or(0, |since| since / step + 1);
        let kept = SLIDING_SLICES.checked_sub(passed.try_into().ok()?).filter(|&kept| kept > 0)?;
        let mut counts = [0; SLIDING_SLICES];
        counts[passed as usize..].copy_from_slice(&self.counts[..kept]);
        Some(Self { end: self.end + passed * step, counts })
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The time until at most `target` units are counted.
    pub(super) fn until(&self, limit: &Limit, now: Micros, target: u64) -> Micros {
        let target = limit.in_whole_limit(target);
        let mut kept = 0;
        let Some(age) = self.counts.iter().position(|count| {
            kept += count;
            kept > target
        }) else {
            return 0;
        };
        let lingers = match limit.algorithm.slides() {
            true => (SLIDING_SLICES - 1 - age) as u64 * sliding_step(limit),
            false => 0,
        };
        self.end + lingers - now
    }

    pub(super) fn add(&mut self, limit: &Limit, cost: u64) {
        let below_ceiling = limit.in_whole_limit(limit.ceiling()).saturating_sub(self.total());
        self.counts[0] += limit.in_whole_limit(cost).min(below_ceiling);
    }

    /// Takes from the newest slices first, since a refund undoes a recent charge.
    pub(super) fn remove(&mut self, mut owed: u64) {
        for count in &mut self.counts {
            let taken = owed.min(*count);
            *count -= taken;
            owed -= taken;
        }
    }
}
