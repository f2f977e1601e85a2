//! The chores that run beside the workers.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::limiter::Limiter;
use crate::net::tls;
use crate::runtime::clock::wall_time;
use crate::server::connections::Connections;
use crate::telemetry::logs::SUM_UP_EVERY;

/// A sweep visits every shard in this time, one at a time.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// A change must hold on every replica within a second.
const READ_SETTINGS_EVERY: Duration = Duration::from_millis(400);
const CHORES_EVERY: Duration = Duration::from_secs(1);

/// The chores last until the process exits.
pub(super) fn start(
    limiter: &Arc<Limiter>,
    connections: &Arc<Connections>,
    tls: Option<Arc<tls::Acceptor>>,
) -> std::io::Result<()> {
    // At normal priority: a sweeper that was set aside while holding a shard would stall calls.
    let sweeper = limiter.clone();
    thread::Builder::new().name("sweeper".into()).spawn(move || {
        let table = sweeper.store().table();
        for shard in (0..table.shards()).cycle() {
            thread::sleep(SWEEP_EVERY / table.shards() as u32);
            table.sweep(shard, sweeper.clock().now().steady);
        }
    })?;

    let clock = limiter.clock().clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(CHORES_EVERY).await;
            clock.follow_wall(wall_time());
            tls.iter().for_each(|tls| tls.reload());
        }
    });
    let (for_log, connections) = (limiter.clone(), connections.clone());
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(SUM_UP_EVERY).await;
            sum_up_log(&for_log, &connections);
        }
    });
    // Tasks of their own, because they wait for the store.
    let (for_store, for_clients) = (limiter.clone(), limiter.clone());
    tokio::spawn(async move {
        loop {
            for_store.store().upkeep().await;
            tokio::time::sleep(CHORES_EVERY).await;
        }
    });
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(READ_SETTINGS_EVERY).await;
            for_clients.clients().upkeep().await;
        }
    });
    Ok(())
}

pub(super) fn sum_up_log(limiter: &Limiter, connections: &Connections) {
    limiter.sum_up_log();
    connections.sum_up_log();
}
