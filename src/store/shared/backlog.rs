//! The corrections that the store is owed, so that it ends with what callers were told: an outage
//! grants no second allowance, and a late answer charges nobody for a refused call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dashmap::{DashMap, Entry};
use foldhash::quality::RandomState;
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::difference::{Difference, Side, correction};
use crate::algorithm::{Action, Charge, Limit, Micros, Now};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
use crate::store::redis::{Redis, STORE_TIMEOUT};

/// About 80 MB. Buckets past this are still enforced during an outage, but not reported after it.
const MAX_BUCKETS: usize = 200_000;
const SENT_AT_ONCE: usize = 64;
/// Small shards, because the upkeep locks one at a time while calls go on.
const SHARDS: usize = 256;

pub(super) struct Backlog {
    redis: Redis,
    clock: Arc<Clock>,
    buckets: DashMap<BucketId, Difference, RandomState>,
    /// DashMap counts by visiting every shard.
    length: AtomicUsize,
    overflowed: AtomicBool,
}

impl Backlog {
    pub(super) fn new(redis: Redis, clock: Arc<Clock>) -> Arc<Self> {
        let buckets = DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS);
        Arc::new(Self { redis, clock, buckets, length: 0.into(), overflowed: false.into() })
    }

    /// How many buckets may differ in the store.
    pub(super) fn len(&self) -> usize {
        self.length.load(Relaxed)
    }

    /// Lets `change` edit a bucket's difference, which is forgotten once there is none.
    pub(crate) fn edit(
        &self,
        bucket: BucketId,
        limit: Limit,
        change: impl FnOnce(&mut Difference),
    ) {
        let mut entry = match self.buckets.entry(bucket) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(_) if self.len() >= MAX_BUCKETS => {
                return self.overflowed.store(true, Relaxed);
            }
            Entry::Vacant(entry) => {
                self.length.fetch_add(1, Relaxed);
                entry.insert_entry(Difference::new(limit))
            }
        };
        change(entry.get_mut());
        if entry.get().is_settled(self.clock.now()) {
            entry.remove();
            self.length.fetch_sub(1, Relaxed);
        }
    }

    /// Notes that `units` are on their way to the store, until the result is dropped.
    pub(super) fn in_flight(
        self: &Arc<Self>,
        bucket: BucketId,
        limit: Limit,
        units: i128,
    ) -> InFlight {
        let mut noted = 0;
        self.edit(bucket, limit, |difference| {
            difference.in_flight += units;
            noted = units;
        });
        InFlight { backlog: self.clone(), bucket, limit, units: noted }
    }

    /// The charge that turns the store's state of a bucket into what this replica has told.
    pub(crate) fn unconfirmed(&self, bucket: BucketId, now: Now) -> Option<Charge> {
        let difference = *self.buckets.get(&bucket)?;
        let unsent: i128 = difference.units(now).iter().map(|(units, _)| units).sum();
        // A cost weighs as this replica's share, since the others may have admitted as much unseen.
        match unsent + difference.in_flight {
            0 => None,
            units @ 1.. => Some(correction(difference.limit(), units)),
            units => Some(correction(Limit { replicas: 1, ..difference.limit() }, units)),
        }
    }

    /// Drops what is unsent, for a bucket that was reset.
    pub(crate) fn forget(&self, bucket: BucketId) {
        self.buckets.get_mut(&bucket).iter_mut().for_each(|difference| difference.even_out());
    }

    /// Queues these buckets' corrections, ahead of any later call. The task ends with their replies.
    pub(super) fn send(self: &Arc<Self>, buckets: &[BucketId]) -> Option<JoinHandle<()>> {
        if self.len() == 0 {
            return None;
        }
        let reachable = buckets.iter().filter(|&&bucket| self.redis.is_up_for(bucket));
        let sent: Vec<_> = reachable.filter_map(|&bucket| self.send_one(bucket)).collect();
        (!sent.is_empty()).then(|| tokio::spawn(async { _ = join_all(sent).await }))
    }

    fn send_one(self: &Arc<Self>, bucket: BucketId) -> Option<impl Future<Output = ()> + use<>> {
        let mut difference = self.buckets.get_mut(&bucket)?;
        let (units, limit) = (difference.units(self.clock.now()), difference.limit());
        if units.is_empty() {
            return None;
        }
        let total = units.iter().map(|(units, _)| units).sum();
        let undo_until = std::mem::replace(&mut difference.undo_until, Micros::MAX);
        difference.even_out();
        difference.in_flight += total;
        drop(difference);

        let in_flight = InFlight { backlog: self.clone(), bucket, limit, units: total };
        let whole = Limit { replicas: 1, ..limit };
        let corrections: Vec<_> =
            units.iter().map(|&(units, age)| (correction(whole, units), age)).collect();
        let until = if total < 0 { undo_until } else { Micros::MAX };
        let (backlog, reply) = (self.clone(), self.redis.correct(bucket, &corrections, until));
        Some(async move {
            if hold_until(in_flight, reply).await.is_err_and(|error| !error.may_have_run()) {
                let side = if total > 0 { Side::Told } else { Side::Stored };
                let unsent = Charge { action: Action::Overdraw, limit, ..correction(limit, total) };
                backlog.edit(bucket, limit, |difference| {
                    difference.book(side, &unsent, None, backlog.clock.now());
                    difference.undo_until = difference.undo_until.min(until);
                });
            }
        })
    }

    /// Drops what no longer counts, and sends the rest where the store is back, for up to a second.
    pub(super) async fn upkeep(self: &Arc<Self>) {
        if self.overflowed.swap(false, Relaxed) {
            tracing::warn!(
                "the store will not learn all usage of this outage: more than {MAX_BUCKETS} buckets have some"
            );
        }
        if self.len() == 0 {
            return;
        }
        let (now, mut ready) = (self.clock.now(), Vec::new());
        self.buckets.retain(|&bucket, difference| {
            let is_settled = difference.is_settled(now);
            if is_settled {
                self.length.fetch_sub(1, Relaxed);
            } else if self.redis.is_up_for(bucket) {
                ready.push(bucket);
            }
            !is_settled
        });
        let send_all = async {
            for sent in ready.chunks(SENT_AT_ONCE).filter_map(|buckets| self.send(buckets)) {
                let _ = sent.await;
            }
        };
        let _ = tokio::time::timeout(STORE_TIMEOUT, send_all).await;
    }
}

/// Units that count in this replica's view of a bucket until the store has answered for them.
pub(super) struct InFlight {
    backlog: Arc<Backlog>,
    bucket: BucketId,
    limit: Limit,
    units: i128,
}

/// Keeps `in_flight` until `reply` comes. If the server has gone silent, it lets go sooner, or the
/// units would be added for many minutes to what its successor says.
pub(crate) async fn hold_until<Reply>(
    in_flight: impl Sized,
    reply: impl Future<Output = Reply>,
) -> Reply {
    let mut reply = std::pin::pin!(reply);
    let in_time = tokio::time::timeout(2 * STORE_TIMEOUT, &mut reply).await;
    drop(in_flight);
    match in_time {
        Ok(reply) => reply,
        Err(_) => reply.await,
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.units != 0 {
            self.backlog
                .edit(self.bucket, self.limit, |difference| difference.in_flight -= self.units);
        }
    }
}
