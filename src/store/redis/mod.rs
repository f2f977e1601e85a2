//! Buckets in Valkey or Redis: on one server, behind Sentinel or a proxy, or in a Cluster.
//!
//! The `redis` crate's own Cluster and reconnecting clients send a command again after a dropped
//! connection, which would charge twice. So this module routes over its plain connections.

mod chore;
mod connect;
mod context;
mod discovery;
mod evictions;
mod exchange;
mod faults;
mod job;
mod journal;
mod keys;
mod link;
#[cfg(test)]
pub mod mock;
mod notes;
mod probe;
mod reply;
mod sentinel;
mod spanning;
mod target;
mod topology;
mod wire;

use std::sync::Arc;

use smallvec::smallvec;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Problem;
use super::charges::{Charges, States};
use super::metrics::StoreMetrics;
use crate::algorithm::{Charge, Micros, Now, Settlement};
use crate::descriptor::BucketId;
use crate::runtime::clock::Clock;
pub use connect::STORE_TIMEOUT;
use connect::{Connection, Kind};
use context::{Context, Dial};
pub use faults::Faults;
pub use job::StoreError;
use job::{Job, JobReply, Work};
use keys::Keys;
use reply::found_by;
pub use reply::{Effect, Reply, Settled};
use spanning::Parts;
pub use target::{Login, ReadPassword, Servers, Target};
use topology::Topology;
use wire::Mode;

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
    pub fn start(target: Target, clock: Arc<Clock>, runtime: Handle) -> anyhow::Result<Self> {
        connect::read_files(&target, Kind::Data)?;
        anyhow::ensure!(
            !(matches!(target.servers, Servers::Cluster(_)) && target.prefix.contains(['{', '}'])),
            "braces in the key prefix would put every key on one Cluster node"
        );
        let shared = Arc::new(target.clone());
        let dial: Dial = Box::new(move |address, kind| {
            Box::pin(Connection::open(shared.clone(), address, kind))
        });
        Ok(Self::over(dial, target, clock, runtime))
    }

    fn over(dial: Dial, target: Target, clock: Arc<Clock>, runtime: Handle) -> Self {
        let (detours, detoured) = mpsc::unbounded_channel();
        let context = Arc::new(Context {
            keys: Keys::new(&target.prefix),
            is_sharding_proxy: matches!(target.servers, Servers::Single(_)).into(),
            target: target.into(),
            dial,
            clock,
            metrics: StoreMetrics::default(),
            faults: Faults::default(),
            runtime,
            reroute: Notify::new(),
            detours,
        });
        Self { topology: Topology::start(context.clone(), detoured), context }
    }

    pub fn metrics(&self) -> &StoreMetrics {
        &self.context.metrics
    }

    pub fn faults(&self) -> &Faults {
        &self.context.faults
    }

    /// Set while a server's eviction policy can drop our keys.
    pub fn eviction_risk(&self) -> Option<Problem> {
        let problem = || Problem { cause: evictions::CAUSE.into(), cure: evictions::CURE };
        self.topology.can_evict().then(problem)
    }

    pub fn is_up(&self) -> bool {
        self.topology.is_up()
    }

    pub fn is_up_for(&self, bucket: BucketId) -> bool {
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
        let group = |key| self.context.group(key);
        if charges.keys.windows(2).all(|pair| group(pair[0]) == group(pair[1])) {
            return Call::Whole(self.send(charges, Mode::Settle, deadline));
        }
        let (redis, whole, expected) = (self.clone(), charges.clone(), predict());
        Call::InParts(tokio::spawn(async move {
            Parts::new(&redis, &whole, deadline).charge(&expected).await
        }))
    }

    /// Waits for as long as the store takes. It may be cancelled and called again.
    #[inline]
    pub async fn reply(&self, call: &mut Call, charges: &Charges) -> Reply {
        let settled = match call {
            Call::Ended => Err(StoreError::Lost),
            Call::Whole(reply) => {
                found_by(reply).await.map(|found| Settled::checked(&self.context, charges, &found))
            }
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
    pub fn correct(
        &self,
        bucket: BucketId,
        corrections: &[(Charge, usize)],
        until: Micros,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let (count, mode) = (corrections.len(), Mode::Refused { until });
        let aged = corrections.iter().map(|(charge, age)| (charge, *age));
        let encoded = wire::encode(aged, count, mode, &self.context.clock);
        let work = Work::Charges { keys: smallvec![bucket; count], encoded };
        let mut reply =
            self.submit(work, self.context.slot(bucket), Instant::now() + STORE_TIMEOUT);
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

    /// For charges whose keys are all of one [group](Context::group).
    #[inline]
    fn send(&self, charges: &Charges, mode: Mode, deadline: Instant) -> JobReply {
        let newest = charges.list.iter().map(|charge| (charge, 0));
        let encoded = wire::encode(newest, charges.keys.len(), mode, &self.context.clock);
        let work = Work::Charges { keys: charges.keys.as_slice().into(), encoded };
        self.submit(work, self.context.slot(charges.keys[0]), deadline)
    }

    #[inline]
    fn submit(&self, work: Work, slot: u16, deadline: Instant) -> JobReply {
        let (reply, answer) = oneshot::channel();
        self.topology.submit(Job { work, slot, deadline, asking: false, detours: 0, reply });
        answer
    }
}
