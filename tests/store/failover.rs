//! Counting resumes without a restart, whatever happens to the servers.

use std::process::Command;

use super::groups::{Cluster, Watched, wait_until_in_step};
use super::{degraded, replica, wait_until_counting};
use crate::support::{Answer, Load, Tollbar, Valkey, eventually, free_port, request, stdout_of};

/// Runs `disturb` under load. No call may fail, and the exhausted must stay refused.
fn survives(tollbar: &Tollbar, disturb: impl FnOnce()) {
    wait_until_counting(tollbar);
    let client = tollbar.client();
    assert_eq!(client.admitted(11, "edge", &["user=spent"]), 10);
    let load = Load::start(4, move |number| {
        let key =
            if number % 4 == 0 { "user=spent".into() } else { format!("roomy={}", number % 500) };
        client
            .try_call(request("edge", &[&key]))
            .is_ok_and(|answer| answer.is_ok() == (number % 4 != 0))
    });
    load.wait_for_calls(100);
    disturb();
    wait_until_counting(tollbar);
    load.wait_for_calls(100);
    assert!(load.finish().into_iter().all(|was_right| was_right));
}

fn has_keys_added_by(valkey: &Valkey, tollbar: &Tollbar) -> bool {
    let before = valkey.cli(&["dbsize"]);
    (0..30).for_each(|_| {
        drop(tollbar.client().ask("edge", &[&format!("user={}", fastrand::u64(..))]))
    });
    valkey.cli(&["dbsize"]) != before
}

#[test]
#[ignore = "needs valkey-server"]
fn a_flushed_script_cache_costs_no_decision() {
    let valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).start();
    survives(&tollbar, || drop(valkey.cli(&["script", "flush"])));
    assert_eq!(degraded(&tollbar), 0.0);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_primary_turned_read_only_counts_as_down_until_it_writes_again() {
    let valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).start();
    survives(&tollbar, || {
        valkey.cli(&["replicaof", "127.0.0.1", &free_port().to_string()]);
        tollbar.wait_for_store(false);
        valkey.cli(&["replicaof", "no", "one"]);
    });
    assert!(has_keys_added_by(&valkey, &tollbar));
}

fn behind(watched: &Watched) -> Tollbar {
    let url =
        format!("redis+sentinel://127.0.0.1:{},{}/main", free_port(), watched.sentinel.address());
    replica(&url).env("TOLLBAR_SENTINEL_PASSWORD", "watch").start()
}

#[test]
#[ignore = "needs valkey-server"]
fn sentinel_moves_counting_off_a_primary_whose_sockets_stay_open() {
    let watched = Watched::start();
    let tollbar = behind(&watched);
    survives(&tollbar, || {
        eventually("the failover starts", || watched.ask_sentinel(&["failover", "main"]) == "OK");
        eventually("the new primary is used", || {
            watched.replica.cli(&["info", "commandstats"]).contains("evalsha")
        });
    });
}

#[test]
#[ignore = "needs valkey-server"]
fn sentinel_moves_counting_off_a_frozen_primary() {
    let watched = Watched::start();
    let tollbar = behind(&watched);
    survives(&tollbar, || watched.primary.freeze());
    assert!(has_keys_added_by(&watched.replica, &tollbar));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_cluster_replica_takes_over_from_a_killed_seed() {
    let mut cluster = Cluster::start();
    cluster.join(&[]);
    cluster.wait_until_agreed();
    assert_eq!(
        cluster.nodes[3].cli(&[
            "cluster",
            "replicate",
            &cluster.nodes[0].cli(&["cluster", "myid"])
        ]),
        "OK"
    );
    wait_until_in_step(&cluster.nodes[3]);
    let tollbar = replica(&format!("redis+cluster://{}", cluster.nodes[0].address())).start();
    survives(&tollbar, || cluster.nodes[0].stop());
    assert!(has_keys_added_by(&cluster.nodes[3], &tollbar));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_slot_keeps_its_counts_while_it_moves_to_a_new_node() {
    let mut cluster = Cluster::start();
    let tollbar = replica(&cluster.url()).flag("--on-store-failure", "error").start();
    let remaining = || tollbar.client().ask("edge", &["user=a"]).statuses[0].limit_remaining;
    assert_eq!(remaining(), 9);
    cluster.join(&[]);
    cluster.wait_until_agreed();
    let (from, to) = (
        cluster.nodes.iter().find(|node| node.cli(&["dbsize"]) == "1").unwrap(),
        &cluster.nodes[3],
    );
    let key = from.cli(&["keys", "*"]);
    let (slot, [from_id, to_id]) = (
        from.cli(&["cluster", "keyslot", &key]),
        [from, to].map(|node| node.cli(&["cluster", "myid"])),
    );

    assert_eq!(to.cli(&["cluster", "setslot", &slot, "importing", &from_id]), "OK");
    assert_eq!(from.cli(&["cluster", "setslot", &slot, "migrating", &to_id]), "OK");
    assert_eq!(remaining(), 8);
    assert_eq!(
        from.cli(&["migrate", "127.0.0.1", &to.port().to_string(), &key, "0", "5000"]),
        "OK"
    );
    assert_eq!(remaining(), 7, "by ASK");
    for node in [to, from] {
        assert_eq!(node.cli(&["cluster", "setslot", &slot, "node", &to_id]), "OK");
    }
    assert_eq!([remaining(), remaining()], [6, 5], "by MOVED");
}

#[test]
#[ignore = "needs valkey-server"]
fn resharding_under_load_fails_no_call() {
    let cluster = Cluster::start();
    let tollbar = replica(&cluster.url()).start();
    let [from, to] = [0, 1].map(|node| cluster.nodes[node].cli(&["cluster", "myid"]));
    survives(&tollbar, || {
        stdout_of(
            Command::new("valkey-cli")
                .args(["--cluster", "reshard", &cluster.nodes[0].address().to_string()])
                .args([
                    "--cluster-from",
                    &from,
                    "--cluster-to",
                    &to,
                    "--cluster-slots",
                    "800",
                    "--cluster-yes",
                ]),
        );
    });
}
