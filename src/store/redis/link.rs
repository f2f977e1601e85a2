//! One server's connection: a breaker, and a queue whose jobs share script calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisError, ServerErrorKind, Value};
use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::connect::{Fault, Kind, connect};
use super::wire::{self, Reply};
use super::{Address, Context};
use crate::algorithm::Micros;
use crate::descriptor::BucketId;

/// Calls that wait for one server. Further ones fail at once, which bounds memory when it freezes.
const MOST_QUEUED: usize = 16_384;
/// With fewer jobs than this in flight, more are sent at once. Beyond it they wait for a reply, so
/// that the server works on one batch while the worker answers the calls of the last.
const WINDOW: usize = 64;
/// This many are sent without waiting, which keeps a distant server busy. The server does nothing
/// else during a script call, and takes under a millisecond for them.
const LARGEST_BATCH: usize = 128;
const MOST_IN_FLIGHT: usize = 8 * LARGEST_BATCH;
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
const PROBE_WHEN_IDLE_FOR: Duration = Duration::from_millis(500);

pub enum Work {
    /// An order as [`wire::encode`] packs it.
    Order {
        buckets: SmallVec<[BucketId; 2]>,
        packed: Vec<u8>,
    },
    Command(Cmd),
}

pub struct Ticket {
    pub work: Work,
    pub slot: u16,
    /// Set from sending until the server says that it ran nothing. While it is set, the work may
    /// have been done, and must not be sent again.
    pub maybe_done: AtomicBool,
}

pub enum Answer {
    Order { now: Micros, values: SmallVec<[u8; 104]> },
    Command(Value),
}

#[derive(Clone, Debug)]
pub enum Setback {
    /// Another Cluster node has the slot; only for this call if `asking`.
    Redirected {
        to: Address,
        asking: bool,
    },
    /// Nothing ran, and the same server may accept the work in a moment.
    TryAgain,
    Down,
    Overloaded,
    Refused,
}

struct Job {
    ticket: Arc<Ticket>,
    asking: bool,
    reply: oneshot::Sender<Result<Answer, Setback>>,
}

/// Dropping the last handle closes the connection.
pub struct Link {
    jobs: mpsc::Sender<Job>,
    breaker_open: Arc<AtomicBool>,
}

impl Link {
    /// The breaker starts closed, so that calls wait for the first connection attempt.
    pub fn open(context: &Arc<Context>, address: Address) -> Self {
        let (jobs, queue) = mpsc::channel(MOST_QUEUED);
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
            probe(&mut connection).await?;
            breaker_open.store(false, Relaxed);
            fault.clear(&address);
            serve(&context, &address, connection, &mut queue).await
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

/// Loads the script by running it on no orders, which also fails on a server that cannot write.
async fn probe(connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
    redis::cmd("EVAL")
        .arg(wire::SCRIPT)
        .arg(0)
        .arg(wire::batch_header(None))
        .exec_async(connection)
        .await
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
            ..WINDOW => waiting.len().min(WINDOW),
            ..MOST_IN_FLIGHT if waiting.len() == LARGEST_BATCH => LARGEST_BATCH,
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
        let room = LARGEST_BATCH - waiting.len();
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
                let mut connection = connection.clone();
                exchanges.spawn(async move { probe(&mut connection).await.map(|()| 0) });
            },
        }
    };
    // Batches that are already sent may still be answered.
    exchanges.detach_all();
    result
}

