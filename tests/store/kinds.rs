//! Older servers and sharding proxies.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{degraded, replica, wait_until_counting};
use crate::support::proxy::{self, Sharded};
use crate::support::{Answer, Tollbar, Valkey, at_once, eventually, free_port};

/// With one descriptor and with several, also after `flush` has made the servers lose the script.
fn two_replicas_admit_exactly_the_limit(url: &str, flush: impl Fn()) {
    let replicas = [(); 2].map(|()| replica(url).start());
    replicas.iter().for_each(wait_until_counting);
    let degraded_at_start = replicas.each_ref().map(degraded);
    let clients = replicas.each_ref().map(Tollbar::client);
    let admitted = |calls: usize, descriptors: &(dyn Fn(usize) -> String + Sync)| {
        let turn = AtomicUsize::new(0);
        let call = |_: &usize| {
            let turn = turn.fetch_add(1, Relaxed);
            let descriptors = descriptors(turn / 2);
            clients[turn % 2].ask("edge", &descriptors.split(' ').collect::<Vec<_>>()).is_ok()
        };
        at_once(8, || (0..calls / 8).filter(call).count()).into_iter().sum::<usize>()
    };

    // Calls for different users arrive together, and so would share a script call.
    assert_eq!(admitted(128, &|turn| format!("user={}", turn % 8)), 80);
    flush();
    assert_eq!(admitted(32, &|turn| format!("roomy={turn} user=shared")), 10);
    assert_eq!(admitted(32, &|_| "user=other user=shared".into()), 0);
    assert_eq!(admitted(32, &|_| "user=other".into()), 10, "refused requests kept nothing");
    assert_eq!(replicas.each_ref().map(degraded), degraded_at_start);
    eventually("they count each other", || replicas[0].metric("tollbar_replicas", &[]) == 2.0);
}

fn behind<Proxy>(Sharded { url, shards, .. }: &Sharded<Proxy>) {
    let flush = || shards.iter().for_each(|shard| drop(shard.cli(&["script", "flush"])));
    two_replicas_admit_exactly_the_limit(url, flush);
}

#[test]
#[ignore = "needs redis-server-6"]
fn on_redis_6() {
    let redis = Valkey::start_program("redis-server-6", "");
    two_replicas_admit_exactly_the_limit(&redis.url(), || drop(redis.cli(&["script", "flush"])));
}

#[test]
#[ignore = "needs nutcracker"]
fn behind_twemproxy_however_it_hashes() {
    behind(&proxy::twemproxy("hash_tag: \"{}\"", false));
    behind(&proxy::twemproxy("hash: murmur\n  distribution: modula", false));
}

#[test]
#[ignore = "needs nutcracker"]
fn behind_twemproxy_on_a_unix_socket() {
    behind(&proxy::twemproxy("", true));
}

#[test]
#[ignore = "needs envoy"]
fn behind_envoys_redis_proxy() {
    behind(&proxy::envoy(true));
    behind(&proxy::envoy(false));
}

#[test]
#[ignore = "needs redis-server-6"]
fn a_redis_6_that_cannot_write_is_noticed_and_later_corrected() {
    let redis = Valkey::start_program("redis-server-6", "");
    let tollbar = replica(&redis.url()).start();
    let nowhere = format!("replicaof 127.0.0.1 {}", free_port());
    for (user, breaks, repairs) in [
        ("user=a", &*nowhere, "replicaof no one"),
        ("user=b", "config set maxmemory 1", "config set maxmemory 0"),
    ] {
        redis.cli(&breaks.split(' ').collect::<Vec<_>>());
        // The first of these may reach the server before the probe does.
        assert_eq!(tollbar.client().admitted(4, "edge", &[user]), 4);
        tollbar.wait_for_store(false);
        redis.cli(&repairs.split(' ').collect::<Vec<_>>());
        wait_until_counting(&tollbar);
        assert_eq!(tollbar.client().admitted(10, "edge", &[user]), 6, "{breaks}");
    }
}
