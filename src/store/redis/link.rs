//! One server's connection: a breaker, and a queue whose jobs are sent in batches.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::connect::{Fault, Kind, connect};
use super::exchange::{Answer, Job, Setback, Ticket, exchange, probe};
use super::{Address, Context};

/// Calls that wait for one server. Further ones fail at once, which bounds memory when it freezes.
const MAX_QUEUED: usize = 16_384;
/// With at most this many jobs in flight, a small batch more is sent at once: the server works on
/// one while the worker answers another and reads a third. Beyond it, jobs wait for a reply.
const WINDOW: usize = 2 * SMALL_BATCH;
const SMALL_BATCH: usize = 32;
/// This many are sent without waiting, which keeps a distant server busy. The server does nothing
/// else during a script call, and takes under a millisecond for them.
const MAX_BATCH: usize = 128;
const MAX_IN_FLIGHT: usize = 8 * MAX_BATCH;
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// A server that passes the probe and then fails real calls is logged once, not at each attempt.
const PROVEN_AFTER: Duration = Duration::from_secs(2);
const PROBE_WHEN_IDLE_FOR: Duration = Duration::from_millis(500);

/// Dropping the last handle closes the connection.
pub struct Link {
    jobs: mpsc::Sender<Job>,
    breaker_open: Arc<AtomicBool>,
}

impl Link {
    /// The breaker starts closed, so that calls wait for the first connection attempt.
    pub fn open(context: &Arc<Context>, address: Address) -> Self {
        let (jobs, queue) = mpsc::channel(MAX_QUEUED);
        let breaker_open = Arc::new(AtomicBool::new(false));
        context.runtime.spawn(maintain(context.clone(), address, queue, breaker_open.clone()));
        Self { jobs, breaker_open }
    }

    pub fn is_up(&self) -> bool {
        !self.breaker_open.load(Relaxed)
    }

    pub fn submit(
        &self,
        ticket: &Arc<Ticket>,
        asking: bool,
    ) -> Result<oneshot::Receiver<Result<Answer, Setback>>, Setback> {
        if !self.is_up() {
            return Err(Setback::Down);
        }
        let (reply, answer) = oneshot::channel();
        let job = Job { ticket: ticket.clone(), asking, reply };
        self.jobs.try_send(job).map_err(|_| Setback::Overloaded)?;
        Ok(answer)
    }
}

async fn maintain(
    context: Arc<Context>,
    address: Address,
    mut queue: mpsc::Receiver<Job>,
    breaker_open: Arc<AtomicBool>,
) {
    let mut fault = Fault::default();
    while !queue.is_closed() {
        let started = tokio::time::Instant::now();
        let session = async {
            let mut connection = connect(&context.target, &address, Kind::Data).await?;
            probe(&context, &mut connection).await?;
            breaker_open.store(false, Relaxed);
            let mut serving = pin!(serve(&context, &address, connection, &mut queue));
            if let Ok(ended) = tokio::time::timeout(PROVEN_AFTER, &mut serving).await {
                return ended;
            }
            fault.clear(&address);
            serving.await
        };
        let Err(error) = session.await else { return };
        breaker_open.store(true, Relaxed);
        fault.report(&address, &error);
        context.reroute.notify_one();
        // Dropping a job tells its caller that the server is down.
        let turn_away = async { while queue.recv().await.is_some() {} };
        let _ = tokio::time::timeout_at(started + RECONNECT_EVERY, turn_away).await;
    }
}

/// Returns when the link is dropped, or with the error that ends the connection.
async fn serve(
    context: &Arc<Context>,
    address: &Address,
    connection: MultiplexedConnection,
    queue: &mut mpsc::Receiver<Job>,
) -> anyhow::Result<()> {
    let (mut exchanges, mut in_flight, mut waiting) = (JoinSet::new(), 0, Vec::new());
    let mut idle_check = tokio::time::interval(PROBE_WHEN_IDLE_FOR);
    idle_check.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut idle = false;
    let result = loop {
        let count = match in_flight {
            ..=WINDOW => waiting.len().min(SMALL_BATCH),
            ..MAX_IN_FLIGHT if waiting.len() == MAX_BATCH => MAX_BATCH,
            _ => 0,
        };
        if count > 0 {
            let sent = exchange(
                context.clone(),
                address.clone(),
                connection.clone(),
                waiting.drain(..count).collect(),
            );
            exchanges.spawn(async move { sent.await.map(|()| count) });
            (in_flight, idle) = (in_flight + count, false);
            continue;
        }
        let room = MAX_BATCH - waiting.len();
        tokio::select! {
            biased;
            Some(ended) = exchanges.join_next() => match ended? {
                Ok(answered) => in_flight -= answered,
                Err(error) => break Err(error.into()),
            },
            received = queue.recv_many(&mut waiting, room), if room > 0 => if received == 0 {
                break Ok(());
            },
            _ = idle_check.tick() => if std::mem::replace(&mut idle, true) {
                let (context, mut connection) = (context.clone(), connection.clone());
                exchanges.spawn(async move { probe(&context, &mut connection).await.map(|()| 0) });
            },
        }
    };
    // Batches that are already sent may still be answered.
    exchanges.detach_all();
    result
}
