//! A request whose buckets lie on several Cluster slots or shards, so that no one script call can
//! cover it.
//!
//! Each part is checked and charged by itself. If one is refused, the others have taken what they
//! should not have, and the caller of this module has that taken back. Two things make it rare:
//! a request that is likely to be refused reads first, and leaky buckets go last and one at a time,
//! the fullest first, so that a client's own bucket refuses it before it books a shared one.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::Redis;
use super::batch::{Entry, Mode};
use super::error::StoreError;
use super::job::found_by;
use super::reply::{Effect, Reply, Settled};
use crate::algorithm::{Action, Algorithm, Charge, Extra, Now, Reporting, Role, Settlement};
use crate::store::charges::{Charges, States};

/// The charges of one slot or shard.
#[derive(Default)]
struct Part {
    charges: Charges,
    /// Where each key stands in the whole request.
    positions: Vec<usize>,
    /// The latest call for this part.
    call: Option<(Mode, Result<Box<Settled>, StoreError>)>,
}

impl Part {
    fn has(&self, test: impl Fn(&Charge) -> bool) -> bool {
        self.charges.list.iter().any(test)
    }

    fn books_a_slot(&self) -> bool {
        self.has(|charge| charge.limit.algorithm == Algorithm::LeakyBucket && charge.cost > 0)
    }

    /// Whether it must still run, or be read, once the request is known to be refused.
    fn is_owed_a_call(&self) -> bool {
        match self.call {
            None => true,
            Some((Mode::Peek, _)) => self.has(|charge| {
                charge.action != Action::Take
                    || charge.reporting == Reporting::Closes
                    || charge.extra != Extra::None
            }),
            Some(_) => false,
        }
    }
}

pub(super) struct Parts<'a> {
    redis: &'a Redis,
    whole: &'a Charges,
    parts: Vec<Part>,
    deadline: Instant,
}

impl<'a> Parts<'a> {
    pub(super) fn new(redis: &'a Redis, whole: &'a Charges, deadline: Instant) -> Self {
        let (mut parts, group) = (BTreeMap::<u64, Part>::new(), redis.context.grouping());
        for (position, &key) in whole.keys.iter().enumerate() {
            let part = parts.entry(group(key)).or_default();
            part.positions.push(position);
            part.charges.keys.push(key);
            part.charges.list.extend(whole.list.get(position).copied());
        }
        for Part { charges, positions, .. } in parts.values_mut() {
            let index_of = |position| positions.partition_point(|&earlier| earlier < position);
            for charge in &mut charges.list {
                charge.first = index_of(charge.first);
                charge.reports_at = index_of(charge.reports_at as usize) as u32;
                charge.extra_at = index_of(charge.extra_at as usize) as u32;
                // Whether all quotas are spent is a question for the whole request.
                if charge.role != Role::Required {
                    charge.role = Role::Optional;
                }
            }
        }
        Self { redis, whole, parts: parts.into_values().collect(), deadline }
    }

    /// Runs every part in `mode`, and returns the states that they found.
    pub(super) async fn run_all(mut self, mode: Mode) -> Result<(States, Now), StoreError> {
        self.run(mode, |_, _| true).await;
        self.found()
    }

    /// `expected` is what this replica's last view of the buckets would answer.
    pub(super) async fn charge(mut self, expected: &Settlement) -> Reply {
        let is_in_doubt =
            self.whole.list.iter().zip(&expected.outcomes).any(|(charge, outcome)| {
                // An open report is not taken back, so a look must not open one and then be refused.
                charge.reporting == Reporting::Opens
                    || outcome.shortfall.is_some()
                    || 2 * outcome.remaining < charge.limit.room()
            });
        if is_in_doubt {
            self.run(Mode::Peek, |_, _| true).await;
        }
        self.parts.sort_by_cached_key(|part| {
            let outcomes = part.positions.iter().filter_map(|&at| expected.outcomes.get(at));
            part.books_a_slot().then(|| outcomes.map(|outcome| outcome.remaining).min())
        });
        let first_leaky = self.parts.partition_point(|part| !part.books_a_slot());
        let stages = (first_leaky..self.parts.len()).map(|at| at..at + 1);
        let mut refused_on = None;
        for stage in std::iter::once(0..first_leaky).chain(stages) {
            match self.settle() {
                Ok(so_far) if so_far.settlement.admitted => {
                    self.run(Mode::Settle, |at, _| stage.contains(&at)).await;
                }
                Ok(_) => {
                    refused_on = self.found().ok();
                    self.run(Mode::REFUSED, |_, part| part.is_owed_a_call()).await;
                    break;
                }
                Err(_) => break,
            }
        }
        let settled = self.settle().map(|last| match refused_on {
            // Room that came free after a refusal was not taken, so the refusal stands. But the store
            // saw no offence.
            Some((states, now)) if last.settlement.admitted => {
                let mut whole = self.whole.clone();
                whole.start_no_blocks();
                Settled::new(&whole, states, now)
            }
            _ => last,
        });
        Reply { settled, effects_of_parts: Some(self.effects()) }
    }

    /// Runs the chosen parts, all at once.
    async fn run(&mut self, mode: Mode, is_chosen: impl Fn(usize, &Part) -> bool) {
        let mut calls = Vec::new();
        for (at, part) in self.parts.iter_mut().enumerate() {
            let has_run = part.call.as_ref().is_some_and(|(mode, _)| *mode != Mode::Peek);
            if !has_run && is_chosen(at, part) {
                let entry = Entry { keeps_before: true, ..Entry::new(&part.charges, mode) };
                let mut reply = self.redis.send(entry, self.deadline);
                calls.push(async move { part.call = Some((mode, found_by(&mut reply).await)) });
            }
        }
        join_all(calls).await;
    }

    /// The states found so far, on the clock of the first part that answered. Others are fresh.
    fn found(&self) -> Result<(States, Now), StoreError> {
        let (mut states, mut now) = (smallvec::smallvec![None; self.whole.keys.len()], None);
        for part in &self.parts {
            let Some((_, found)) = &part.call else { continue };
            let found = found.as_ref().map_err(StoreError::clone)?;
            let then = found.now.steady;
            let now = *now.get_or_insert(then);
            for (&position, state) in part.positions.iter().zip(&found.before) {
                states[position] = state.map(|state| state.moved(then, now));
            }
        }
        Ok((states, now.map_or_else(|| self.redis.context.clock.now(), Now::at)))
    }

    fn settle(&self) -> Result<Box<Settled>, StoreError> {
        self.found().map(|(states, now)| Settled::new(self.whole, states, now))
    }

    fn effects(&self) -> Vec<Effect> {
        let mut effects = vec![Effect::None; self.whole.list.len()];
        for Part { charges, positions, call } in &self.parts {
            let own = match call {
                None | Some((Mode::Peek, _)) => continue,
                Some((_, Err(error))) => vec![Effect::of_failure(error); charges.list.len()],
                Some((_, Ok(found))) => found.effects(charges),
            };
            positions.iter().zip(own).for_each(|(&position, effect)| effects[position] = effect);
        }
        effects
    }
}
