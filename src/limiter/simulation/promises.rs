//! The promises of `docs/store.md` about each client's calls and bucket.

use anyhow::{Result, ensure};

use super::account::{Account, cost, is_admitted, is_admitted_by_store};
use super::costs::{no_second_allowance, only_told_costs_count, store_is_exact, told_costs_count};
use super::faults::Fault;
use super::traffic::{Ask, Call, TIMEOUT, Told};
use super::world::{DOMAIN, Habit, Replica, World};
use crate::rules::OnStoreFailure::{Allow, Deny, Error, Local};

/// Returns those that are broken.
pub(crate) async fn check(world: &World, faults: &[Fault], calls: &[Call]) -> Vec<String> {
    let mut results: Vec<_> = calls.iter().map(|call| follows_its_policy(world, call)).collect();
    results.extend(world.replicas.iter().map(script_agrees_with_rust));
    for client in &world.clients {
        let replica = &world.replicas[0];
        let stored = replica.usage(client).await;
        let id = replica.limiter.identify(DOMAIN.as_bytes(), &client.descriptor());
        let last_losses = world.last_losses(id.unwrap().unwrap().bucket(&stored.limit));
        let calls = calls.iter().filter(|call| call.clients.contains(&client.number)).collect();
        let account = Account { world, client, faults, calls, stored, last_losses };
        let promises: &[fn(&Account) -> Result<()>] = match client.habit {
            Habit::Takes | Habit::Refunds => {
                &[store_is_exact, no_second_allowance, only_told_costs_count, told_costs_count]
            }
            Habit::LooksAndReports => &[only_told_costs_count, told_costs_count],
            Habit::Refills => &[store_is_exact],
            Habit::Offends => &[store_is_exact, a_block_holds],
            Habit::HoldsPlaces => &[places_are_exact, no_place_is_lost_or_leaked],
            Habit::IsManaged => &[only_told_costs_count],
        };
        let kept = promises.iter().map(|promise| promise(&account));
        results.extend(
            kept.map(|result| result.map_err(|error| error.context(format!("{client:?}")))),
        );
    }
    results.into_iter().filter_map(|result| Some(format!("{:#}", result.err()?))).collect()
}

fn script_agrees_with_rust(replica: &Replica) -> Result<()> {
    let agrees = replica.limiter.scrape().contains("\ntollbar_store_disagreements_total 0\n");
    ensure!(agrees, "the script and Rust came to different verdicts");
    Ok(())
}

fn follows_its_policy(world: &World, call: &Call) -> Result<()> {
    let policies = || call.clients.iter().map(|&client| world.clients[client].policy);
    let has = |wanted| call.is_alone && policies().any(|policy| policy == wanted);
    let is_right = match call.ask {
        Ask::Refund(_) | Ask::Release(_) => call.told == Told::Admitted,
        _ if has(Error) => call.told == Told::Failed || is_managed(world, call),
        _ if has(Deny) => call.told != Told::Admitted || is_managed(world, call),
        _ if has(Allow) && !has(Local) => call.told == Told::Admitted || is_managed(world, call),
        _ => call.told != Told::Failed,
    };
    ensure!(is_right, "against its policy: {call:?}");
    ensure!(call.answered - call.sent < TIMEOUT, "too late: {call:?}");
    Ok(())
}

/// A lift or a block overrules the policy.
fn is_managed(world: &World, call: &Call) -> bool {
    world.clients[call.clients[0]].habit == Habit::IsManaged
}

/// A block holds in the store, and under `local` on each replica that has seen it. Calls during it
/// are no further offences.
fn a_block_holds(account: &Account) -> Result<()> {
    let is_own_block =
        |call: &&&Call| call.told == Told::Blocked && call.clients[0] == account.client.number;
    for blocked in account.calls.iter().filter(is_own_block).filter(|call| !call.is_alone) {
        // A replica repeats a block for 100 ms, even if the store has lost it.
        let is_kept = |until| account.last_emptied(until) + 100 < blocked.sent;
        let passed = account.calls.iter().find(|call| {
            let knows =
                !call.is_alone || call.replica == blocked.replica && account.is_counted(call);
            blocked.answered < call.sent && is_kept(call.answered) && knows && is_admitted(call)
        });
        ensure!(passed.is_none(), "{passed:?} passed after {blocked:?}");
        ensure!(account.stored.offences > 0 || !is_kept(u64::MAX), "no trace of {blocked:?}");
    }
    ensure!(account.stored.offences <= 1, "{} offences in one block", account.stored.offences);
    Ok(())
}

fn release_of<'a>(account: &Account<'a>, call: &Call) -> Option<&'a Call> {
    let Ask::Acquire(id) = call.ask else { return None };
    account.calls.iter().copied().find(|other| other.ask == Ask::Release(id))
}

fn places_are_exact(account: &Account) -> Result<()> {
    for last in account.calls.iter().filter(|call| is_admitted_by_store(call)) {
        let now = last.answered;
        let held = account.sum(cost, |call| {
            let is_running = release_of(account, call).is_none_or(|release| now < release.sent);
            let is_kept = account.last_emptied(now) < call.sent;
            is_admitted_by_store(call) && call.answered <= now && is_running && is_kept
        });
        ensure!(held <= account.stored.limit.count, "{held} places are held after {last:?}");
    }
    Ok(())
}

/// In the end the store has a place for each request that is still running, and no other. A broken
/// connection is no excuse, as an acquire or a release can be sent twice.
fn no_place_is_lost_or_leaked(account: &Account) -> Result<()> {
    let emptied = account.last_emptied(u64::MAX);
    let is_running = |call: &Call| is_admitted(call) && release_of(account, call).is_none();
    let least = account
        .sum(cost, |call| is_running(call) && account.is_counted(call) && emptied < call.sent);
    // The store may lose a release before it learns of the acquire.
    let is_revived = |call: &Call| {
        call.is_alone && release_of(account, call).is_some_and(|release| release.sent <= emptied)
    };
    let most = account.sum(cost, |call| is_running(call) || is_revived(call));
    let held = account.stored.in_use;
    ensure!((least..=most).contains(&held), "{held} places are held, and not {least} to {most}");
    Ok(())
}
