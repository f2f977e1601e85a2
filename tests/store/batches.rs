//! What calls that arrive together cost the store.

use std::sync::Arc;

use futures_util::future::join_all;
use tollbar::descriptor::pairs::Pairs;
use tollbar::limiter::Request;

use super::groups::Cluster;
use super::{calls_of, replica, script_calls};
use crate::behaviour::world::{DOMAIN, Store, World};
use crate::support::grpc::runtime;
use crate::support::{Answer, Valkey};

const RULES: &str =
    "[{key: user, rate_limit: {rate: 1/hour}}, {key: site, rate_limit: {rate: 20/hour}}]";

/// A replica that has connected to all of the servers, whose counts then start from 0.
fn connected(url: &str, servers: &[Valkey]) -> Arc<World> {
    let world = Store(Some(url)).world(RULES);
    (0..30).for_each(|user| drop(world.usage(&format!("user={user}"))));
    servers.iter().for_each(|server| drop(server.cli(&["config", "resetstat"])));
    Arc::new(world)
}

/// Sends 30 requests at once, and returns how many were admitted. `N` stands for a request's number.
fn admitted_together(world: &Arc<World>, descriptors: &[&str]) -> usize {
    let request = |number: usize| {
        let own =
            |text: &&str| text.replace('N', &number.to_string()).parse::<Pairs>().unwrap().0.into();
        Request {
            domain: DOMAIN.into(),
            descriptors: descriptors.iter().map(own).collect(),
            ..Request::default()
        }
    };
    let (world, requests): (_, Vec<_>) = (world.clone(), (0..30).map(request).collect());
    // On the store's own runtime, as on a worker, all are queued before the first is sent.
    let calls = runtime()
        .spawn(async move { join_all(requests.iter().map(|it| world.limiter.decide(it))).await });
    runtime()
        .block_on(calls)
        .unwrap()
        .into_iter()
        .filter(|it| !it.as_ref().unwrap().is_refused())
        .count()
}

#[test]
#[ignore = "needs redis-server"]
fn a_busy_bucket_is_read_and_written_once_a_batch() {
    let redis = [Valkey::start_program("redis-server", "")];
    let world = connected(&redis[0].url(), &redis);
    assert_eq!(admitted_together(&world, &["user=N", "site=x"]), 20);
    assert_eq!(script_calls(&redis[0]), 1);
    // An idle replica's probe, which ends with the one DEL, sets its key twice.
    let probes = calls_of(&redis[0], "del");
    let writes = calls_of(&redis[0], "set") - 2 * probes;
    assert!((21..30).contains(&writes), "{writes} for twenty users and the site");
}

#[test]
#[ignore = "needs valkey-server"]
fn keys_of_equal_life_are_written_in_one_command() {
    let valkey = [Valkey::start()];
    let world = connected(&valkey[0].url(), &valkey);
    assert_eq!(admitted_together(&world, &["user=N"]), 30);
    assert_eq!([script_calls(&valkey[0]), calls_of(&valkey[0], "msetex")], [1, 1]);
    assert_eq!(admitted_together(&world, &["user=N"]), 0);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_cluster_node_gets_one_script_call_for_all_its_slots() {
    let cluster = Cluster::start();
    let world = connected(&cluster.url(), &cluster.nodes);
    assert_eq!(admitted_together(&world, &["user=N"]), 30);
    assert_eq!(cluster.nodes.iter().map(script_calls).collect::<Vec<_>>(), [1, 1, 1]);
}

#[test]
#[ignore = "needs valkey-server"]
fn each_worker_sends_its_calls_on_a_connection_of_its_own() {
    let valkey = Valkey::start();
    let tollbar = replica(&valkey.url()).flag("--workers", "2").start();
    let clients = [tollbar.client(), tollbar.client()];
    crate::support::eventually("both connections' latest command is a decision", || {
        clients.iter().all(|client| client.ask("edge", &["roomy=a"]).is_ok())
            && valkey.cli(&["client", "list"]).matches("cmd=evalsha").count() == 2
    });
}
