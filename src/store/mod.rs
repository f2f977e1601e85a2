//! Where buckets live: in this process's table, or in Valkey or Redis for all replicas.
//!
//! [`Store`] is all that the limiter sees of either.

mod charges;
pub mod journal;
pub mod memory;
mod metrics;
mod note;
pub mod redis;
mod shared;

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::algorithm::{Micros, Now, Settlement};
use crate::runtime::clock::Clock;
use crate::telemetry::Exposition;
pub(crate) use charges::{Charges, States, Terms};
use journal::Journal;
use memory::Table;
pub(crate) use note::Note;
use redis::{Redis, STORE_TIMEOUT, Target};
pub(crate) use shared::Pending;
use shared::Shared;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub max_keys: usize,
    /// How many processes enforce the limits. With `None`, a shared store counts them.
    pub replicas: Option<u32>,
}

impl Options {
    pub const DEFAULT: Self = Self { max_keys: 5_000_000, replicas: None };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the store is unavailable")]
pub struct Unavailable;

/// Most calls are settled at once, and so need no future.
pub enum Settling {
    Done(Settlement),
    /// The charges are on their way; [`Pending::finish`] waits for the answer.
    Pending(Pending),
}

impl Settling {
    #[inline]
    pub async fn finish(&mut self, charges: &mut Charges) -> Result<Settlement, Unavailable> {
        match self {
            Self::Done(settlement) => Ok(settlement.clone()),
            Self::Pending(pending) => pending.finish(charges).await,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// There is no shared store to fail.
    Memory,
    Up,
    /// It is connected, but recent calls were decided without it.
    Slow,
    Down,
}

impl Health {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Up => "up",
            Self::Slow => "slow",
            Self::Down => "down",
        }
    }
}

/// Why limits are not being shared, or may not hold.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Problem {
    pub cause: String,
    pub cure: &'static str,
}

pub struct Store {
    /// The buckets, or this replica's view of those in the shared store.
    table: Arc<Table>,
    clock: Arc<Clock>,
    backend: Backend,
    journal: Journal,
}

enum Backend {
    Memory { replicas: u32 },
    Shared(Arc<Shared>),
}

impl Store {
    pub fn in_memory(options: Options, clock: Arc<Clock>) -> Self {
        let backend = Backend::Memory { replicas: options.replicas.unwrap_or(1) };
        let journal = Journal::new(clock.clone(), None);
        Self { table: Arc::new(Table::new(options.max_keys)), clock, backend, journal }
    }

    /// Connects in the background from each of `workers`, of which there is at least one.
    /// Only settings that could never work are an error.
    pub fn shared(
        options: Options,
        clock: Arc<Clock>,
        target: Target,
        workers: Vec<Handle>,
    ) -> anyhow::Result<Self> {
        Ok(Self::over(Redis::start(target, clock.clone(), workers)?, options, clock))
    }

    pub(crate) fn over(redis: Redis, options: Options, clock: Arc<Clock>) -> Self {
        let table = Arc::new(Table::new(options.max_keys));
        let journal = Journal::new(clock.clone(), Some(redis.clone()));
        let shared = Shared::new(redis, table.clone(), clock.clone(), options.replicas);
        Self { table, clock, backend: Backend::Shared(Arc::new(shared)), journal }
    }

    pub fn clock(&self) -> &Arc<Clock> {
        &self.clock
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Where clients' settings are kept.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Checks all of a request's charges and records those that the verdict allows, as
    /// [`settle`](crate::algorithm::settle) does, so that concurrent calls never over-admit.
    ///
    /// The caller waits for `timeout`, and the answer comes within it. If a shared store cannot give
    /// one, each charge follows its [`Terms`], and the store is later corrected to what the caller
    /// was told. Afterwards each charge's `limit` says which share of it was enforced.
    #[inline]
    pub(crate) fn settle(&self, charges: &mut Charges, timeout: Option<Micros>) -> Settling {
        match &self.backend {
            Backend::Memory { replicas } => {
                charges.divide_among(*replicas);
                Settling::Done(self.table.settle(charges, self.clock.now()))
            }
            Backend::Shared(shared) => match shared.recall(charges) {
                Some(settlement) => Settling::Done(settlement),
                None => Settling::Pending(shared.send(charges, timeout)),
            },
        }
    }

    /// The stored states, and the time on their clock. Charges are divided as by `settle`.
    pub async fn read(&self, charges: &mut Charges) -> Result<(States, Now), Unavailable> {
        match &self.backend {
            Backend::Memory { replicas } => {
                charges.divide_among(*replicas);
                Ok((self.table.read(&charges.keys), self.clock.now()))
            }
            Backend::Shared(shared) => shared.read(charges).await,
        }
    }

    /// Like [`read`](Self::read), but as this replica counts while a shared store is away.
    pub(crate) async fn read_alone(
        &self,
        charges: &mut Charges,
    ) -> Result<(States, Now), Unavailable> {
        match self.shared_backend() {
            Some(shared) => Ok((shared.read_alone(charges), self.clock.now())),
            None => self.read(charges).await,
        }
    }

    /// Makes the buckets fresh.
    pub async fn reset(&self, charges: &Charges) -> Result<(), Unavailable> {
        if let Backend::Shared(shared) = &self.backend {
            shared.reset(charges).await?;
        }
        charges.keys.iter().for_each(|&key| self.table.write(key, None, self.clock.now()));
        Ok(())
    }

    /// Call when the rules change: an answer that was remembered under the old ones may be wrong.
    pub fn forget_refusals(&self) {
        self.shared_backend().inspect(|shared| shared.forget_refusals());
    }

    /// Call about once a second.
    pub async fn upkeep(&self) {
        if let Some(shared) = self.shared_backend() {
            shared.upkeep().await;
        }
    }

    /// Call once, after the last request.
    pub(crate) async fn close(&self) {
        if let Some(shared) = self.shared_backend() {
            shared.close().await;
        }
    }

    pub fn health(&self) -> Health {
        self.shared_backend().map_or(Health::Memory, |shared| shared.health())
    }

    pub fn problem(&self) -> Option<Problem> {
        self.shared_backend()?.problem()
    }

    /// Waits for the first attempt to reach a shared store to end, but for a second at most.
    pub async fn first_attempt(&self) {
        if let Some(shared) = self.shared_backend() {
            let _ = tokio::time::timeout(STORE_TIMEOUT, shared.faults().first_attempt()).await;
        }
    }

    /// Whether a shared store has never worked, and refused in a way that waiting cannot cure.
    pub(crate) fn is_misconfigured(&self) -> bool {
        self.shared_backend().is_some_and(|shared| shared.faults().is_misconfigured())
    }

    /// How many calls were decided without the shared store.
    pub fn missed_calls(&self) -> u64 {
        self.shared_backend().map_or(0, |shared| shared.metrics().missed_calls())
    }

    pub(crate) fn write_metrics(&self, page: &mut Exposition) {
        self.table.write_metrics(page);
        self.shared_backend().inspect(|shared| shared.write_metrics(page));
    }

    fn shared_backend(&self) -> Option<&Arc<Shared>> {
        match &self.backend {
            Backend::Memory { .. } => None,
            Backend::Shared(shared) => Some(shared),
        }
    }
}
