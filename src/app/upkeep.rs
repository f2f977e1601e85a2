//! The chores that run beside the workers.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::limiter::Limiter;
use crate::net::tls;
use crate::runtime::clock::wall_time;

/// A sweep visits every shard in this time, one at a time.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// Short, so that folding the queued histogram samples is a small job each time.
const FOLD_SAMPLES_EVERY: Duration = Duration::from_millis(100);
const CHORES_EVERY: Duration = Duration::from_secs(1);

/// The chores last until the process exits.
pub fn start(limiter: &Arc<Limiter>, tls: Option<Arc<tls::Acceptor>>) -> std::io::Result<()> {
    // At normal priority: a sweeper that was set aside while holding a shard would stall calls.
    let sweeper = limiter.clone();
    thread::Builder::new().name("sweeper".into()).spawn(move || {
        let table = sweeper.table();
        for shard in (0..table.shards()).cycle() {
            thread::sleep(SWEEP_EVERY / table.shards() as u32);
            table.sweep(shard, sweeper.clock().now().steady);
        }
    })?;

    let metrics = limiter.metrics().clone();
    tokio::spawn(every(FOLD_SAMPLES_EVERY, move || metrics.upkeep()));
    let clock = limiter.clock().clone();
    tokio::spawn(every(CHORES_EVERY, move || {
        clock.follow_wall(wall_time());
        tls.iter().for_each(|tls| tls.reload());
    }));
    let limiter = limiter.clone();
    tokio::spawn(async move {
        loop {
            limiter.upkeep().await;
            tokio::time::sleep(CHORES_EVERY).await;
        }
    });
    Ok(())
}

async fn every(interval: Duration, chore: impl Fn()) {
    loop {
        tokio::time::sleep(interval).await;
        chore();
    }
}
