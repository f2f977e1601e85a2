//! How connections spread over the workers.

use std::collections::BTreeSet;
use std::fs;

use tonic_health::pb::health_check_response::ServingStatus;

use super::RULES;
use super::grpc::health;
use crate::support::{Answer, Tollbar};

/// The descriptors that each of the server's event loops watches.
fn watched(tollbar: &Tollbar) -> BTreeSet<BTreeSet<String>> {
    let files = fs::read_dir(format!("/proc/{}/fdinfo", tollbar.id())).unwrap();
    let of_one = |info: String| {
        let number =
            |line: &str| Some(line.strip_prefix("tfd:")?.split_whitespace().next()?.into());
        info.lines().filter_map(number).collect()
    };
    files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()).map(of_one).collect()
}

#[test]
fn connections_that_start_with_a_health_check_spread_evenly() {
    let tollbar = Tollbar::builder().rules(RULES).flag("--workers", "2").start();
    let before: BTreeSet<_> = watched(&tollbar).into_iter().flatten().collect();
    let clients = [(); 4].map(|()| {
        let client = tollbar.client();
        assert_eq!(health(&client, ""), Ok(ServingStatus::Serving));
        client
    });
    assert!(clients.iter().all(|client| client.ask("edge", &["roomy=a"]).is_ok()));
    let added = watched(&tollbar).into_iter().map(|now| now.difference(&before).count());
    assert_eq!(added.filter(|&count| count > 0).collect::<Vec<_>>(), [2, 2]);
}
