//! Finds which server has each slot, by asking the Sentinels or the Cluster, and keeps that current.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use arc_swap::ArcSwap;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::connect::{Fault, Kind};
use super::context::Context;
use super::job::{Detour, Job};
use super::link::Link;
use super::target::Servers;
use crate::net::Address;

const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// Redirects and failures prompt a refresh, but no more often than this.
const SOONEST_REFRESH: Duration = Duration::from_millis(100);
/// Sentinels or nodes asked at once, so that one frozen server does not hold up the answer.
const ASKED_AT_ONCE: usize = 3;

/// Long enough for a moving slot's keys to arrive.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(1);
/// Nodes that disagree about a slot would otherwise pass a call back and forth at full speed.
const REDIRECTS_WITHOUT_PAUSE: u8 = 2;

/// Slot ranges as (first, last, owner), in order.
type Ranges<Owner> = Vec<(u16, u16, Owner)>;

pub struct Topology {
    context: Arc<Context>,
    routes: ArcSwap<Ranges<Arc<Link>>>,
    links: Mutex<HashMap<Address, Arc<Link>>>,
    /// Fires when the first attempt to find the servers has ended, well or badly.
    first_attempt: CancellationToken,
}

impl Topology {
    pub fn start(context: Arc<Context>, detours: mpsc::UnboundedReceiver<Detour>) -> Arc<Self> {
        let topology = Arc::new(Self {
            context: context.clone(),
            routes: ArcSwap::default(),
            links: Mutex::default(),
            first_attempt: CancellationToken::new(),
        });
        context.runtime.spawn(resend(Arc::downgrade(&topology), detours));
        match &context.target.servers {
            Servers::Single(address) => topology.publish(vec![(0, u16::MAX, address.clone())]),
            _ => drop(context.runtime.spawn(follow(Arc::downgrade(&topology), context.clone()))),
        }
        topology
    }

    /// Queues a job for the server that has its slot.
    pub fn submit(self: &Arc<Self>, job: Job) {
        if let Some(link) = owner(&self.routes.load(), job.slot) {
            link.submit(job);
        } else if !self.first_attempt.is_cancelled() {
            let topology = self.clone();
            self.context.runtime.spawn(async move {
                topology.first_attempt.cancelled().await;
                topology.submit(job);
            });
        }
    }

    /// Connects if need be: a node that is importing its first slot is in no route yet.
    fn link_to(&self, address: Address, slots: RangeInclusive<u16>) -> Arc<Link> {
        let open =
            |address: &Address| Arc::new(Link::open(&self.context, address.clone(), slots.clone()));
        self.links.lock().entry(address).or_insert_with_key(open).clone()
    }

    pub fn is_up(&self) -> bool {
        let routes = self.routes.load();
        !routes.is_empty() && routes.iter().all(|(_, _, link)| link.is_up())
    }

    pub fn is_up_for(&self, slot: u16) -> bool {
        owner(&self.routes.load(), slot).is_some_and(Link::is_up)
    }

    fn publish(&self, owners: Ranges<Address>) {
        self.links.lock().retain(|address, _| owners.iter().any(|(_, _, owner)| owner == address));
        let routes = owners.into_iter().map(|(first, last, owner)| {
            let link = self.link_to(owner, first..=last);
            link.set_slots(first..=last);
            (first, last, link)
        });
        self.routes.store(Arc::new(routes.collect()));
        self.first_attempt.cancel();
    }
}

fn owner(routes: &Ranges<Arc<Link>>, slot: u16) -> Option<&Link> {
    let (first, _, link) = routes.get(routes.partition_point(|&(_, last, _)| last < slot))?;
    (*first <= slot).then_some(link)
}

/// Sends on the jobs that a server turned back without running them.
async fn resend(topology: Weak<Topology>, mut detours: mpsc::UnboundedReceiver<Detour>) {
    while let Some((mut job, redirect)) = detours.recv().await {
        let Some(topology) = topology.upgrade() else { return };
        job.detours = job.detours.saturating_add(1);
        tokio::spawn(async move {
            if redirect.is_none() || job.detours > REDIRECTS_WITHOUT_PAUSE {
                tokio::time::sleep(TRY_AGAIN_AFTER).await;
            }
            let Some(address) = redirect else { return topology.submit(job) };
            if !job.asking {
                topology.context.reroute.notify_one();
            }
            topology.link_to(address, job.slot..=job.slot).submit(job);
        });
    }
}

