//! One worker's connection to one server: a breaker, and a queue whose jobs are sent in batches.

use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::batch::MAX_BATCH;
use super::connect::{Connection, Kind, STORE_TIMEOUT};
use super::context::Context;
use super::evictions;
use super::exchange::Exchange;
use super::job::Job;
use super::probe::{self, Abilities};
use crate::net::Address;

/// A server that has answered within this time is near: its CPU, not the network, bounds its speed.
const NEAR: Duration = Duration::from_micros(500);
/// A near server gets small batches while at most this many jobs are in flight: it works on one while
/// the worker answers another and reads a third. With more, each would wait for the other in turn.
const NEAR_WINDOW: usize = 2 * SMALL_BATCH;
const SMALL_BATCH: usize = 32;
/// Any other server gets jobs at once while it has fewer batches in flight than this.
const FAR_WINDOW: usize = 16;
/// Beyond the window, jobs gather into a full batch, but only for this long. So nobody waits out two
/// round trips.
const GATHER_FOR: Duration = Duration::from_millis(1);
/// More would only wait in a server that has stalled, and be charged too late.
const MAX_IN_FLIGHT: usize = 32 * MAX_BATCH;
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// A server that passes the probe and then fails real calls is logged once, not at each attempt.
const PROVEN_AFTER: Duration = Duration::from_secs(2);
/// Silence is counted in ticks, so that a pause of this process is not blamed on the server.
const TICK: Duration = Duration::from_millis(100);
const PROBE_WHEN_IDLE_FOR: Duration = Duration::from_millis(500);
/// A frozen server runs what it was sent when it thaws, and only its replies can tell what that
/// charged. This is about how long TCP itself keeps trying.
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Lane {
    pub context: Arc<Context>,
    pub address: Address,
    /// Some of the server's Cluster slots, for the probes' keys.
    pub slots: Mutex<RangeInclusive<u16>>,
    /// While it is set, jobs fail at once.
    pub is_down: AtomicBool,
    /// Set in the one lane that watches for evictions.
    pub can_evict: Option<AtomicBool>,
}

impl Lane {
    /// Connects and reconnects, until the queue is closed.
    pub(crate) async fn maintain(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let faults = &self.context.faults;
        while !queue.is_closed() {
            let started = tokio::time::Instant::now();
            let session = async {
                let connection = self.connect().await?;
                self.is_down.store(false, Relaxed);
                faults.note_reached();
                let _watching =
                    AbortOnDropHandle::new(tokio::spawn(self.clone().watch_evictions()));
                let mut serving = pin!(self.serve(connection, &mut queue));
                if let Ok(ended) = tokio::time::timeout(PROVEN_AFTER, &mut serving).await {
                    return ended;
                }
                faults.clear(&self.address);
                serving.await
            };
            let Err(error) = session.await else { break };
            self.is_down.store(true, Relaxed);
            faults.report(&self.address, &error);
            self.context.reroute.notify_one();
            // Dropping a job tells its caller that the server is down.
            let turn_away = async { while queue.recv().await.is_some() {} };
            let _ = tokio::time::timeout_at(started + RECONNECT_EVERY, turn_away).await;
        }
        faults.forget(&self.address);
    }

    async fn watch_evictions(self: Arc<Self>) {
        let Some(can_evict) = &self.can_evict else { return };
        // Not at once, or a server that keeps failing would be asked at every reconnection.
        tokio::time::sleep(PROVEN_AFTER).await;
        evictions::watch(&self.context, &self.address, can_evict).await;
    }

    async fn connect(&self) -> anyhow::Result<(Connection, Abilities)> {
        let mut connection = (self.context.dial)(self.address.clone(), Kind::Data).await?;
        self.check_writes(&mut connection).await?;
        probe::check_sharding(&self.context, &mut connection).await?;
        let slots = self.slots.lock().clone();
        let abilities = probe::abilities(&self.context, &mut connection, slots).await;
        connection.set_response_timeout(LATE_REPLY_TIMEOUT);
        Ok((connection, abilities))
    }

    async fn check_writes(&self, connection: &mut Connection) -> redis::RedisResult<()> {
        let slots = self.slots.lock().clone();
        probe::check_writes(&self.context, connection, slots).await
    }

    /// Returns when the link is dropped, or with the error that ends the connection.
    async fn serve(
        self: &Arc<Self>,
        (connection, abilities): (Connection, Abilities),
        queue: &mut mpsc::Receiver<Job>,
    ) -> anyhow::Result<()> {
        let (mut exchanges, mut in_flight, mut waiting) = (JoinSet::new(), 0, Vec::new());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // Since the last reply, or since the first call after a time with none in flight.
        let mut quiet_for = Duration::ZERO;
        let mut quickest_reply = Duration::MAX;
        let (mut gathering, mut has_gathered) = (None, false);
        let result = loop {
            let count = match quickest_reply < NEAR {
                _ if in_flight >= MAX_IN_FLIGHT => 0,
                true if in_flight <= NEAR_WINDOW => waiting.len().min(SMALL_BATCH),
                false if exchanges.len() < FAR_WINDOW => waiting.len(),
                _ if has_gathered || waiting.len() == MAX_BATCH => waiting.len(),
                _ => 0,
            };
            if count > 0 {
                (gathering, has_gathered) = (None, false);
                if exchanges.is_empty() {
                    quiet_for = Duration::ZERO;
                }
                let (context, address) = (self.context.clone(), self.address.clone());
                let exchange = Exchange {
                    context,
                    address,
                    connection: connection.clone(),
                    abilities,
                    quickest_reply,
                };
                let sent = exchange.run(waiting.drain(..count).collect());
                exchanges.spawn(async move { sent.await.map(|took| (count, took)) });
                in_flight += count;
                continue;
            }
            if !waiting.is_empty() && !has_gathered && gathering.is_none() {
                gathering = Some(Box::pin(tokio::time::sleep(GATHER_FOR)));
            }
            let room = MAX_BATCH - waiting.len();
            tokio::select! {
                biased;
                Some(ended) = exchanges.join_next() => match ended? {
                    Ok((answered, took)) => {
                        (in_flight, quiet_for) = (in_flight - answered, Duration::ZERO);
                        quickest_reply = quickest_reply.min(took);
                    }
                    Err(error) => break Err(error.into()),
                },
                received = queue.recv_many(&mut waiting, room), if room > 0 => if received == 0 {
                    break Ok(());
                },
                Some(()) = OptionFuture::from(gathering.as_mut()) => (gathering, has_gathered) = (None, true),
                _ = ticks.tick() => {
                    quiet_for += TICK;
                    if exchanges.is_empty() && quiet_for > PROBE_WHEN_IDLE_FOR {
                        quiet_for = Duration::ZERO;
                        let (server, mut connection) = (self.clone(), connection.clone());
                        exchanges.spawn(async move { server.check_writes(&mut connection).await.map(|()| (0, Duration::MAX)) });
                    } else if quiet_for > STORE_TIMEOUT {
                        break Err(anyhow!("it has not answered for a second"));
                    }
                }
            }
        };
        // Batches that are already sent go on waiting for their replies.
        exchanges.detach_all();
        result
    }
}
