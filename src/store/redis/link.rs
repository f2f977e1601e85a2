//! One server's connection: a breaker, and a queue whose jobs are sent in batches.

use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::connect::{Connection, Kind, STORE_TIMEOUT};
use super::context::Context;
use super::exchange::Exchange;
use super::job::{Job, StoreError};
use super::wire::MAX_BATCH;
use super::{evictions, probe};
use crate::net::Address;

/// Calls that wait for one server. Further ones fail at once, which bounds memory when it freezes.
pub const MAX_QUEUED: usize = 16_384;
/// With at most this many jobs in flight, a small batch more is sent at once: the server works on
/// one while the worker answers another and reads a third. Beyond it, only full batches are.
const WINDOW: usize = 2 * SMALL_BATCH;
const SMALL_BATCH: usize = 32;
const MAX_IN_FLIGHT: usize = 8 * MAX_BATCH;
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// A server that passes the probe and then fails real calls is logged once, not at each attempt.
const PROVEN_AFTER: Duration = Duration::from_secs(2);
/// Silence is counted in ticks, so that a pause of this process is not blamed on the server.
const TICK: Duration = Duration::from_millis(100);
const PROBE_WHEN_IDLE_FOR: Duration = Duration::from_millis(500);
/// A frozen server runs what it was sent when it thaws, and only its replies can tell what that
/// charged. This is about how long TCP itself keeps trying.
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Dropping the last handle closes the connection.
pub struct Link {
    jobs: mpsc::Sender<Job>,
    server: Arc<Server>,
}

struct Server {
    context: Arc<Context>,
    address: Address,
    /// Some of its Cluster slots, for the probe's key.
    slots: Mutex<RangeInclusive<u16>>,
    /// While it is set, jobs fail at once.
    is_down: AtomicBool,
    can_evict: AtomicBool,
}

impl Link {
    /// It starts as up, so that calls wait for the first connection attempt.
    pub fn open(context: &Arc<Context>, address: Address, slots: RangeInclusive<u16>) -> Self {
        let (jobs, queue) = mpsc::channel(MAX_QUEUED);
        let (slots, is_down, can_evict) = (slots.into(), false.into(), false.into());
        let server =
            Arc::new(Server { context: context.clone(), address, slots, is_down, can_evict });
        context.runtime.spawn(server.clone().maintain(queue));
        Self { jobs, server }
    }

    pub fn set_slots(&self, slots: RangeInclusive<u16>) {
        *self.server.slots.lock() = slots;
    }

    pub fn is_up(&self) -> bool {
        !self.server.is_down.load(Relaxed)
    }

    pub fn can_evict(&self) -> bool {
        self.server.can_evict.load(Relaxed)
    }

    pub fn submit(&self, job: Job) {
        if self.is_up()
            && let Err(TrySendError::Full(job)) = self.jobs.try_send(job)
        {
            job.fail(StoreError::Overloaded);
        }
    }
}

impl Server {
    async fn maintain(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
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
        // Not at once, or a server that keeps failing would be asked at every reconnection.
        tokio::time::sleep(PROVEN_AFTER).await;
        evictions::watch(&self.context, &self.address, &self.can_evict).await;
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let mut connection = (self.context.dial)(self.address.clone(), Kind::Data).await?;
        self.check_writes(&mut connection).await?;
        probe::check_sharding(&self.context, &mut connection).await?;
        connection.set_response_timeout(LATE_REPLY_TIMEOUT);
        Ok(connection)
    }

    async fn check_writes(&self, connection: &mut Connection) -> redis::RedisResult<()> {
        let slots = self.slots.lock().clone();
        probe::check_writes(&self.context, connection, slots).await
    }

    /// Returns when the link is dropped, or with the error that ends the connection.
    async fn serve(
        self: &Arc<Self>,
        connection: Connection,
        queue: &mut mpsc::Receiver<Job>,
    ) -> anyhow::Result<()> {
        let (mut exchanges, mut in_flight, mut waiting) = (JoinSet::new(), 0, Vec::new());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // Since the last reply, or since the first call after a time with none in flight.
        let mut quiet_for = Duration::ZERO;
        let result = loop {
            let count = match in_flight {
                ..=WINDOW => waiting.len().min(SMALL_BATCH),
                ..MAX_IN_FLIGHT if waiting.len() == MAX_BATCH => MAX_BATCH,
                _ => 0,
            };
            if count > 0 {
                if exchanges.is_empty() {
                    quiet_for = Duration::ZERO;
                }
                let (context, address) = (self.context.clone(), self.address.clone());
                let exchange = Exchange { context, address, connection: connection.clone() };
                let sent = exchange.run(waiting.drain(..count).collect());
                exchanges.spawn(async move { sent.await.map(|()| count) });
                in_flight += count;
                continue;
            }
            let room = MAX_BATCH - waiting.len();
            tokio::select! {
                biased;
                Some(ended) = exchanges.join_next() => match ended? {
                    Ok(answered) => (in_flight, quiet_for) = (in_flight - answered, Duration::ZERO),
                    Err(error) => break Err(error.into()),
                },
                received = queue.recv_many(&mut waiting, room), if room > 0 => if received == 0 {
                    break Ok(());
                },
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
