//! The acquires and releases that the store has missed.
//!
//! Unlike a cost, each can be sent twice without harm, so it is sent until the store confirms it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::algorithm::{Action, Charge, Extra, Leasing, Limit};
use crate::descriptor::{BucketId, LeaseId};
use crate::store::charges::Charges;
use crate::store::redis::{Redis, STORE_TIMEOUT};

/// About 30 MB. A release past this is lost, and its place is held until its lease ends.
const MAX_OWED: usize = 200_000;
const SENT_AT_ONCE: usize = 1_024;

pub(super) struct OwedPlaces {
    redis: Redis,
    /// By bucket, so that they can go ahead of any call on it. A lease's last step is all that counts.
    by_bucket: Mutex<HashMap<BucketId, HashMap<LeaseId, Owed>>>,
    length: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Owed {
    limit: Limit,
    leasing: Leasing,
}

impl OwedPlaces {
    pub(super) fn new(redis: Redis) -> Arc<Self> {
        Arc::new(Self { redis, by_bucket: Mutex::default(), length: 0.into() })
    }

    pub(super) fn len(&self) -> usize {
        self.length.load(Relaxed)
    }

    pub(crate) fn book(&self, bucket: BucketId, lease: LeaseId, limit: Limit, leasing: Leasing) {
        let (mut by_bucket, limit) = (self.by_bucket.lock(), Limit { replicas: 1, ..limit });
        let earlier = by_bucket.get_mut(&bucket).and_then(|leases| leases.get_mut(&lease));
        match earlier {
            // A release is final, in whichever order the two were booked.
            Some(Owed { leasing: Leasing::Releases, .. }) => {}
            Some(earlier) => earlier.leasing = leasing,
            None if self.len() >= MAX_OWED => {}
            None => {
                by_bucket.entry(bucket).or_default().insert(lease, Owed { limit, leasing });
                self.length.fetch_add(1, Relaxed);
            }
        }
    }

    /// Drops what is unsent, for a bucket that was reset.
    pub(crate) fn forget(&self, bucket: BucketId) {
        let leases = self.by_bucket.lock().remove(&bucket);
        self.length.fetch_sub(leases.map_or(0, |leases| leases.len()), Relaxed);
    }

    /// Queues some of what these buckets are owed, ahead of any later call. The task ends with the
    /// replies.
    pub(super) fn send(
        self: &Arc<Self>,
        buckets: &[BucketId],
    ) -> Option<tokio::task::JoinHandle<()>> {
        if self.len() == 0 {
            return None;
        }
        let (mut by_bucket, mut sent) = (self.by_bucket.lock(), Vec::new());
        for &bucket in buckets.iter().filter(|&&bucket| self.redis.is_up_for(bucket)) {
            let Some(leases) = by_bucket.get_mut(&bucket) else { continue };
            let some = leases.extract_if(|_, _| true).take(SENT_AT_ONCE);
            sent.extend(some.map(|(lease, owed)| self.send_one(bucket, lease, owed)));
            if leases.is_empty() {
                by_bucket.remove(&bucket);
            }
        }
        self.length.fetch_sub(sent.len(), Relaxed);
        (!sent.is_empty()).then(|| tokio::spawn(async { _ = join_all(sent).await }))
    }

    fn send_one(
        self: &Arc<Self>,
        bucket: BucketId,
        lease: LeaseId,
        Owed { limit, leasing }: Owed,
    ) -> impl Future<Output = ()> + use<> {
        let action = match leasing {
            Leasing::Releases | Leasing::Undoes => Action::Refund,
            Leasing::Acquires | Leasing::AcquiresUnlessReleased => Action::Overdraw,
        };
        let charge = Charge { extra: Extra::Lease(leasing), ..Charge::new(limit, action, 1) };
        let (places, reply) =
            (self.clone(), self.redis.correct_place(&Charges::under(lease, bucket, charge)));
        async move {
            if reply.await.is_err() {
                places.book(bucket, lease, limit, leasing);
            }
        }
    }

    /// Sends all that it can in a second.
    pub(super) async fn upkeep(self: &Arc<Self>) {
        if self.len() >= MAX_OWED {
            tracing::warn!("the store will miss some releases: more than {MAX_OWED} wait for it");
        }
        let buckets: Vec<_> = self.by_bucket.lock().keys().copied().collect();
        let send_all = async {
            for some in buckets.chunks(64) {
                while let Some(sent) = self.send(some) {
                    let _ = sent.await;
                }
            }
        };
        let _ = tokio::time::timeout(STORE_TIMEOUT, send_all).await;
    }
}
