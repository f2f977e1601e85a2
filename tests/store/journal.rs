//! Clients' settings are stored data: shared, kept through outages, and put back when lost.

use tollbar::limiter::clients::{ClientError, SettingKind, Wanted};
use tollbar::runtime::clock::Clock;

use crate::behaviour::clients::{PLANS, rate};
use crate::behaviour::world::{Store, World};
use crate::support::grpc::runtime;
use crate::support::{Valkey, eventually};

fn replica(url: &str) -> World {
    let world = Store(Some(url)).replica(Clock::system(), PLANS);
    runtime().block_on(world.limiter.store().first_attempt());
    catch_up(&world);
    world
}

fn catch_up(world: &World) {
    runtime().block_on(world.limiter.clients().upkeep());
}

/// Lifts, blocks, limits and grants.
fn counts(world: &World) -> [usize; 4] {
    SettingKind::ALL.map(|kind| world.limiter.clients().count(kind))
}

#[track_caller]
fn comes_to(world: &World, expected: [usize; 4]) {
    eventually(&format!("the replica has {expected:?}"), || {
        catch_up(world);
        world.limiter.store().problem().is_none() && counts(world) == expected
    });
}

fn set_limits(world: &World, users: std::ops::Range<usize>, count: usize) {
    let resolve =
        |user| world.resolve(&format!("user={user}"), rate(None, &format!("{count}/day")), None);
    let settings = users.map(|user| resolve(user).unwrap()).collect();
    runtime().block_on(world.limiter.clients().set(settings)).unwrap();
}

fn changes_reach_other_replicas(url: &str) {
    let (first, second) = (replica(url), replica(url));
    let block = first.set("user=a", Wanted::Block, None);
    first.set("user=b", Wanted::Lift, Some(1));
    // More than one page.
    set_limits(&first, 0..6_000, 3);
    catch_up(&second);
    assert_eq!((counts(&second), counts(&replica(url))), ([1, 1, 6_000, 0], [1, 1, 6_000, 0]));
    assert_eq!(
        (second.tally(1, "user=a"), second.tally(7, "user=7")),
        ("-".into(), "++++++-".into())
    );
    second.remove(&block);
    catch_up(&first);
    assert_eq!(first.tally(1, "user=a"), "+");
}

#[test]
#[ignore = "needs valkey-server, redis-server-6 and nutcracker"]
fn changes_reach_other_replicas_on_every_store() {
    changes_reach_other_replicas(&Valkey::start().url());
    changes_reach_other_replicas(&Valkey::start_program("redis-server-6", "").url());
    changes_reach_other_replicas(&super::groups::Cluster::start().url());
    changes_reach_other_replicas(&crate::support::proxy::twemproxy("", false).url);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_replica_fetches_changes_and_not_the_list() {
    let valkey = Valkey::start();
    let (first, second) = (replica(&valkey.url()), replica(&valkey.url()));
    set_limits(&first, 0..5_000, 3);
    catch_up(&second);
    first.set("user=a", Wanted::Block, None);
    valkey.cli(&["CONFIG", "RESETSTAT"]);
    catch_up(&second);
    let stats = valkey.cli(&["INFO", "stats"]);
    let sent = stats.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    assert!(sent.unwrap().trim().parse::<u64>().unwrap() < 20_000, "{stats}");
    assert_eq!(counts(&second), [0, 1, 5_000, 0]);
}

#[test]
#[ignore = "needs valkey-server"]
fn an_emptied_store_is_refilled_without_reviving_what_was_removed() {
    let mut valkey = Valkey::start();
    let (aware, behind) = (replica(&valkey.url()), replica(&valkey.url()));
    let removed =
        [aware.set("user=a", Wanted::Block, None), aware.set("user=b", Wanted::Lift, Some(1))];
    aware.set("user=c", Wanted::Block, None);
    aware.set("user=d", Wanted::Lift, Some(1));
    catch_up(&behind);
    removed.iter().for_each(|setting| aware.remove(setting));

    valkey.stop();
    catch_up(&aware);
    assert_eq!((counts(&aware), aware.tally(1, "user=c")), ([1, 1, 0, 0], "-".into()));
    let refused = aware.put(&aware.resolve("user=e", Wanted::Block, None).unwrap());
    assert!(matches!(refused, Err(ClientError::Unchanged)), "{refused:?}");

    // The replica that missed the removals is the first to refill the store.
    valkey.restart();
    comes_to(&behind, [2, 2, 0, 0]);
    comes_to(&aware, [1, 1, 0, 0]);
    comes_to(&behind, [1, 1, 0, 0]);
    let fresh = replica(&valkey.url());
    assert_eq!((counts(&fresh), fresh.tally(1, "user=c")), ([1, 1, 0, 0], "-".into()));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_change_that_is_not_confirmed_has_an_unknown_outcome() {
    let valkey = Valkey::start();
    let world = replica(&valkey.url());
    let block = world.resolve("user=a", Wanted::Block, None).unwrap();
    valkey.freeze();
    // It reads before it writes, so a store that is already frozen is never sent the change.
    assert!(matches!(world.put(&block), Err(ClientError::Unchanged)));
    let journal = world.limiter.store().journal();
    valkey.thaw();
    eventually("the store answers", || {
        runtime().block_on(journal.read(Default::default())).is_ok()
    });
    assert_eq!(counts(&replica(&valkey.url())), [0; 4]);

    valkey.freeze();
    let error = runtime().block_on(journal.append(Vec::new(), Vec::new())).unwrap_err();
    assert!(ClientError::from(error).to_string().contains("the outcome is unknown"));
}

#[test]
#[ignore = "needs valkey-server"]
fn the_journal_does_not_grow_with_repeated_changes() {
    let valkey = Valkey::start();
    let (writer, idle) = (replica(&valkey.url()), replica(&valkey.url()));
    writer.set("user=a", Wanted::Block, None);
    catch_up(&idle);
    (1..=14).for_each(|count| set_limits(&writer, 0..1_000, count));
    eventually("it is rewritten", || {
        catch_up(&writer);
        valkey.cli(&["KEYS", "*:journal:*"]).lines().count() < 5
    });
    for world in [idle, replica(&valkey.url())] {
        comes_to(&world, [0, 1, 1_000, 0]);
    }
    assert_eq!(replica(&valkey.url()).ask("user=7").remaining(), [27]);
}
