//! What all connections to one store share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};

use super::connect::{Connection, Kind};
use super::faults::Faults;
use super::job::Detour;
use super::keys::{self, Keys};
use super::target::{Servers, Target};
use crate::descriptor::BucketId;
use crate::net::Address;
use crate::runtime::clock::Clock;
use crate::store::metrics::StoreMetrics;

/// Opens a connection. Tests put a server in memory here, so that they can run on paused time.
pub(super) type Dial =
    Box<dyn Fn(Address, Kind) -> BoxFuture<'static, anyhow::Result<Connection>> + Send + Sync>;

pub(super) struct Context {
    pub target: Arc<Target>,
    pub dial: Dial,
    pub keys: Keys,
    pub clock: Arc<Clock>,
    pub metrics: StoreMetrics,
    pub faults: Faults,
    /// For all but the workers' own connections.
    pub runtime: Handle,
    pub workers: Vec<Handle>,
    /// Asks the topology to look again.
    pub reroute: Notify,
    pub detours: mpsc::UnboundedSender<Detour>,
    /// Whether one address hides several servers. It counts as true until a probe has told, as
    /// splitting a request is safe on any store.
    pub is_sharding_proxy: AtomicBool,
}

impl Context {
    pub(crate) async fn reuse_or_dial(
        &self,
        kept: Option<Connection>,
        address: &Address,
        kind: Kind,
    ) -> anyhow::Result<Connection> {
        match kept {
            Some(connection) => Ok(connection),
            None => (self.dial)(address.clone(), kind).await,
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.target.servers, Servers::Cluster(_))
    }

    pub(super) fn slot(&self, key: BucketId) -> u16 {
        if self.is_cluster() { keys::slot(key) } else { 0 }
    }

    /// Gives each key its group, and keys of one group can be in one script call. It stays as it is
    /// when a probe ends, or a request's keys could be grouped in two ways and torn apart.
    pub(super) fn grouping(&self) -> impl Fn(BucketId) -> u64 {
        let is_sharding_proxy = self.is_sharding_proxy.load(Relaxed);
        move |key| if is_sharding_proxy { key.0[0] } else { self.slot(key).into() }
    }
}
