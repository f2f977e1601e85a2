//! What a replica admitted without the store, kept so that recovery grants no second allowance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dashmap::{DashMap, Entry};
use foldhash::quality::RandomState;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::algorithm::{Action, Bucket, Charge, Limit, Now, State};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
use crate::store::redis::{Redis, STORE_TIMEOUT, Unavailable};

/// About 80 MB. Buckets past this are still enforced during the outage, but not reported after it.
const MAX_BUCKETS: usize = 200_000;
const REPORTED_AT_ONCE: usize = 64;
/// Small shards, because the upkeep locks one at a time while calls go on.
const SHARDS: usize = 256;

/// Two histories of a bucket, under this replica's share of the limit. Both drain, so their
/// difference is what the store is missing at any moment.
#[derive(Clone, Copy)]
struct Unreported {
    limit: Limit,
    /// As far as the store knows, or may know.
    known: Option<State>,
    actual: Option<State>,
}

impl Unreported {
    /// The missing units, each with the number of whole slices since it was admitted.
    fn missing(&self, now: Now) -> Vec<(usize, u64)> {
        let [known, actual] =
            [&self.known, &self.actual].map(|state| Bucket::new(&self.limit, state.as_ref(), now));
        let mut missing = match (known.state(), actual.state()) {
            (State::Slices(known), State::Slices(actual)) => {
                let units = |at: usize| {
                    actual.counts[at]
                        .saturating_sub(known.counts[at])
                        .div_ceil(self.limit.replicas.into())
                };
                // The store's slices may end at other moments, so this errs a slice on the young side.
                (0..actual.counts.len()).map(|at| (at.saturating_sub(1), units(at))).collect()
            }
            _ => vec![(0, actual.in_use().saturating_sub(known.in_use()))],
        };
        missing.retain(|&(_, units)| units > 0);
        missing
    }
}

pub struct Backlog {
    redis: Redis,
    clock: Arc<Clock>,
    buckets: DashMap<BucketId, Unreported, RandomState>,
    /// DashMap counts by visiting every shard.
    length: AtomicUsize,
    overflowed: AtomicBool,
}

impl Backlog {
    pub fn new(redis: Redis, clock: Arc<Clock>) -> Arc<Self> {
        let buckets = DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS);
        Arc::new(Self { redis, clock, buckets, length: 0.into(), overflowed: false.into() })
    }

    /// How many buckets the store has yet to hear about.
    pub fn waiting(&self) -> usize {
        self.length.load(Relaxed)
    }

    /// Notes a charge that was applied locally to a bucket whose state was `before`.
    pub fn record(
        &self,
        bucket: BucketId,
        charge: &Charge,
        before: Option<State>,
        failure: Unavailable,
        now: Now,
    ) {
        let mut entry = match self.buckets.entry(bucket) {
            Entry::Occupied(entry) => entry.into_ref(),
            Entry::Vacant(_) if failure.maybe_done => return,
            Entry::Vacant(_) if self.waiting() >= MAX_BUCKETS => {
                return self.overflowed.store(true, Relaxed);
            }
            Entry::Vacant(entry) => {
                self.length.fetch_add(1, Relaxed);
                entry.insert(Unreported { limit: charge.limit, known: before, actual: before })
            }
        };
        let apply = |state: &mut Option<State>| {
            let mut bucket = Bucket::new(&charge.limit, state.as_ref(), now);
            match charge.action {
                Action::Refund => bucket.refund(charge.cost),
                _ => bucket.take(charge.cost, 0),
            }
            *state = Some(bucket.state());
        };
        entry.limit = charge.limit;
        apply(&mut entry.actual);
        // A charge that may have reached the store is never sent again.
        if failure.maybe_done {
            apply(&mut entry.known);
        }
    }

    pub fn forget(&self, bucket: BucketId) {
        self.take(bucket);
    }

    fn take(&self, bucket: BucketId) -> Option<Unreported> {
        let (_, unreported) = self.buckets.remove(&bucket)?;
        self.length.fetch_sub(1, Relaxed);
        Some(unreported)
    }

    /// Tells the store about these buckets, and returns whether it has heard by `deadline`.
    pub async fn report(self: &Arc<Self>, buckets: &[BucketId], deadline: Instant) -> bool {
        let reachable = buckets.iter().filter(|&&bucket| self.redis.is_up_for(bucket));
        let reports =
            reachable.filter_map(|&bucket| Some(self.clone().send(bucket, self.take(bucket)?)));
        let mut reports = Box::pin(join_all(reports.collect::<Vec<_>>()));
        // The first poll queues them ahead of other calls for the same buckets. Then they get a
        // task of their own, because a cancelled call must not take them with it.
        let heard = match reports.as_mut().now_or_never() {
            Some(heard) => Some(heard),
            None => tokio::time::timeout_at(deadline, tokio::spawn(reports))
                .await
                .ok()
                .and_then(Result::ok),
        };
        heard.is_some_and(|heard| heard.iter().all(|&heard| heard))
    }

    async fn send(self: Arc<Self>, bucket: BucketId, unreported: Unreported) -> bool {
        let missing = unreported.missing(self.clock.now());
        let limit = Limit { replicas: 1, ..unreported.limit };
        let Err(failure) =
            self.redis.add_late(bucket, limit, &missing, Instant::now() + STORE_TIMEOUT).await
        else {
            return true;
        };
        if !failure.maybe_done {
            match self.buckets.entry(bucket) {
                // What was admitted meanwhile started from our `actual`.
                Entry::Occupied(mut newer) => newer.get_mut().known = unreported.known,
                Entry::Vacant(entry) => {
                    self.length.fetch_add(1, Relaxed);
                    entry.insert(unreported);
                }
            }
        }
        false
    }

    /// Drops what no longer counts, and reports the rest where the store is back.
    pub async fn upkeep(self: &Arc<Self>) {
        if self.overflowed.swap(false, Relaxed) {
            tracing::warn!(
                "the store will not learn all usage of this outage: more than {MAX_BUCKETS} buckets have some"
            );
        }
        if self.waiting() == 0 {
            return;
        }
        let (now, mut ready) = (self.clock.now(), Vec::new());
        self.buckets.retain(|&bucket, unreported| {
            let counts = !unreported.missing(now).is_empty();
            if !counts {
                self.length.fetch_sub(1, Relaxed);
            } else if self.redis.is_up_for(bucket) {
                ready.push(bucket);
            }
            counts
        });
        for buckets in ready.chunks(REPORTED_AT_ONCE) {
            if !self.report(buckets, Instant::now() + STORE_TIMEOUT).await {
                return;
            }
        }
    }
}