/// Sends `jobs` in one pipeline and answers them.
async fn exchange(
    context: Arc<Context>,
    address: Address,
    mut connection: MultiplexedConnection,
    mut jobs: Vec<Job>,
) -> Result<(), RedisError> {
    // A caller that gave up has been answered some other way.
    jobs.retain(|job| !job.reply.is_closed());
    jobs.sort_by_key(|job| job.ticket.slot);
    let share_a_call = |left: &Job, right: &Job| {
        matches!((&left.ticket.work, &right.ticket.work), (Work::Order { .. }, Work::Order { .. }))
            && (left.ticket.slot, left.asking) == (right.ticket.slot, right.asking)
    };
    let mut pipeline = redis::Pipeline::new();
    let mut calls = Vec::new();
    for call in jobs.chunk_by(share_a_call) {
        if call[0].asking {
            pipeline.cmd("ASKING");
        }
        calls.push((pipeline.len(), call.len()));
        pipeline.add_command(command(&context, call));
        call.iter().for_each(|job| job.ticket.maybe_done.store(true, Relaxed));
    }
    if calls.is_empty() {
        return Ok(());
    }

    let started = Instant::now();
    let mut replies = connection.send_packed_commands(&pipeline, 0, pipeline.len()).await?;
    context.metrics.duration.record(started.elapsed());

    let (mut jobs, mut result, mut script_lost) = (jobs.into_iter(), Ok(()), false);
    for (position, length) in calls {
        let call = jobs.by_ref().take(length);
        let error = match replies.get_mut(position).map(std::mem::take) {
            Some(Value::ServerError(error)) => RedisError::from(error),
            reply => {
                answer(call, reply.unwrap_or_default());
                continue;
            }
        };
        script_lost |= error.kind() == ServerErrorKind::NoScript.into();
        let setback = setback(&context, &error, &address);
        // A script that failed midway gives a plain ERR; every other code comes before it runs.
        let maybe_done = error.kind() == ServerErrorKind::ResponseError.into();
        for job in call {
            job.ticket.maybe_done.store(maybe_done, Relaxed);
            let _ = job.reply.send(Err(setback.clone()));
        }
        if matches!(setback, Setback::Refused) {
            result = Err(error);
        }
    }
    if script_lost {
        probe(&mut connection).await?;
    }
    result
}

fn command(context: &Context, call: &[Job]) -> Cmd {
    if let Work::Command(command) = &call[0].ticket.work {
        return command.clone();
    }
    context.metrics.batch_size.record(call.len() as f64);
    let orders = || {
        call.iter().filter_map(|job| match &job.ticket.work {
            Work::Order { buckets, packed } => Some((buckets, packed)),
            Work::Command(_) => None,
        })
    };
    let keys: usize = orders().map(|(buckets, _)| buckets.len()).sum();
    let mut command = Cmd::with_capacity(keys + 4, 160 * keys + 80);
    command.arg("EVALSHA").arg(wire::SCRIPT_HASH.as_str()).arg(keys);
    let mut batch =
        wire::batch_header(context.clock.is_manual().then(|| context.clock.now().steady));
    for (buckets, packed) in orders() {
        for &bucket in buckets {
            command.arg(context.keys.bucket(bucket).as_slice());
        }
        batch.extend_from_slice(packed);
    }
    command.arg(batch);
    command
}

fn answer(call: impl Iterator<Item = Job>, value: Value) {
    let mut reply = match &value {
        Value::BulkString(bytes) => Reply::new(bytes),
        _ => None,
    };
    for job in call {
        let answer = match &job.ticket.work {
            Work::Command(_) => Some(Answer::Command(value.clone())),
            Work::Order { buckets, .. } => reply.as_mut().and_then(|reply| {
                let values = SmallVec::from_slice(reply.next_order(buckets.len())?);
                Some(Answer::Order { now: reply.now, values })
            }),
        };
        let _ = job.reply.send(answer.ok_or(Setback::Refused));
    }
}

fn setback(context: &Context, error: &RedisError, from: &Address) -> Setback {
    use ServerErrorKind::{Ask, NoScript, TryAgain};
    if let Some((target, _)) = error.redirect_node().filter(|_| context.is_cluster()) {
        // A node that does not know its own name sends only a port.
        let target = match from {
            Address::Tcp { host, .. } if target.starts_with(':') => format!("{host}{target}"),
            _ => target.to_owned(),
        };
        let asking = error.kind() == Ask.into();
        return Address::parse(&target, 6379)
            .map_or(Setback::Refused, |to| Setback::Redirected { to, asking });
    }
    if [NoScript, TryAgain].iter().any(|&kind| error.kind() == kind.into()) {
        return Setback::TryAgain;
    }
    Setback::Refused
}
