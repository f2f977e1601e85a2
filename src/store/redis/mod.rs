//! Buckets in Valkey or Redis: on one server, behind Sentinel or a proxy, or in a Cluster.
//!
//! The `redis` crate's own Cluster and reconnecting clients send a command again after a dropped
//! connection, which would charge twice. So this module routes over its plain connections.

mod batch;
mod chore;
mod connect;
mod context;
mod discovery;
mod error;
mod evictions;
mod exchange;
mod faults;
mod job;
mod journal;
mod keys;
mod lane;
mod link;
#[cfg(test)]
pub(crate) mod mock;
mod notes;
mod probe;
mod replay;
mod reply;
mod script;
mod sentinel;
mod spanning;
mod target;
mod topology;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Problem;
use super::charges::{Charges, States, Terms};
use super::metrics::StoreMetrics;
use crate::algorithm::{Charge, Micros, Now, Settlement};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
use batch::{Entry, Mode};
pub(crate) use connect::STORE_TIMEOUT;
use connect::{Connection, Kind};
use context::{Context, Dial};
pub(crate) use error::StoreError;
pub(crate) use faults::Faults;
use job::{Job, JobReply, Work, found_by};
use keys::Keys;
pub use reply::Reply;
pub(crate) use reply::{Effect, Settled};
use spanning::Parts;
pub use target::Target;
pub(crate) use target::{Login, ReadPassword, Servers};
use topology::Topology;

#[derive(Clone)]
pub struct Redis {
    context: Arc<Context>,
    topology: Arc<Topology>,
}

/// Charges on their way to the store. They go on even if this is dropped.
#[derive(Default)]
pub enum Call {
    #[default]
    Ended,
    Whole(JobReply),
    InParts(JoinHandle<Reply>),
}

impl Redis {
    pub fn start(target: Target, clock: Arc<Clock>, workers: Vec<Handle>) -> anyhow::Result<Self> {
        connect::read_files(&target, Kind::Data)?;
        anyhow::ensure!(
            !(matches!(target.servers, Servers::Cluster(_)) && target.prefix.contains(['{', '}'])),
            "braces in the key prefix would put every key on one Cluster node"
        );
        let shared = Arc::new(target.clone());
        let dial: Dial = Box::new(move |address, kind| {
            Box::pin(Connection::open(shared.clone(), address, kind))
        });
        Ok(Self::over(dial, target, clock, workers))
    }

    fn over(dial: Dial, target: Target, clock: Arc<Clock>, workers: Vec<Handle>) -> Self {
        let (detours, detoured) = mpsc::unbounded_channel();
        let context = Arc::new(Context {
            keys: Keys::new(&target.prefix),
            is_sharding_proxy: matches!(target.servers, Servers::Single(_)).into(),
            target: target.into(),
            dial,
            clock,
            metrics: StoreMetrics::default(),
            faults: Faults::default(),
            runtime: workers[0].clone(),
            workers,
            reroute: Notify::new(),
            detours,
        });
        Self { topology: Topology::start(context.clone(), detoured), context }
    }

    pub fn metrics(&self) -> &StoreMetrics {
        &self.context.metrics
    }

    pub(crate) fn faults(&self) -> &Faults {
        &self.context.faults
    }

    /// Set while a server's eviction policy can drop our keys.
    pub(crate) fn eviction_risk(&self) -> Option<Problem> {
        let problem = || Problem { cause: evictions::CAUSE.into(), cure: evictions::CURE };
        self.topology.can_evict().then(problem)
    }

    pub fn is_up(&self) -> bool {
        self.topology.is_up()
    }

    pub(crate) fn is_up_for(&self, bucket: BucketId) -> bool {
        self.topology.is_up_for(self.context.slot(bucket))
    }

    /// Checks and charges. Nothing is sent after `deadline`, but the reply to what was sent by then
    /// still comes. `predict` is asked only about a request that must be sent in parts.
    #[inline]
    pub fn charge(
        &self,
        charges: &Charges,
        deadline: Instant,
        predict: impl FnOnce() -> Settlement,
    ) -> Call {
        let group = self.context.grouping();
        if charges.keys.windows(2).all(|pair| group(pair[0]) == group(pair[1])) {
            return Call::Whole(self.send(Entry::new(charges, Mode::Settle), deadline));
        }
        let (redis, whole, expected) = (self.clone(), charges.clone(), predict());
        Call::InParts(tokio::spawn(async move {
            Parts::new(&redis, &whole, deadline).charge(&expected).await
        }))
    }

    /// Waits for as long as the store takes. It may be cancelled and called again.
    #[inline]
    pub async fn reply(&self, call: &mut Call) -> Reply {
        let settled = match call {
            Call::Ended => Err(StoreError::Lost),
            Call::Whole(reply) => found_by(reply).await,
            Call::InParts(task) => match task.await {
                Ok(reply) => return reply,
                Err(_) => Err(StoreError::Lost),
            },
        };
        Reply { settled, effects_of_parts: None }
    }

    pub async fn read(&self, charges: &Charges) -> Result<(States, Now), StoreError> {
        self.run_in_parts(charges, Mode::Peek).await
    }

    pub async fn delete(&self, charges: &Charges) -> Result<(), StoreError> {
        self.run_in_parts(charges, Mode::Reset).await.map(drop)
    }

    /// Applies overdrafts and refunds to one bucket, each to the slice of the given age, unless the
    /// store's clock has reached `until`. They are queued before this returns.
    pub(crate) fn correct(
        &self,
        bucket: BucketId,
        corrections: &[(Charge, usize)],
        until: Micros,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let mut entry = Entry::new(&Charges::default(), Mode::Refused { until });
        for &(charge, age) in corrections {
            entry.charges.push(bucket, charge, Terms::default());
            entry.ages.push(age);
        }
        entry.charges.link();
        self.send_correction(entry)
    }

    /// The same for a forced acquire, a release or an undoing.
    pub(crate) fn correct_place(
        &self,
        charges: &Charges,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        self.send_correction(Entry::new(charges, Mode::REFUSED))
    }

    fn send_correction(
        &self,
        entry: Entry,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let mut reply = self.send(entry, Instant::now() + STORE_TIMEOUT);
        async move { found_by(&mut reply).await.map(drop) }
    }

    async fn run_in_parts(
        &self,
        charges: &Charges,
        mode: Mode,
    ) -> Result<(States, Now), StoreError> {
        let deadline = Instant::now() + STORE_TIMEOUT;
        let parts = Parts::new(self, charges, deadline).run_all(mode);
        tokio::time::timeout_at(deadline, parts).await.unwrap_or(Err(StoreError::Lost))
    }

    /// For charges whose keys are all of one [group](Context::grouping).
    #[inline]
    fn send(&self, entry: Entry, deadline: Instant) -> JobReply {
        let slot = self.context.slot(entry.charges.keys[0]);
        self.submit(Work::Charges(Box::new(entry)), slot, deadline)
    }

    #[inline]
    fn submit(&self, work: Work, slot: u16, deadline: Instant) -> JobReply {
        let (reply, answer) = oneshot::channel();
        self.topology.submit(Job { work, slot, deadline, asking: false, detours: 0, reply });
        answer
    }
}
