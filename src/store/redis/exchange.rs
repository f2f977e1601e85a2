//! One round trip to a server: jobs become script calls, and the replies become answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::{RedisError, ServerErrorKind, Value};
use tokio::time::Instant;

use super::batch::{Batch, Naming};
use super::connect::Connection;
use super::context::Context;
use super::error::StoreError;
use super::job::{Answer, Job, Work};
use super::probe::{self, Abilities};
use super::replay::Replay;
use super::script::{SCRIPT, SCRIPT_HASH};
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

pub(super) struct Exchange {
    pub context: Arc<Context>,
    pub address: Address,
    pub connection: Connection,
    pub abilities: Abilities,
    /// Of this connection's round trips so far.
    pub quickest_reply: Duration,
}

/// The ways to send charges, each for those that the one before did not run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    /// One call for all slots. It fails while one of them is moving to another node.
    AcrossSlots,
    ByHash,
    InFull,
}

/// Jobs that share one command.
struct Call {
    /// Of its reply, in the pipeline.
    position: usize,
    jobs: usize,
    batch: Option<Batch>,
}

impl Exchange {
    /// Sends `jobs` and answers them. Returns `quickest_reply`.
    /// An error means that the server cannot take charges.
    pub(super) async fn run(mut self, mut jobs: Vec<Job>) -> Result<Duration, RedisError> {
        if self.abilities.crosses_slots && jobs.iter().all(|job| job.detours == 0) {
            jobs = self.send(jobs, Attempt::AcrossSlots).await?;
        }
        let without_script = self.send(jobs, Attempt::ByHash).await?;
        if !without_script.is_empty() {
            // Behind a proxy, only a call with the same first key reaches the server that lacks it.
            self.send(without_script, Attempt::InFull).await?;
            if !self.context.is_sharding_proxy.load(Relaxed) {
                // It may be that a proxy with one shard has gained another.
                probe::check_sharding(&self.context, &mut self.connection).await?;
            }
        }
        Ok(self.quickest_reply)
    }

    /// One pipeline. Returns the jobs that did not run, for the next attempt.
    async fn send(&mut self, mut jobs: Vec<Job>, attempt: Attempt) -> Result<Vec<Job>, RedisError> {
        // Dropping the jobs says that they never ran, which a failure to send them could not.
        if self.connection.is_closed() {
            return Err(std::io::Error::other("it has closed the connection").into());
        }
        let started = Instant::now();
        jobs.extract_if(.., |job| job.deadline < started)
            .for_each(|job| job.fail(StoreError::Expired));
        if jobs.is_empty() {
            return Ok(jobs);
        }
        let (pipeline, calls) = self.pipeline(&mut jobs, attempt);
        let mut replies =
            match self.connection.send_packed_commands(&pipeline, 0, pipeline.len()).await {
                Ok(replies) => replies,
                Err(error) => {
                    jobs.into_iter().for_each(|job| job.fail(StoreError::Lost));
                    return Err(error);
                }
            };
        let took = started.elapsed();
        self.quickest_reply = self.quickest_reply.min(took);
        self.context.metrics.duration.record(took.as_secs_f64());

        let may_run_next_time = |code: &str| {
            let is_elsewhere = ["NOTLOCAL", "MOVED", "ASK", "TRYAGAIN"].contains(&code);
            code == "NOSCRIPT" || is_elsewhere && attempt == Attempt::AcrossSlots
        };
        let (mut jobs, mut not_run, mut failure) = (jobs.into_iter(), Vec::new(), None);
        for call in calls {
            let own = jobs.by_ref().take(call.jobs);
            match replies.get_mut(call.position).map(std::mem::take).unwrap_or_default() {
                Value::ServerError(error) if may_run_next_time(error.code()) => not_run.extend(own),
                Value::ServerError(error) => failure = self.turn_back(own, error).err().or(failure),
                value => self.answer(own, call.batch.as_ref(), &value),
            }
        }
        failure.map_or(Ok(not_run), Err)
    }

    /// Sorts `jobs` into the order of their calls.
    fn pipeline(&self, jobs: &mut [Job], attempt: Attempt) -> (redis::Pipeline, Vec<Call>) {
        let context = &self.context;
        let naming = match attempt {
            Attempt::AcrossSlots => Naming::AcrossSlots,
            _ if context.is_sharding_proxy.load(Relaxed) => Naming::Routed,
            _ => Naming::Declared,
        };
        let group_of = context.grouping();
        let group = |job: &Job| match (job.entry()?, naming) {
            (entry, Naming::Routed) => Some((group_of(entry.charges.keys[0]), job.asking)),
            (_, Naming::Declared) => Some((job.slot.into(), job.asking)),
            (_, Naming::AcrossSlots) => Some((0, false)),
        };
        // The sort is stable, so each bucket's jobs stay in order.
        jobs.sort_by_key(group);
        // A replay does not know the ages of corrections, so other charges cannot follow from it.
        let call_of = |job: &Job| Some((group(job)?, job.entry()?.ages.is_empty()));
        let script = match attempt {
            Attempt::InFull => ["EVAL", SCRIPT.as_str()],
            _ => ["EVALSHA", SCRIPT_HASH.as_str()],
        };
        let (mut pipeline, mut calls) = (redis::Pipeline::new(), Vec::new());
        for own in
            jobs.chunk_by(|left, right| call_of(left).is_some_and(|it| Some(it) == call_of(right)))
        {
            if own[0].asking {
                pipeline.cmd("ASKING");
            }
            let (command, batch) = match &own[0].work {
                Work::Command(command) => (command.clone(), None),
                Work::Charges(_) => {
                    context.metrics.batch_size.record(own.len() as f64);
                    let batch = Batch::new(
                        own.iter().filter_map(Job::entry),
                        naming,
                        self.abilities.has_msetex,
                        &context.clock,
                    );
                    (batch.command(script, &context.keys), Some(batch))
                }
            };
            calls.push(Call { position: pipeline.len(), jobs: own.len(), batch });
            pipeline.add_command(command);
        }
        (pipeline, calls)
    }

    fn answer(
        &self,
        jobs: impl ExactSizeIterator<Item = Job>,
        batch: Option<&Batch>,
        value: &Value,
    ) {
        let mut replay = match (value, batch) {
            (Value::BulkString(reply), Some(batch)) => Replay::new(reply, batch, jobs.len()),
            _ => None,
        };
        for job in jobs {
            let answer = match &job.work {
                Work::Command(_) => Some(Answer::Command(value.clone())),
                Work::Charges(entry) => {
                    replay.as_mut().and_then(|it| it.next_entry(entry)).map(Answer::Charges)
                }
            };
            let _ = job.reply.send(answer.ok_or_else(StoreError::malformed));
        }
        self.context.metrics.disagreements.add(replay.map_or(0, |replay| replay.disagreements));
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
            had_charges |= job.entry().is_some();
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
