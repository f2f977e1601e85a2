//! The way to one server. Each worker has a [`Lane`] of its own, so a call never changes threads.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;

use super::context::Context;
use super::error::StoreError;
use super::job::Job;
use super::lane::Lane;
use crate::net::Address;
use crate::runtime::workers;

/// Calls that wait for one server. Further ones fail at once, which bounds memory when it freezes.
const MAX_QUEUED: usize = 16_384;

/// Dropping it closes the connections.
pub(super) struct Link(Vec<(mpsc::Sender<Job>, Arc<Lane>)>);

impl Link {
    /// It starts as up, so that calls wait for the first connection attempt.
    pub(super) fn open(
        context: &Arc<Context>,
        address: Address,
        slots: RangeInclusive<u16>,
    ) -> Self {
        let lanes = context.workers.iter().enumerate().map(|(number, worker)| {
            let (jobs, queue) = mpsc::channel(MAX_QUEUED.div_ceil(context.workers.len()));
            let lane = Arc::new(Lane {
                context: context.clone(),
                address: address.clone(),
                slots: slots.clone().into(),
                is_down: false.into(),
                can_evict: (number == 0).then(|| false.into()),
            });
            worker.spawn(lane.clone().maintain(queue));
            (jobs, lane)
        });
        Self(lanes.collect())
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.0.iter().map(|(_, lane)| &**lane)
    }

    pub(crate) fn set_slots(&self, slots: RangeInclusive<u16>) {
        self.lanes().for_each(|lane| *lane.slots.lock() = slots.clone());
    }

    pub(super) fn is_up(&self) -> bool {
        self.lanes().all(|lane| !lane.is_down.load(Relaxed))
    }

    pub(crate) fn can_evict(&self) -> bool {
        self.lanes().flat_map(|lane| &lane.can_evict).any(|can_evict| can_evict.load(Relaxed))
    }

    /// While this worker's lane is down, another's will do.
    #[inline]
    pub(crate) fn submit(&self, job: Job) {
        let (earlier, own_and_later) = self.0.split_at(workers::current_number() % self.0.len());
        let mut lanes = own_and_later.iter().chain(earlier);
        if let Some((jobs, _)) = lanes.find(|(_, lane)| !lane.is_down.load(Relaxed))
            && let Err(TrySendError::Full(job)) = jobs.try_send(job)
        {
            job.fail(StoreError::Overloaded);
        }
    }
}
