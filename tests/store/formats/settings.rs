//! Clients' settings as earlier releases stored them.

use std::fs;

use tollbar::limiter::clients::Wanted;
use tollbar::runtime::clock::Clock;

use super::valkey_with;
use crate::behaviour::clients::PLANS;
use crate::behaviour::world::{Store, World};
use crate::support::grpc::runtime;
use crate::support::{Valkey, repo_path};

/// Both fixtures hold a block of `user=blocked`, a block of `user=freed` that was removed, a limit of
/// 3 a day with a burst of 4 for `user=big`, and 7 a month from the 17th in Tokyo for `org=acme`.
fn assert_lasting_settings(world: &World) {
    assert_eq!(world.tally(1, "user=blocked") + &world.tally(1, "user=freed"), "-+");
    assert_eq!(world.tally(5, "user=big"), "++++-");
    assert_eq!(world.tally(8, "plan=free,org=acme,api=a"), "+++++++-");
}

fn over_file(bytes: &[u8], folder: &tempfile::TempDir) -> World {
    let world = Store(None).world(PLANS);
    fs::write(folder.path().join("state.clients"), bytes).unwrap();
    world.limiter.store().journal().open_file(&folder.path().join("state")).unwrap();
    runtime().block_on(world.limiter.clients().upkeep());
    world
}

fn file_fixture() -> Vec<u8> {
    fs::read(repo_path("tests/fixtures/clients-v1.bin")).unwrap()
}

fn over_store(valkey: &Valkey) -> World {
    let world = Store(Some(&valkey.url())).replica(Clock::system(), PLANS);
    runtime().block_on(world.limiter.store().first_attempt());
    runtime().block_on(world.limiter.clients().upkeep());
    world
}

#[test]
fn the_file_of_settings_version_1_opens() {
    let world = over_file(&file_fixture(), &tempfile::tempdir().unwrap());
    assert_lasting_settings(&world);
    // From midnight UTC on the 1st to midnight in Tokyo on the 17th.
    assert_eq!(world.ask("plan=free,org=acme,api=a").reset(), (16 * 24 - 9) * 3_600);
    // It also has a grant of 1, and a lift for a day.
    assert_eq!(world.tally(4, "plan=free,org=granted,api=a"), "+++-");
    assert_eq!(
        world.tally(3, "tier=lifted") + &world.at(86_400.0).tally(2, "tier=lifted"),
        "++++-"
    );
}

#[test]
fn a_write_that_a_crash_cut_short_costs_no_other_setting() {
    let (whole, folder) = (file_fixture(), tempfile::tempdir().unwrap());
    let world = over_file(&whole[..whole.len() - 9], &folder);
    world.set("user=later", Wanted::Block, None);
    let world = over_file(&fs::read(folder.path().join("state.clients")).unwrap(), &folder);
    assert_lasting_settings(&world);
    assert_eq!(world.tally(1, "user=later"), "-");
}

#[test]
#[ignore = "needs valkey-server"]
fn the_journal_version_1_opens() {
    assert_lasting_settings(&over_store(&valkey_with("journal-v1.txt")));
}

#[test]
#[ignore = "needs valkey-server"]
fn lifts_of_store_keys_version_1_open_and_follow_a_replica_that_knows_no_journal() {
    let (valkey, key) = (Valkey::start(), "tollbar:v1:{lifts}");
    let lift = r#"99999999999999 {"descriptor":"tier=a","domain":"edge","reason":"a migration"}"#;
    valkey.cli(&["HSET", key, "5daab3a2e70d00708bf1c71b5a0c8cd6", lift]);
    let world = over_store(&valkey);
    assert_eq!(world.tally(3, "tier=a"), "+++");
    assert_eq!(world.limiter.clients().lifts()[0].labels().reason, "a migration");
    valkey.cli(&["DEL", key]);
    runtime().block_on(world.limiter.clients().upkeep());
    assert_eq!(world.tally(1, "tier=a"), "-");
}
