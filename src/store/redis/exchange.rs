//! One round trip to a server: jobs become script calls, and the replies become answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisError, ServerErrorKind, Value};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::wire::{self, Batch, Form, Reply};
use super::{Address, Context};
use crate::algorithm::Micros;
use crate::descriptor::BucketId;

pub enum Work {
    Order { buckets: SmallVec<[BucketId; 2]>, form: Form },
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

pub struct Job {
    pub ticket: Arc<Ticket>,
    pub asking: bool,
    pub reply: oneshot::Sender<Result<Answer, Setback>>,
}

/// Loads the script by running it on no orders, which also fails on a server that cannot write.
pub async fn probe(
    context: &Context,
    connection: &mut MultiplexedConnection,
) -> Result<(), RedisError> {
    // Outside a Cluster, a batch has keys of many slots, so the probe checks that those are allowed.
    let buckets: &[_] =
        if context.is_cluster() { &[] } else { &[BucketId([0, 0]), BucketId([1, 0])] };
    let mut command = redis::cmd("EVAL");
    command.arg(wire::SCRIPT).arg(buckets.len());
    for &bucket in buckets {
        context.keys.add_bucket(&mut command, bucket);
    }
    command.arg(Batch::new(None).arguments()).exec_async(connection).await
}

/// Sends `jobs` in one pipeline and answers them.
pub async fn exchange(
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
        probe(&context, &mut connection).await?;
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
            Work::Order { buckets, form } => Some((buckets, form)),
            Work::Command(_) => None,
        })
    };
    let keys: usize = orders().map(|(buckets, _)| buckets.len()).sum();
    let mut command = Cmd::with_capacity(keys + 5, 64 * keys + 256);
    command.arg("EVALSHA").arg(wire::SCRIPT_HASH.as_str()).arg(keys);
    let mut batch = Batch::new(context.clock.is_manual().then(|| context.clock.now().steady));
    for (buckets, form) in orders() {
        for &bucket in buckets {
            context.keys.add_bucket(&mut command, bucket);
        }
        batch.push(form);
    }
    command.arg(batch.arguments());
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
        return Address::tcp(&target, None)
            .map_or(Setback::Refused, |to| Setback::Redirected { to, asking });
    }
    if [NoScript, TryAgain].iter().any(|&kind| error.kind() == kind.into()) {
        return Setback::TryAgain;
    }
    Setback::Refused
}
