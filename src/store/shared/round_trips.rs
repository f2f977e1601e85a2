//! However many callers there are, and however far away the store is, a call takes one round trip.
//!
//! On paused time, neither the store nor the replica takes any time to work. So all that a call
//! waits for beyond its round trip comes from how the lane gathers batches.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, yield_now};
use tokio::time::Instant;

use super::tests::{Fleet, pass};
use crate::algorithm::{Algorithm, SECOND};

const ROUND_TRIPS_MS: [u64; 3] = [2, 5, 20];

async fn fleet(round_trip_ms: u64) -> Arc<Fleet> {
    let mut fleet = Fleet::start(1, Algorithm::TokenBucket, round_trip_ms).await;
    fleet.timeout = SECOND;
    fleet.into()
}

/// On a bucket of the caller's own.
async fn timed_call(fleet: &Fleet, caller: u64) -> Duration {
    let sent = Instant::now();
    assert!(fleet.call(0, &[caller], 1).await.admitted);
    sent.elapsed()
}

/// Spreads the callers evenly over `span_ms`. Each of them reaches the lane by itself, which is the
/// worst case, and makes `calls` calls one after the other. Returns how long each call took.
async fn waits(round_trip_ms: u64, callers: u64, span_ms: u64, calls: usize) -> Vec<Duration> {
    let (fleet, mut running) = (fleet(round_trip_ms).await, JoinSet::new());
    for caller in 0..callers {
        let fleet = fleet.clone();
        running.spawn(async move {
            let mut waits = Vec::new();
            for _ in 0..calls {
                waits.push(timed_call(&fleet, caller).await);
            }
            waits
        });
        match (caller + 1) * span_ms / callers - caller * span_ms / callers {
            0 => yield_now().await,
            milliseconds => pass(milliseconds).await,
        }
    }
    let waits = running.join_all().await.concat();
    assert_eq!(fleet.missed(), 0);
    waits
}

#[tokio::test(start_paused = true)]
async fn four_in_five_callers_are_decided_in_each_round_trip() {
    for round_trip_ms in ROUND_TRIPS_MS {
        for callers in [16, 160, 1_024] {
            let waits = waits(round_trip_ms, callers, round_trip_ms, 5).await;
            // A caller who never pauses is decided once in each mean wait.
            let mean = waits.iter().sum::<Duration>() / waits.len() as u32;
            let share = Duration::from_millis(round_trip_ms).div_duration_f64(mean);
            let figure = format!("{callers} callers at {round_trip_ms} ms: {:.1}%", 100.0 * share);
            println!("{figure}");
            assert!(share >= 0.8, "{figure}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_of_an_even_stream_waits_out_two_round_trips() {
    for round_trip_ms in ROUND_TRIPS_MS {
        for each_ms in [1, 10, 50] {
            let span_ms = 3 * round_trip_ms;
            let waits = waits(round_trip_ms, each_ms * span_ms, span_ms, 1).await;
            let longest = waits.into_iter().max().unwrap();
            let figure = format!("{each_ms} calls a ms at {round_trip_ms} ms: up to {longest:?}");
            println!("{figure}");
            assert!(longest < Duration::from_millis(2 * round_trip_ms), "{figure}");
        }
    }
}
