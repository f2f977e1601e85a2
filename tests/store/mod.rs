//! Replicas that share Valkey or Redis, and what happens when it fails.

mod access;
mod batches;
mod blocks;
mod exactness;
mod failover;
mod formats;
pub mod groups;
mod journal;
mod kinds;
mod late;
mod outage;
mod places;
mod recovery;
mod sentinel;
mod traffic;

use crate::support::{Answer, Tollbar, TollbarBuilder, Valkey, eventually};

/// Nothing refills while a test runs.
const RULES: &str = "
domain: edge
descriptors:
  - {key: user, rate_limit: {rate: 10/year}}
  - {key: roomy, rate_limit: {rate: 1000000/year}}
";

fn replica(url: &str) -> TollbarBuilder {
    Tollbar::builder().rules(RULES).flag("--store", url)
}

fn degraded(tollbar: &Tollbar) -> f64 {
    tollbar.metrics().sum("tollbar_degraded_decisions_total", &[])
}

/// Waits until calls for many different keys are all decided by the store.
#[track_caller]
fn wait_until_counting(tollbar: &Tollbar) {
    let client = tollbar.client();
    eventually("the store decides again", || {
        let before = degraded(tollbar);
        (0..30).all(|key| client.ask("edge", &[&format!("roomy={key}")]).is_ok())
            && degraded(tollbar) == before
    });
}

/// How many times the server has run the script that settles charges.
fn script_calls(valkey: &Valkey) -> u64 {
    calls_of(valkey, "evalsha")
}

fn calls_of(valkey: &Valkey, command: &str) -> u64 {
    let stats = valkey.cli(&["info", "commandstats"]);
    let rest = stats.split(&format!("cmdstat_{command}:calls=")).nth(1);
    rest.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
}
