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
use super::exchange::Exchange;
use super::job::Job;
use super::{evictions, probe};
use crate::net::Address;

/// With this few batches in flight, the next is kept small: the server works on one while the worker
/// answers another and reads a third.
const FEW_BATCHES: usize = 3;
const SMALL_BATCH: usize = 32;
/// With this many in flight, jobs gather for a moment, so that a busy server gets larger batches. It
/// ends with the next reply or after [`GATHER_FOR`], so a distant server costs nobody two round trips.
const MANY_BATCHES: usize = 16;
const GATHER_FOR: Duration = Duration::from_millis(1);
/// More would only wait in a server that has stalled, and be charged too late.
const MAX_IN_FLIGHT: usize = 32 * MAX_BATCH;
/// Keys in fewer slots than this take too long to find, and prove too little.
const MIN_PROBED_SLOTS: usize = 64;
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// A server that passes the probe and then fails real calls is logged once, not at each attempt.
const PROVEN_AFTER: Duration = Duration::from_secs(2);
/// Silence is counted in ticks, so that a pause of this process is not blamed on the server.
const TICK: Duration = Duration::from_millis(100);
const PROBE_WHEN_IDLE_FOR: Duration = Duration::from_millis(500);
/// A frozen server runs what it was sent when it thaws, and only its replies can tell what that
/// charged. This is about how long TCP itself keeps trying.
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub struct Lane {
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
    pub async fn maintain(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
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

    /// Also returns whether one script call may use any of the server's slots.
    async fn connect(&self) -> anyhow::Result<(Connection, bool)> {
        let mut connection = (self.context.dial)(self.address.clone(), Kind::Data).await?;
        self.check_writes(&mut connection).await?;
        probe::check_sharding(&self.context, &mut connection).await?;
        let slots = self.slots.lock().clone();
        let crosses_slots = self.context.is_cluster()
            && slots.len() >= MIN_PROBED_SLOTS
            && probe::crosses_slots(&self.context, &mut connection, slots).await;
        connection.set_response_timeout(LATE_REPLY_TIMEOUT);
        Ok((connection, crosses_slots))
    }

    async fn check_writes(&self, connection: &mut Connection) -> redis::RedisResult<()> {
        let slots = self.slots.lock().clone();
        probe::check_writes(&self.context, connection, slots).await
    }

    /// Returns when the link is dropped, or with the error that ends the connection.
    async fn serve(
        self: &Arc<Self>,
        (connection, crosses_slots): (Connection, bool),
        queue: &mut mpsc::Receiver<Job>,
    ) -> anyhow::Result<()> {
        let (mut exchanges, mut in_flight, mut waiting) = (JoinSet::new(), 0, Vec::new());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // Since the last reply, or since the first call after a time with none in flight.
        let mut quiet_for = Duration::ZERO;
        let (mut gathering, mut has_gathered) = (None, false);
        let result = loop {
            let count = match exchanges.len() {
                _ if in_flight >= MAX_IN_FLIGHT => 0,
                ..FEW_BATCHES => waiting.len().min(SMALL_BATCH),
                MANY_BATCHES.. if waiting.len() < MAX_BATCH && !has_gathered => 0,
                _ => waiting.len(),
            };
            if count > 0 {
                (gathering, has_gathered) = (None, false);
                if exchanges.is_empty() {
                    quiet_for = Duration::ZERO;
                }
                let (context, address) = (self.context.clone(), self.address.clone());
                let exchange =
                    Exchange { context, address, connection: connection.clone(), crosses_slots };
                let sent = exchange.run(waiting.drain(..count).collect());
                exchanges.spawn(async move { sent.await.map(|()| count) });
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
                    Ok(answered) => {
                        (in_flight, quiet_for) = (in_flight - answered, Duration::ZERO);
                        has_gathered = !waiting.is_empty();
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
                        exchanges.spawn(async move { server.check_writes(&mut connection).await.map(|()| 0) });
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
