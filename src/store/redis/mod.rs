//! Buckets in Valkey or Redis, on one server, behind Sentinel or in a Cluster.
//!
//! The `redis` crate's own Cluster and reconnecting clients send a command again after a dropped
//! connection, which would charge twice. So this module routes over its plain connections.

mod connect;
mod exchange;
mod lifts;
mod link;
mod spanning;
mod target;
mod topology;
mod wire;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::Value;
use smallvec::smallvec;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Order, States};
use crate::algorithm::{Action, Charge, Limit, Now};
use crate::descriptor::{BucketId, DescriptorId};
use crate::net::Address;
use crate::runtime::clock::Clock;
use crate::telemetry::metrics::StoreMetrics;
pub use connect::STORE_TIMEOUT;
use exchange::{Answer, Setback, Ticket, Work};
pub use lifts::StoredLift;
pub use target::{Login, Servers, Target, Tls};
use topology::Topology;
use wire::{Keys, Mode};

/// Long enough for a lost script to be loaded again, or a moving slot's keys to arrive.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(1);
/// Nodes that disagree about a slot would otherwise pass a call back and forth at full speed.
const REDIRECTS_WITHOUT_PAUSE: u32 = 2;

/// Longer than any response takes, and a replica that gets looks renews it.
const REMEMBER_LOOKS_FOR: Duration = Duration::from_secs(3_600);

/// The store gave no answer in time.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the store is unavailable")]
pub struct Unavailable {
    /// Whether the store may have applied the call all the same.
    pub maybe_done: bool,
}

/// The states that an order found, before its own charges, on the store's clock.
#[derive(Clone, Debug)]
pub struct Found {
    pub now: Now,
    pub states: States,
}

struct Context {
    target: Target,
    keys: Keys,
    clock: Arc<Clock>,
    metrics: StoreMetrics,
    runtime: Handle,
    /// Asks the topology to look again.
    reroute: Notify,
    turns: spanning::Turns,
}

impl Context {
    fn is_cluster(&self) -> bool {
        matches!(self.target.servers, Servers::Cluster(_))
    }
}

#[derive(Clone)]
pub struct Redis {
    context: Arc<Context>,
    topology: Arc<Topology>,
}

impl Redis {
    /// Connects in the background on `runtime`. Only settings that could never work are an error.
    pub fn start(
        target: Target,
        clock: Arc<Clock>,
        metrics: StoreMetrics,
        runtime: Handle,
    ) -> anyhow::Result<Self> {
        let any_address = match &target.servers {
            Servers::Single(address) => address,
            Servers::Sentinel { sentinels: addresses, .. } | Servers::Cluster(addresses) => {
                &addresses[0]
            }
        };
        connect::client(&target, any_address, connect::Kind::Data)?;
        let keys = Keys::new(&target.prefix);
        let context = Arc::new(Context {
            target,
            keys,
            clock,
            metrics,
            runtime,
            reroute: Notify::new(),
            turns: Default::default(),
        });
        anyhow::ensure!(
            !(context.is_cluster() && context.target.prefix.contains(['{', '}'])),
            "braces in the key prefix would put every key on one Cluster node"
        );
        Ok(Self { topology: Topology::start(context.clone()), context })
    }

    pub fn is_up(&self) -> bool {
        self.topology.is_up()
    }

    pub fn is_up_for(&self, bucket: BucketId) -> bool {
        self.topology.is_up_for(self.slot(bucket))
    }

    /// Checks and charges. [`settle`](crate::algorithm::settle) on the result gives the outcome.
    /// `reads_first` is asked only about an order that spans Cluster slots.
    pub async fn charge(
        &self,
        order: &Order,
        reads_first: impl FnOnce() -> bool,
        deadline: Instant,
    ) -> Result<Found, Unavailable> {
        if self.spans_slots(order) {
            // A task of its own, so that a cancelled call still gives back what it took.
            let task = tokio::spawn(self.clone().charge_across_slots(
                order.clone(),
                reads_first(),
                deadline,
            ));
            return task.await.unwrap_or(Err(Unavailable { maybe_done: true }));
        }
        self.run(order, Mode::Settle { leaves_in: 0 }, deadline).await
    }

    pub async fn peek(&self, order: &Order, deadline: Instant) -> Result<Found, Unavailable> {
        self.peek_parts(&self.parts(order), deadline).await
    }

