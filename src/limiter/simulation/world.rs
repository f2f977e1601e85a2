//! The store, the replicas, and the clients with their limits.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::algorithm::{Algorithm, Micros, SECOND};
use crate::descriptor::{BucketId, Entry};
use crate::limiter::{BucketUsage, Descriptor, Limiter, Options};
use crate::rules::{self, OnStoreFailure, SourceFile};
use crate::runtime::clock::Clock;
use crate::store::redis::mock::{Mock, Route};
use crate::store::{self, Store};

pub(crate) const DOMAIN: &str = "simulation";
/// Of each limit that lasts a day.
pub(crate) const COUNT: u64 = 36;
/// No window of a day ends near it, and nor does a slice of one.
const START: Micros = 1_800_000_000 * SECOND;

pub(crate) async fn pass(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

/// How a client is limited, and what it does. Most limits last a day, so that every unit can be
/// accounted for at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Habit {
    Takes,
    /// It gives back the cost of some admitted calls.
    Refunds,
    LooksAndReports,
    /// Its limit lasts a second.
    Refills,
    /// Its limit lasts a second, and a refusal blocks it for an hour.
    Offends,
    HoldsPlaces,
    /// The operator changes its settings.
    IsManaged,
}

/// It has a rule of its own, with one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub number: usize,
    pub habit: Habit,
    pub algorithm: Algorithm,
    pub policy: OnStoreFailure,
}

impl Client {
    fn new(number: usize, habit: Habit, random: &mut Rng) -> Self {
        use OnStoreFailure::{Allow, Deny, Error, Local};
        let algorithm = match (habit, random.choice(Algorithm::ALL).unwrap()) {
            (Habit::HoldsPlaces, _) => Algorithm::Concurrent,
            // Only that takes grants.
            (Habit::IsManaged, _) => Algorithm::FixedWindow,
            (Habit::Refunds, Algorithm::LeakyBucket) => Algorithm::TokenBucket,
            (_, any) => any,
        };
        let policy = random.choice([Local, Local, Local, Allow, Deny, Error]).unwrap();
        Self { number, habit, algorithm, policy }
    }

    fn rule(&self) -> String {
        let Self { number, habit, algorithm, policy } = *self;
        let pacing = if algorithm == Algorithm::LeakyBucket { ", pacing: proxy" } else { "" };
        let limit = match habit {
            Habit::HoldsPlaces => "concurrent: 6".into(),
            Habit::Refills => format!("rate: 6/s, algorithm: {algorithm}"),
            Habit::Offends => format!("rate: 8/s, algorithm: {algorithm}, block_for: [1h]"),
            _ => format!("rate: {COUNT}/day, algorithm: {algorithm}"),
        };
        let policy = format!("{policy:?}").to_lowercase();
        format!("{{key: c{number}, rate_limit: {{{limit}{pacing}, on_store_failure: {policy}}}}}")
    }

    pub(crate) fn descriptor(&self) -> Descriptor {
        vec![Entry::new(format!("c{}", self.number), "a")].into()
    }
}

pub(crate) struct Replica {
    pub limiter: Arc<Limiter>,
    pub route: Arc<Route>,
}

impl Replica {
    /// Its clock is up to a minute ahead of the store's.
    pub(crate) fn start(store: &Arc<Mock>, clients: &[Client], random: &mut Rng) -> Self {
        let clock = Arc::new(Clock::system_from(START + random.u64(..60 * SECOND)));
        let (route, options) = (store.route(), store::Options { max_keys: 1_000, replicas: None });
        route.set_round_trip(2);
        let store = Store::over(route.client(clock.clone()), options, clock);
        let limiter = Arc::new(Limiter::new(Options::DEFAULT, store));
        let rules: Vec<_> = clients.iter().map(Client::rule).collect();
        let text = format!("{{domain: {DOMAIN}, descriptors: [{}]}}", rules.join(", "));
        let files = [SourceFile { name: "rules".into(), text }];
        limiter.install(rules::load(&files, Default::default()).unwrap());

        // As in `app::upkeep`.
        let (for_store, for_clients, late_by) =
            (limiter.clone(), limiter.clone(), random.u64(..100));
        tokio::spawn(async move {
            pass(late_by).await;
            loop {
                for_store.store().upkeep().await;
                pass(1_000).await;
            }
        });
        tokio::spawn(async move {
            pass(4 * late_by).await;
            loop {
                for_clients.clients().upkeep().await;
                pass(400).await;
            }
        });
        Self { limiter, route }
    }

    /// As the store has it.
    pub(crate) async fn usage(&self, client: &Client) -> BucketUsage {
        self.limiter.inspect(DOMAIN.as_bytes(), &client.descriptor()).await.unwrap().remove(0)
    }
}

pub(crate) struct World {
    pub store: Arc<Mock>,
    pub shards: u8,
    pub replicas: Vec<Replica>,
    pub clients: Vec<Client>,
    began: Instant,
}

impl World {
    pub(crate) fn start(random: &mut Rng) -> Self {
        use Habit::*;
        let habits =
            [Takes, Takes, Refunds, LooksAndReports, Refills, Offends, HoldsPlaces, IsManaged];
        let clients: Vec<_> =
            (0..).zip(habits).map(|(number, habit)| Client::new(number, habit, random)).collect();
        let shards = random.choice([1, 1, 3]).unwrap();
        let store = Mock::new(Clock::system_from(START).into(), shards);
        let replicas = (0..random.u8(2..=3)).map(|_| Replica::start(&store, &clients, random));
        Self { replicas: replicas.collect(), store, shards, clients, began: Instant::now() }
    }

    pub(crate) fn now(&self) -> u64 {
        self.time_of(Instant::now())
    }

    fn time_of(&self, instant: Instant) -> u64 {
        (instant - self.began).as_millis() as u64
    }

    /// For each replica, when it last sent something about this bucket whose reply was lost.
    pub(crate) fn last_losses(&self, bucket: BucketId) -> Vec<Option<u64>> {
        let last = |replica: &Replica| Some(self.time_of(replica.route.last_loss(bucket)?));
        self.replicas.iter().map(last).collect()
    }
}
