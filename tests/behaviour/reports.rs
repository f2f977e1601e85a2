//! Looking before a request, and reporting its cost after it.

use super::world::{Store, World};
use crate::support::descriptor;
use crate::support::grpc::costing;

super::on_every_store!(
    a_look_at_one_client_changes_nothing_for_another,
    each_admitted_look_opens_one_report,
    a_refused_look_opens_none,
    each_open_report_lapses_after_fifteen_minutes,
    a_report_is_no_refusal_in_either_spelling,
);

const TEN_A_YEAR: &str =
    "[{key: user, rate_limit: {rate: 10/year}}, {key: closed, rate_limit: {rate: 0/s}}]";

fn look(world: &World, entries: &str) -> bool {
    world.send([costing(entries, 0)]).is_ok()
}

/// The units in use and the open reports of the descriptor's last limit.
fn usage(world: &World, entries: &str) -> (u64, u64) {
    world.usage(entries).last().map(|bucket| (bucket.in_use, bucket.open_reports)).unwrap()
}

fn a_look_at_one_client_changes_nothing_for_another(store: Store) {
    let world =
        store.world("[{key: user, rate_limit: [{rate: 10/s, burst: 20}, {rate: 1000/month}]}]");
    assert!(look(&world, "user=carol"));
    (0..200).for_each(|_| drop(world.send([costing("user=bob", 5)])));
    assert_eq!(usage(&world, "user=bob"), (20, 0));
}

fn each_admitted_look_opens_one_report(store: Store) {
    let world = store.world(TEN_A_YEAR);
    assert!(look(&world, "user=a") && look(&world, "user=a"));
    assert!(world.ask("user=a").is_ok());
    assert_eq!(usage(&world, "user=a"), (1, 2), "only a descriptor's own cost closes one");
    let report = |()| {
        world.send([costing("user=a", 8)]);
        usage(&world, "user=a")
    };
    assert_eq!([(); 3].map(report), [(9, 1), (17, 0), (17, 0)]);
}

fn a_refused_look_opens_none(store: Store) {
    let world = store.world(TEN_A_YEAR);
    assert!(!world.send([costing("user=a", 0), descriptor("closed=a")]).is_ok());
    world.send([costing("user=a", 11)]);
    assert_eq!(usage(&world, "user=a"), (0, 0));
}

fn each_open_report_lapses_after_fifteen_minutes(store: Store) {
    let world = store.world(TEN_A_YEAR);
    assert!(look(world.at(7.0), "user=a") && look(world.at(600.0), "user=a"));
    let open = [906.0, 907.0, 1_400.0, 1_500.0].map(|second| usage(world.at(second), "user=a").1);
    assert_eq!(open, [2, 1, 1, 0]);
    world.send([costing("user=a", 11)]);
    assert_eq!(usage(&world, "user=a"), (0, 0));
}

fn a_report_is_no_refusal_in_either_spelling(store: Store) {
    for limit in
        ["rate: 10/year", "rate: 10/year, overdraft: true", "unit: year, requests_per_unit: 10"]
    {
        let world = store.world(&format!("[{{key: user, rate_limit: {{{limit}}}}}]"));
        assert!((0..40).all(|_| look(&world, "user=a")));
        (0..40).for_each(|_| drop(world.send([costing("user=a", 7)])));
        assert!(world.most_refused().is_empty());
        assert!(!look(&world, "user=a") && !world.send([costing("user=a", 7)]).is_ok());
        let metrics = world.metrics();
        assert_eq!(metrics.sum("tollbar_refusals_total", &[]), 2.0, "{limit}");
        for name in ["tollbar_requests_total", "tollbar_decisions_total"] {
            let counts =
                ["ok", "report", "over_limit"].map(|it| metrics.sum(name, &[("result", it)]));
            assert_eq!(counts, [40.0, 40.0, 2.0], "{name} under {limit}");
        }
    }
}