    /// Adds usage from an outage: units, each with the age of the slice that they belong in.
    pub async fn add_late(
        &self,
        bucket: BucketId,
        limit: Limit,
        usage: &[(usize, u64)],
        deadline: Instant,
    ) -> Result<(), Unavailable> {
        let charges: Vec<_> =
            usage.iter().map(|&(_, units)| Charge::new(limit, Action::Overdraw, units)).collect();
        let aged = charges.iter().zip(usage.iter().map(|&(age, _)| age));
        let form = wire::encode_aged(aged, Mode::Refused, &self.context.clock);
        let buckets = smallvec![bucket; usage.len()];
        self.submit(Work::Order { buckets, form }, self.slot(bucket), deadline).await.map(drop)
    }

    /// Records that this rule has received a look if `seen`, and returns whether any replica has.
    pub async fn share_look(
        &self,
        rule: DescriptorId,
        seen: bool,
        deadline: Instant,
    ) -> Result<bool, Unavailable> {
        let (key, slot) = self.context.keys.look(rule);
        let mut command = redis::cmd(if seen { "SET" } else { "MGET" });
        command.arg(key);
        if seen {
            command.arg(1).arg("EX").arg(REMEMBER_LOOKS_FOR.as_secs());
        }
        let answer = self.submit(Work::Command(command), slot, deadline).await?;
        Ok(seen || matches!(answer, Answer::Command(Value::Array(found)) if found != [Value::Nil]))
    }

    pub async fn delete(&self, bucket: BucketId, deadline: Instant) -> Result<(), Unavailable> {
        let mut command = redis::cmd("DEL");
        self.context.keys.add_bucket(&mut command, bucket);
        self.submit(Work::Command(command), self.slot(bucket), deadline).await.map(drop)
    }

    fn slot(&self, bucket: BucketId) -> u16 {
        if self.context.is_cluster() { wire::slot(bucket) } else { 0 }
    }

    fn spans_slots(&self, order: &Order) -> bool {
        self.context.is_cluster()
            && order.buckets.windows(2).any(|pair| self.slot(pair[0]) != self.slot(pair[1]))
    }

    /// Runs an order whose buckets share a slot.
    async fn run(
        &self,
        order: &Order,
        mode: Mode,
        deadline: Instant,
    ) -> Result<Found, Unavailable> {
        let form = wire::encode(order, mode, &self.context.clock);
        let work = Work::Order { buckets: order.buckets.as_slice().into(), form };
        match self.submit(work, self.slot(order.buckets[0]), deadline).await? {
            Answer::Order { now, values } => {
                Ok(Found { now: Now::at(now), states: wire::decode(order, &values) })
            }
            Answer::Command(_) => Err(Unavailable { maybe_done: true }),
        }
    }

    async fn submit(
        &self,
        work: Work,
        slot: u16,
        deadline: Instant,
    ) -> Result<Answer, Unavailable> {
        let ticket = Arc::new(Ticket { work, slot, maybe_done: false.into() });
        let errors = &self.context.metrics;
        let counter = match tokio::time::timeout_at(deadline, self.deliver(&ticket)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(Setback::Overloaded)) => &errors.overload,
            Ok(Err(Setback::Down)) => &errors.connection,
            Ok(Err(_)) => &errors.reply,
            Err(_) => &errors.timeout,
        };
        counter.increment(1);
        Err(Unavailable { maybe_done: ticket.maybe_done.load(Relaxed) })
    }

    /// Sends again only after the server has said that it ran nothing.
    async fn deliver(&self, ticket: &Arc<Ticket>) -> Result<Answer, Setback> {
        let (mut redirect, mut redirects) = (None, 0);
        loop {
            let (link, asking) = match redirect.take() {
                Some((address, asking)) => (self.topology.link_to(address), asking),
                None => (self.topology.owner(ticket.slot).await.ok_or(Setback::Down)?, false),
            };
            match link.submit(ticket, asking)?.await.unwrap_or(Err(Setback::Down)) {
                Err(Setback::Redirected { to, asking }) => {
                    if !asking {
                        self.context.reroute.notify_one();
                    }
                    (redirect, redirects) = (Some((to, asking)), redirects + 1);
                    if redirects <= REDIRECTS_WITHOUT_PAUSE {
                        continue;
                    }
                }
                Err(Setback::TryAgain) => {}
                result => return result,
            }
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
    }
}
