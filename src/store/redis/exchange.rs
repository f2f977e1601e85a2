//! One round trip to a server: jobs become script calls, and the replies become answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, RedisError, ServerErrorKind, Value};
use tokio::time::Instant;

use super::connect::Connection;
use super::context::Context;
use super::job::{Answer, Job, StoreError, Work};
use super::keys::routing_key;
use super::probe;
use super::wire::{Batch, Reply, SCRIPT, SCRIPT_HASH};
use crate::net::Address;

/// Errors that come before anything is written. Redis 6 wraps them in one of its own.
const RAN_NOTHING: [&str; 12] = [
    "READONLY",
    "OOM",
    "NOREPLICAS",
    "MISCONF",
    "LOADING",
    "BUSY",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "NOAUTH",
    "NOPERM",
    "CROSSSLOT",
    "UNKNOWNKIND",
];

pub struct Exchange {
    pub context: Arc<Context>,
    pub address: Address,
    pub connection: Connection,
}

#[derive(Clone, Copy)]
enum Script {
    ByHash,
    InFull,
}

impl Exchange {
    /// Sends `jobs` and answers them. An error means that the server cannot take charges.
    pub async fn run(mut self, jobs: Vec<Job>) -> Result<(), RedisError> {
        let without_script = self.send(jobs, Script::ByHash).await?;
        if !without_script.is_empty() {
            // Behind a proxy, only a call with the same first key reaches the server that lacks it.
            self.send(without_script, Script::InFull).await?;
            if !self.context.is_sharding_proxy.load(Relaxed) {
                // It may be that a proxy with one shard has gained another.
                probe::check_sharding(&self.context, &mut self.connection).await?;
            }
        }
        Ok(())
    }

    /// One pipeline. Returns the jobs that did not run because the server lacks the script.
    async fn send(&mut self, mut jobs: Vec<Job>, script: Script) -> Result<Vec<Job>, RedisError> {
        // Dropping the jobs says that they never ran, which a failure to send them could not.
        if self.connection.is_closed() {
            return Err(std::io::Error::other("it has closed the connection").into());
        }
        let started = Instant::now();
        jobs.extract_if(.., |job| job.deadline < started)
            .for_each(|job| job.fail(StoreError::Expired));
        let call_of = |job: &Job| match &job.work {
            Work::Charges { keys, .. } => Some((self.context.group(keys[0]), job.asking)),
            Work::Command(_) => None,
        };
        // The sort is stable, so each bucket's jobs stay in order.
        jobs.sort_by_key(call_of);
        let (mut pipeline, mut calls) = (redis::Pipeline::new(), Vec::new());
        for call in
            jobs.chunk_by(|left, right| call_of(left).is_some_and(|it| Some(it) == call_of(right)))
        {
            if call[0].asking {
                pipeline.cmd("ASKING");
            }
            calls.push((pipeline.len(), call.len()));
            pipeline.add_command(self.command(call, script));
        }
        if calls.is_empty() {
            return Ok(Vec::new());
        }

        let mut replies =
            match self.connection.send_packed_commands(&pipeline, 0, pipeline.len()).await {
                Ok(replies) => replies,
                Err(error) => {
                    jobs.into_iter().for_each(|job| job.fail(StoreError::Lost));
                    return Err(error);
                }
            };
        self.context.metrics.duration.record(started.elapsed().as_secs_f64());

        let (mut jobs, mut without_script, mut failure) = (jobs.into_iter(), Vec::new(), None);
        for (position, length) in calls {
            let call = jobs.by_ref().take(length);
            match replies.get_mut(position).map(std::mem::take).unwrap_or_default() {
                Value::ServerError(error) if error.code() == "NOSCRIPT" => {
                    without_script.extend(call)
                }
                Value::ServerError(error) => {
                    failure = self.turn_back(call, error).err().or(failure)
                }
                value => answer(call, &value),
            }
        }
        failure.map_or(Ok(without_script), Err)
    }

    fn command(&self, call: &[Job], script: Script) -> Cmd {
        let context = &self.context;
        let routing_key = match &call[0].work {
            Work::Command(command) => return command.clone(),
            Work::Charges { keys, .. } => {
                context.is_sharding_proxy.load(Relaxed).then(|| routing_key(keys[0]))
            }
        };
        context.metrics.batch_size.record(call.len() as f64);
        let requests = || {
            call.iter().filter_map(|job| match &job.work {
                Work::Charges { keys, encoded } => Some((keys, encoded)),
                Work::Command(_) => None,
            })
        };
        let keys = routing_key.iter().len() + requests().map(|(keys, _)| keys.len()).sum::<usize>();
        let mut command = Cmd::with_capacity(keys + 5, 64 * keys + 256);
        match script {
            Script::ByHash => command.arg("EVALSHA").arg(SCRIPT_HASH.as_str()),
            Script::InFull => command.arg("EVAL").arg(SCRIPT),
        };
        command.arg(keys);
        routing_key.inspect(|&key| context.keys.add(&mut command, key));
        let manual_time = context.clock.is_manual().then(|| context.clock.now().steady);
        let mut batch = Batch::new(manual_time, routing_key.is_some().into());
        for (keys, encoded) in requests() {
            keys.iter().for_each(|&key| context.keys.add(&mut command, key));
            batch.push(encoded);
        }
        command.arg(batch.arguments());
        command
    }

    /// Redirects or fails a call that got an error. Only failed charges count against the server.
    fn turn_back(
        &self,
        call: impl Iterator<Item = Job>,
        error: redis::ServerError,
    ) -> Result<(), RedisError> {
        let text = format!("{} {}", error.code(), error.details().unwrap_or_default());
        let error = RedisError::from(error);
        let redirect = self.redirect(&error);
        if redirect.is_some() || error.kind() == ServerErrorKind::TryAgain.into() {
            let asking = error.kind() == ServerErrorKind::Ask.into();
            for job in call {
                let _ = self.context.detours.send((Job { asking, ..job }, redirect.clone()));
            }
            return Ok(());
        }
        let mut words = text.split(|character: char| !character.is_ascii_alphabetic());
        let may_have_run = !words.any(|word| RAN_NOTHING.contains(&word));
        let mut had_charges = false;
        for job in call {
            had_charges |= matches!(job.work, Work::Charges { .. });
            job.fail(StoreError::Reply { text: text.clone(), may_have_run });
        }
        if had_charges { Err(error) } else { Ok(()) }
    }

    fn redirect(&self, error: &RedisError) -> Option<Address> {
        let (target, _) = error.redirect_node().filter(|_| self.context.is_cluster())?;
        // A node that does not know its own name sends only a port.
        let host = if target.starts_with(':') { self.address.host() } else { "" };
        Address::tcp(&format!("{host}{target}"), None).ok()
    }
}

fn answer(call: impl ExactSizeIterator<Item = Job>, value: &Value) {
    let mut reply = match value {
        Value::BulkString(bytes) => Reply::new(bytes, call.len()),
        _ => None,
    };
    for job in call {
        let answer = match &job.work {
            Work::Command(_) => Some(Answer::Command(value.clone())),
            Work::Charges { keys, .. } => {
                reply.as_mut().and_then(|reply| reply.next_request(keys.len())).map(Answer::Charges)
            }
        };
        let _ = job.reply.send(answer.ok_or_else(StoreError::malformed));
    }
}
