//! Blocks that grow longer with each offence.

use tollbar::limiter::clients::Wanted;

use super::world::{Store, World};
use crate::support::grpc::{costing, refunding};

super::on_every_store!(
    each_offence_blocks_for_longer_and_the_last_repeats,
    calls_during_a_block_cost_nothing_and_do_not_extend_it,
    offences_are_forgotten_after_the_last_block_ends,
    retry_after_covers_a_bucket_that_outlasts_the_block,
    only_this_limits_own_refusal_blocks,
    a_report_is_no_offence,
    a_lift_passes_a_block_and_a_reset_clears_it,
);

const LOGINS: &str = "[{key: login, rate_limit: {name: tries, rate: 2/10s, block_for: [1m, 10m, 1h], forget_after: 2h}},
    {key: closed, rate_limit: {rate: 0/s}}]";

/// Calls until it is refused, and returns that refusal's Retry-After.
fn offend(world: &World) -> u64 {
    assert_eq!(world.tally(2, "login=a"), "++");
    let refused = world.ask("login=a");
    assert_eq!(refused.blame(), "tries: blocked");
    refused.retry().unwrap().0
}

fn each_offence_blocks_for_longer_and_the_last_repeats(store: Store) {
    let world = store.world(LOGINS);
    assert_eq!(
        [0.0, 60.0, 660.0, 4_260.0].map(|second| offend(world.at(second))),
        [60, 600, 3_600, 3_600]
    );
    assert!(world.ask("login=b").is_ok() && !world.ask("login=a").is_ok());
    assert_eq!(world.metrics().sum("tollbar_blocks_total", &[("rule", "tries")]), 4.0);
}

fn calls_during_a_block_cost_nothing_and_do_not_extend_it(store: Store) {
    let world = store.world(&LOGINS.replace("name: tries,", "name: tries, overdraft: true,"));
    offend(&world);
    for second in [1, 30, 59] {
        for reply in [world.at(second.into()).ask("login=a"), world.send([costing("login=a", 2)])] {
            assert_eq!(
                (reply.blame(), reply.retry().unwrap().0),
                ("tries: blocked".into(), 60 - second as u64)
            );
        }
        assert!(
            !world.send([costing("login=a", 0)]).is_ok()
                && world.send([refunding("login=a", 0)]).is_ok()
        );
    }
    let usage = &world.usage("login=a")[0];
    assert_eq!((usage.in_use, usage.offences, usage.blocked_for), (0, 1, 1_000_000));
    assert_eq!(world.at(60.0).tally(2, "login=a"), "++");
}

fn offences_are_forgotten_after_the_last_block_ends(store: Store) {
    let world = store.world(LOGINS);
    assert_eq!([0.0, 7_259.0, 15_059.0].map(|second| offend(world.at(second))), [60, 600, 60]);
}

fn retry_after_covers_a_bucket_that_outlasts_the_block(store: Store) {
    let world = store.world(&LOGINS.replace("2/10s", "2/10min"));
    assert_eq!(offend(&world), 300);
    assert!(world.at(300.0).ask("login=a").is_ok());
}

fn only_this_limits_own_refusal_blocks(store: Store) {
    let world = store.world(LOGINS);
    assert_eq!(world.tally(5, "login=a closed=a"), "-----");
    assert_eq!(world.usage("login=a")[0].offences, 0);

    let in_shadow = store.world(&LOGINS.replace("name: tries,", "shadow_mode: true,"));
    for world in [in_shadow, store.world_with(LOGINS, |options| options.shadow = true)] {
        assert_eq!(world.tally(5, "login=a"), "+++++");
        assert_eq!(world.usage("login=a")[0].offences, 0);
    }

    let mut hurried =
        store.world("[{key: login, rate_limit: {rate: 1/10s, queue: 1, block_for: 1h}}]");
    hurried.timeout = Some(2_000_000);
    assert!(hurried.ask("login=a").is_ok());
    assert_eq!(hurried.ask("login=a").blame(), "login: deadline");
    hurried.timeout = None;
    assert!(hurried.at(1.0).ask("login=a").is_ok());
    assert_eq!(hurried.ask("login=a").blame(), "login: blocked", "a full queue is an offence");
}

fn a_report_is_no_offence(store: Store) {
    let world = store.world(LOGINS);
    assert!(world.send([costing("login=a", 0)]).is_ok());
    world.send([costing("login=a", 3)]);
    assert_eq!(world.usage("login=a")[0].offences, 0);
    assert_eq!(world.send([costing("login=a", 0)]).blame(), "tries: blocked");
}

fn a_lift_passes_a_block_and_a_reset_clears_it(store: Store) {
    let world = store.world(LOGINS);
    offend(&world);
    world.reset("login=a");
    assert_eq!(offend(&world), 60);
    world.set("login=a", Wanted::Lift, Some(1));
    assert_eq!(world.tally(5, "login=a"), "+++++");
    assert_eq!(world.at(61.0).tally(5, "login=a"), "+++++");
    assert_eq!(world.usage("login=a")[0].offences, 1);
}