async fn follow(topology: Weak<Topology>, context: Arc<Context>) {
    let (mut asker, mut fault) =
        (Asker { context: &context, connections: Mutex::default() }, Fault::default());
    let mut owners = Ranges::new();
    loop {
        let found = asker.owners(&owners).await;
        let Some(topology) = topology.upgrade() else { return };
        match found {
            Ok(found) => {
                fault.clear(&"discovery");
                owners = found;
                topology.publish(owners.clone());
            }
            // The known routes stay: the data servers may be fine.
            Err(error) => {
                fault.report(&"discovery", &error);
                topology.first_attempt.cancel();
            }
        }
        drop(topology);
        tokio::time::sleep(SOONEST_REFRESH).await;
        let _ =
            tokio::time::timeout(REFRESH_EVERY - SOONEST_REFRESH, context.reroute.notified()).await;
    }
}

struct Asker<'a> {
    context: &'a Context,
    connections: Mutex<HashMap<Address, MultiplexedConnection>>,
}

impl Asker<'_> {
    async fn owners(&mut self, known: &Ranges<Address>) -> anyhow::Result<Ranges<Address>> {
        let (Servers::Sentinel { sentinels: seeds, .. } | Servers::Cluster(seeds)) =
            &self.context.target.servers
        else {
            return Ok(known.clone());
        };
        let mut candidates = seeds.clone();
        if self.context.is_cluster() {
            for (_, _, owner) in known {
                if !candidates.contains(owner) {
                    candidates.push(owner.clone());
                }
            }
        }
        self.connections.get_mut().retain(|address, _| candidates.contains(address));
        // Shuffling keeps one server with an outdated view from being believed for long.
        fastrand::shuffle(&mut candidates);
        let mut result = Err(anyhow!("no server to ask"));
        for group in candidates.chunks(ASKED_AT_ONCE) {
            result = select_ok(group.iter().map(|address| Box::pin(self.ask(address))))
                .await
                .map(|won| won.0);
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn ask(&self, address: &Address) -> anyhow::Result<Ranges<Address>> {
        if let Servers::Sentinel { primary, .. } = &self.context.target.servers {
            let mut command = redis::cmd("SENTINEL");
            command.arg("GET-MASTER-ADDR-BY-NAME").arg(primary);
            let found: Option<(String, u16)> =
                self.query(address, Kind::Sentinel, &command).await?;
            let (host, port) = found
                .with_context(|| format!("the Sentinels know no primary named {primary:?}"))?;
            return Ok(vec![(0, u16::MAX, Address::Tcp { host, port })]);
        }
        let ranges: Vec<Vec<Value>> =
            self.query(address, Kind::Data, redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let owners = ranges
            .iter()
            .map(|range| slot_range(range, address).context("CLUSTER SLOTS is malformed"));
        let mut owners = owners.collect::<anyhow::Result<Ranges<_>>>()?;
        anyhow::ensure!(!owners.is_empty(), "the Cluster has no slots assigned");
        owners.sort_unstable_by_key(|&(first, ..)| first);
        Ok(owners)
    }

    async fn query<Reply: FromRedisValue>(
        &self,
        address: &Address,
        kind: Kind,
        command: &Cmd,
    ) -> anyhow::Result<Reply> {
        let kept = self.connections.lock().get(address).cloned();
        let mut connection = match kept {
            Some(connection) => connection,
            None => (self.context.dial)(address.clone(), kind).await?,
        };
        self.connections.lock().insert(address.clone(), connection.clone());
        let reply = command.query_async(&mut connection).await;
        Ok(reply.inspect_err(|_| drop(self.connections.lock().remove(address)))?)
    }
}

fn slot_range(range: &[Value], asked: &Address) -> Option<(u16, u16, Address)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let number = |value| u16::from_redis_value_ref(value).ok();
    let host = match (Option::<String>::from_redis_value_ref(primary.first()?).ok()?, asked) {
        (Some(host), _) if !host.is_empty() => host,
        // A node that does not know its name means the host that was asked.
        (_, Address::Tcp { host, .. }) => host.clone(),
        _ => return None,
    };
    Some((number(first)?, number(last)?, Address::Tcp { host, port: number(primary.get(1)?)? }))
}
