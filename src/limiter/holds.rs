//! Caps the calls that wait for a leaky bucket's slot. Each one occupies a request in Envoy's
//! circuit breaker, whose overflow lets everyone's traffic through.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::descriptor::BucketId;

#[derive(Debug)]
pub(super) struct Holds {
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
    pub(super) fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, held: Mutex::default() })
    }

    pub(super) fn count(&self) -> usize {
        self.held.lock().calls
    }

    /// A bucket may hold another call only while it holds fewer than the places still free. So one
    /// busy bucket gets half, three get a quarter each, and there is always room left for a newcomer
    /// until very many are busy.
    pub(crate) fn reserve(self: &Arc<Self>, buckets: SmallVec<[BucketId; 1]>) -> Option<Permit> {
        self.reserve_up_to(usize::MAX, buckets)
    }

    /// The same, where each of the buckets may hold only `most_each`.
    pub(crate) fn reserve_up_to(
        self: &Arc<Self>,
        most_each: usize,
        buckets: SmallVec<[BucketId; 1]>,
    ) -> Option<Permit> {
        let mut held = self.held.lock();
        let free = most_each.min(self.most - held.calls);
        if buckets.iter().any(|bucket| held.by_bucket.get(bucket).copied().unwrap_or(0) >= free) {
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
