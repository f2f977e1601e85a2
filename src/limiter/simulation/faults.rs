//! What goes wrong with the store, and with the way to it.

use std::ops::Range;

use fastrand::Rng;

use super::TROUBLED;
use super::world::{World, pass};
use crate::store::redis::mock::Condition;

pub(crate) const MAX_ROUND_TRIP: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// It lasts until the next one. Above 15 ms, most replies are late.
    RoundTrip(u64),
    LosesScripts,
    Stalls,
    /// Connections break, and new ones are refused for a moment or a while.
    Disconnects,
    Restarts,
    RestartsEmpty,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub trouble: Trouble,
    /// Those that it affects.
    pub replicas: Range<usize>,
    pub during: Range<u64>,
}

impl Fault {
    pub(crate) fn is_outage(&self) -> bool {
        !matches!(self.trouble, Trouble::RoundTrip(_) | Trouble::LosesScripts)
    }
}

/// All is well again when it returns.
pub(crate) async fn inflict(world: &World, mut random: Rng) -> Vec<Fault> {
    use Trouble::*;
    // Each kind of trouble excuses something, so most runs leave some kinds out.
    let mut kinds = vec![RoundTrip(0), LosesScripts, Stalls, Disconnects, Restarts, RestartsEmpty];
    kinds.retain(|_| random.u8(..3) > 0);
    let mut faults = Vec::new();
    while let Some(kind) = random.choice(&kinds).filter(|_| world.now() < TROUBLED.end) {
        let trouble = match kind {
            RoundTrip(_) => {
                RoundTrip(random.choice([1, 4, 14, 15, 16, 30, MAX_ROUND_TRIP]).unwrap())
            }
            &other => other,
        };
        let one = random.usize(..world.replicas.len());
        let replicas = match trouble {
            RoundTrip(_) | Stalls | Disconnects if random.bool() => one..one + 1,
            _ => 0..world.replicas.len(),
        };
        let routes = || world.replicas[replicas.clone()].iter().map(|replica| &replica.route);
        let (began, lasts) = (world.now(), some_time(&mut random, 2_500));
        match trouble {
            RoundTrip(time) => routes().for_each(|route| route.set_round_trip(time)),
            LosesScripts => world.store.forget_scripts(),
            Stalls => routes().for_each(|route| route.set(Condition::Frozen)),
            Disconnects | Restarts | RestartsEmpty => {
                // What is sent at this very instant gets on its way first, so that its loss is noted.
                for _ in 0..20 {
                    tokio::task::yield_now().await;
                }
                routes().for_each(|route| route.set(Condition::Stopped));
            }
        }
        if matches!(trouble, Restarts | RestartsEmpty) {
            world.store.forget_scripts();
        }
        if trouble == RestartsEmpty {
            world.store.forget_data();
        }
        pass(lasts).await;
        // A stall may run into the next fault, which then finds much in flight.
        let goes_on = trouble == Stalls && random.u8(..4) == 0;
        faults.push(Fault { trouble, replicas, during: began..world.now() });
        if !goes_on {
            world.replicas.iter().for_each(|replica| replica.route.set(Condition::Running));
            pass(some_time(&mut random, 1_500)).await;
        }
    }
    for replica in &world.replicas {
        replica.route.set(Condition::Running);
        replica.route.set_round_trip(2);
    }
    faults
}

/// Short times are as likely as long ones.
pub(crate) fn some_time(random: &mut Rng, longest: u64) -> u64 {
    let bound = longest >> random.choice([0, 0, 2, 5]).unwrap();
    random.u64(1..=bound)
}
