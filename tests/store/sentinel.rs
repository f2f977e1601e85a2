//! Which Sentinel is believed, and when.

use super::groups::Watched;
use super::{replica, script_calls, wait_until_counting};
use crate::support::{Valkey, eventually};

fn naming(primary: &Valkey) -> Valkey {
    let config = format!("sentinel monitor main 127.0.0.1 {} 2", primary.port());
    let mut sentinel = Valkey::stopped("valkey-server", &config, &["--sentinel"]);
    sentinel.restart();
    sentinel
}

fn url_of(sentinels: &[Valkey]) -> String {
    let addresses: Vec<_> = sentinels.iter().map(|it| it.address().to_string()).collect();
    format!("redis+sentinel://{}/main", addresses.join(","))
}

#[test]
#[ignore = "needs valkey-server"]
fn a_stale_sentinel_is_outvoted_and_not_believed_when_it_alone_answers() {
    let (primary, former) = (Valkey::start(), Valkey::start());
    let mut sentinels = [naming(&former), naming(&primary), naming(&primary)];
    let replicas = [(); 3].map(|()| replica(&url_of(&sentinels)).start());
    replicas.iter().for_each(wait_until_counting);
    let admitted = |user| replicas.each_ref().map(|it| it.client().admitted(6, "edge", &[user]));
    assert_eq!(admitted("user=a"), [6, 4, 0]);

    sentinels[1..].iter_mut().for_each(Valkey::stop);
    let commands = || -> u64 {
        let stats = sentinels[0].cli(&["info", "stats"]);
        let count = stats.lines().find_map(|it| it.strip_prefix("total_commands_processed:"));
        count.unwrap().trim().parse().unwrap()
    };
    // Each of this test's own looks counts as well.
    let (before, mut looks) = (commands(), 0);
    eventually("it has been asked again", || {
        looks += 1;
        commands() >= before + looks + 9
    });
    assert_eq!((admitted("user=b"), script_calls(&former)), ([6, 4, 0], 0));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_replica_that_the_sentinels_name_is_not_used() {
    let primary = Valkey::start();
    let port = primary.port().to_string();
    let writable =
        Valkey::start_with(&["--replicaof", "127.0.0.1", &port, "--replica-read-only", "no"]);
    let sentinels = [naming(&writable)];
    let tollbar = replica(&url_of(&sentinels)).start();
    tollbar.wait_for_log("a replica");
    tollbar.wait_for_store(false);
    writable.cli(&["replicaof", "no", "one"]);
    wait_until_counting(&tollbar);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_promotion_is_followed_on_its_announcement() {
    let watched = Watched::start();
    // This user may listen. Soon it may not ask, so that only an announcement can move it.
    let rights = |rights: &[&str]| {
        let login = ["--no-auth-warning", "-a", "watch", "acl", "setuser", "ann"];
        assert_eq!(watched.sentinel.cli(&[&login, rights].concat()), "OK");
    };
    rights(&["on", ">pw", "&*", "+@all"]);
    let tollbar = replica(&format!("redis+sentinel://{}/main", watched.sentinel.address()))
        .args(["--sentinel-user", "ann", "--sentinel-password", "pw"])
        .start();
    wait_until_counting(&tollbar);
    eventually("it listens", || {
        watched
            .sentinel
            .cli(&["--no-auth-warning", "-a", "watch", "client", "list"])
            .contains("sub=2")
    });
    rights(&["-sentinel"]);
    eventually("the failover starts", || watched.ask_sentinel(&["failover", "main"]) == "OK");
    eventually("the new primary is used", || {
        tollbar.client().ask("edge", &["roomy=a"]);
        script_calls(&watched.replica) > 0
    });
}
