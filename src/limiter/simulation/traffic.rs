//! The clients' calls, and what each was told.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::TROUBLED;
use super::faults::some_time;
use super::world::{Client, DOMAIN, Habit, World, pass};
use crate::algorithm::MILLISECOND;
use crate::descriptor::LeaseId;
use crate::limiter::{Descriptor, LeaseCall, Request};
use crate::telemetry::series::Reason;

pub(crate) const TIMEOUT: u64 = 20;
pub(crate) const MAX_COST: u64 = 3;
/// Each is up to three requests of one client, close together.
const BURSTS: usize = 110;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ask {
    Take(u64),
    Refund(u64),
    Look,
    Report(u64),
    /// With the number of its request.
    Acquire(u32),
    Release(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Told {
    Admitted,
    /// A report that did not fit, and is recorded all the same.
    Overdrawn,
    Refused,
    Blocked,
    Failed,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// One for each descriptor.
    pub clients: Vec<usize>,
    pub replica: usize,
    pub ask: Ask,
    pub sent: u64,
    pub answered: u64,
    pub told: Told,
    /// Whether it was decided without the store.
    pub is_alone: bool,
}

/// The calls, in the order of their answers.
pub(crate) async fn send(world: &World, mut random: Rng) -> Vec<Call> {
    let traffic = Traffic { world, calls: RefCell::default() };
    let requests = FuturesUnordered::new();
    for _ in 0..BURSTS {
        let client = random.choice(&world.clients).unwrap();
        let at = random.u64(..TROUBLED.end - TROUBLED.start);
        for _ in 0..random.u8(1..=3) {
            requests.push(traffic.request(client, at + random.u64(..30), random.fork()));
        }
    }
    requests.collect::<()>().await;
    traffic.calls.take()
}

struct Traffic<'a> {
    world: &'a World,
    calls: RefCell<Vec<Call>>,
}

impl Traffic<'_> {
    /// The calls that Envoy makes for one request.
    async fn request(&self, client: &Client, after: u64, mut random: Rng) {
        pass(after).await;
        let [replica, any_replica] = [(); 2].map(|()| random.usize(..self.world.replicas.len()));
        let (cost, id) = (random.u64(1..=MAX_COST), random.u32(..));
        let (first, then) = match client.habit {
            Habit::Refunds if random.bool() => (Ask::Take(cost), Some(Ask::Refund(cost))),
            Habit::LooksAndReports => (Ask::Look, Some(Ask::Report(cost))),
            // Some requests outlast the simulation.
            Habit::HoldsPlaces => {
                (Ask::Acquire(id), (random.u8(..8) > 0).then_some(Ask::Release(id)))
            }
            _ => (Ask::Take(cost), None),
        };
        let mut clients = vec![client.number];
        // The first client's limit is also one that the others share.
        if client.number > 0 && client.habit != Habit::LooksAndReports && random.u8(..5) == 0 {
            clients.push(0);
        }
        let told = self.call(replica, clients, first).await;
        if let Some(then) = then.filter(|_| told == Told::Admitted) {
            pass(some_time(&mut random, 1_000)).await;
            self.call(any_replica, vec![client.number], then).await;
        }
    }

    async fn call(&self, replica: usize, clients: Vec<usize>, ask: Ask) -> Told {
        let lease = |id: u32| LeaseId::of(&id.to_le_bytes());
        let (cost, own_cost, lease) = match ask {
            Ask::Take(cost) => (cost as u32, None, None),
            Ask::Look => (1, Some(0), None),
            Ask::Refund(cost) | Ask::Report(cost) => (1, Some(cost), None),
            Ask::Acquire(id) => (1, None, Some(LeaseCall::Acquire(lease(id)))),
            Ask::Release(id) => (1, None, Some(LeaseCall::Release(lease(id)))),
        };
        let descriptor = |&client: &usize| Descriptor {
            cost: own_cost,
            refund: matches!(ask, Ask::Refund(_)),
            ..self.world.clients[client].descriptor()
        };
        let (descriptors, timeout) =
            (clients.iter().map(descriptor).collect(), TIMEOUT * MILLISECOND);
        let request =
            Request { domain: DOMAIN.into(), descriptors, cost, timeout: Some(timeout), lease };

        let (limiter, sent) = (&self.world.replicas[replica].limiter, self.world.now());
        let (mut deciding, mut is_alone) = (pin!(limiter.decide(&request)), false);
        // The count of misses is the replica's, and only this call can raise it while it is polled.
        let decision = poll_fn(|context| {
            let missed = limiter.store().missed_calls();
            let poll = deciding.as_mut().poll(context);
            is_alone |= limiter.store().missed_calls() > missed;
            poll
        });
        let told = match decision.await {
            Err(_) => Told::Failed,
            Ok(decision) if !decision.is_refused() => Told::Admitted,
            Ok(decision) if decision.is_report => Told::Overdrawn,
            Ok(decision) => match decision.statuses[0].applied().and_then(|it| it.reason) {
                Some(Reason::Blocked) => Told::Blocked,
                _ => Told::Refused,
            },
        };
        let answered = self.world.now();
        self.calls.borrow_mut().push(Call {
            clients,
            replica,

            ask,
            sent,
            answered,
            told,
            is_alone,
        });
        told
    }
}
