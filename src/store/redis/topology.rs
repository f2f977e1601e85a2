//! Routes each job to the server that has its slot, and keeps the routes current.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::connect::Kind;
use super::context::Context;
use super::discovery::{Asker, Ranges};
use super::job::{Detour, Job};
use super::link::Link;
use super::sentinel::Sentinels;
use super::target::Servers;
use crate::net::Address;

const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// Redirects and failures prompt a refresh, but no more often than this.
const SOONEST_REFRESH: Duration = Duration::from_millis(100);

/// Long enough for a moving slot's keys to arrive.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(1);
/// Nodes that disagree about a slot would otherwise pass a call back and forth at full speed.
const REDIRECTS_WITHOUT_PAUSE: u8 = 2;

pub(super) struct Topology {
    context: Arc<Context>,
    routes: ArcSwap<Ranges<Arc<Link>>>,
    links: Mutex<HashMap<Address, Arc<Link>>>,
    /// Fires when the first attempt to find the servers has ended, well or badly.
    first_attempt: CancellationToken,
}

impl Topology {
    pub(super) fn start(
        context: Arc<Context>,
        detours: mpsc::UnboundedReceiver<Detour>,
    ) -> Arc<Self> {
        let topology = Arc::new(Self {
            context: context.clone(),
            routes: ArcSwap::default(),
            links: Mutex::default(),
            first_attempt: CancellationToken::new(),
        });
        context.runtime.spawn(resend(Arc::downgrade(&topology), detours));
        let (follower, shared) = (Arc::downgrade(&topology), context.clone());
        match context.target.servers.clone() {
            Servers::Single(address) => topology.publish(&vec![(0, u16::MAX, address)]),
            Servers::Sentinel { sentinels, primary } => {
                context.runtime.spawn(follow_sentinels(follower, shared, sentinels, primary));
            }
            Servers::Cluster(seeds) => {
                context.runtime.spawn(follow_cluster(follower, shared, seeds));
            }
        }
        topology
    }

    /// Queues a job for the server that has its slot.
    pub(crate) fn submit(self: &Arc<Self>, job: Job) {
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

    pub(super) fn is_up(&self) -> bool {
        let routes = self.routes.load();
        !routes.is_empty() && routes.iter().all(|(_, _, link)| link.is_up())
    }

    pub(crate) fn can_evict(&self) -> bool {
        self.routes.load().iter().any(|(_, _, link)| link.can_evict())
    }

    pub(crate) fn is_up_for(&self, slot: u16) -> bool {
        owner(&self.routes.load(), slot).is_some_and(Link::is_up)
    }

    /// After a failure the known routes stay, as the data servers may be fine.
    fn update(&self, owners: &mut Ranges<Address>, found: anyhow::Result<Ranges<Address>>) {
        match found {
            Ok(found) => {
                self.context.faults.clear(&"discovery");
                *owners = found;
            }
            Err(error) => self.context.faults.report(&"discovery", &error),
        }
        self.publish(owners);
    }

    fn publish(&self, owners: &Ranges<Address>) {
        self.links.lock().retain(|address, _| owners.iter().any(|(_, _, owner)| owner == address));
        let routes = owners.iter().cloned().map(|(first, last, owner)| {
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

async fn follow_cluster(topology: Weak<Topology>, context: Arc<Context>, seeds: Vec<Address>) {
    let (asker, mut owners) = (Asker::new(&context, Kind::Data), Ranges::new());
    while topology.strong_count() > 0 {
        let found = asker.slot_owners(&seeds, &owners).await;
        topology.upgrade().inspect(|topology| topology.update(&mut owners, found));
        next_refresh(&context).await;
    }
}

async fn follow_sentinels(
    topology: Weak<Topology>,
    context: Arc<Context>,
    addresses: Vec<Address>,
    name: String,
) {
    let (mut sentinels, mut owners) = (Sentinels::start(&context, &addresses, &name), Vec::new());
    while let Some(is_up) = topology.upgrade().map(|topology| topology.is_up()) {
        let found = sentinels.primary(owners.first().map(|(_, _, owner)| owner), is_up).await;
        let found = found.map(|primary| vec![(0, u16::MAX, primary)]);
        topology.upgrade().inspect(|topology| topology.update(&mut owners, found));
        tokio::select! {
            () = next_refresh(&context) => {}
            () = sentinels.announcement() => {}
        }
    }
}

async fn next_refresh(context: &Context) {
    tokio::time::sleep(SOONEST_REFRESH).await;
    let _ = tokio::time::timeout(REFRESH_EVERY - SOONEST_REFRESH, context.reroute.notified()).await;
}
