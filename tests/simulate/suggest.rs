//! `--suggest`, checked by replaying the rules that it prints.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};

use super::Desk;
use crate::support::{Tollbar, run};

/// 2,000 clients over two hours, each with a few bursts of its own size and pace.
fn traffic() -> String {
    let (mut random, mut text) =
        (fastrand::Rng::with_seed(15), "time,remote_address,tokens,duration\n".to_owned());
    for client in 0..2000 {
        for _ in 0..random.u32(1..4) {
            let mut time = 1_773_482_400_000 + random.u64(..7_200_000);
            let gap = 1 << random.u32(4..14);
            for _ in 0..200 / random.u32(2..200) {
                time += random.u64(..gap);
                let (tokens, duration) = (random.u32(..500), random.u32(..3000));
                writeln!(text, "{time},10.0.{}.{},{tokens},{duration}", client / 250, client % 250)
                    .unwrap();
            }
        }
    }
    text
}

/// Saves the suggestion, which `check` must accept without warnings, and replays it.
fn replay_suggestion(desk: &Desk, traffic: &str, share: &str) -> Value {
    let path = desk.0.path().join("suggested.yaml");
    fs::write(&path, desk.text(&format!("{traffic} --suggest {share}"))).unwrap();
    let check = run(Tollbar::command().arg("check").arg(path));
    assert!(check.status.success() && check.stderr.is_empty(), "{check:?}");
    desk.report(&format!("{traffic} --rules suggested.yaml --top 9999"))
}

fn refused_clients(report: &Value) -> usize {
    let clients = report["top_clients"].as_array().unwrap();
    clients.iter().filter(|client| client["scenarios"][0]["refused"] != 0).count()
}

#[test]
fn the_rules_refuse_the_chosen_share_of_clients() {
    let desk = Desk::with(&[("calls.csv", &traffic())]);
    for (flags, share, refused) in [
        ("", "", 1..=2),
        ("", "--refuse 0", 0..=0),
        ("", "--refuse 5%", 90..=100),
        ("--cost tokens", "--refuse 1/100", 18..=20),
        ("--cost-after tokens", "--refuse 0.01", 18..=20),
    ] {
        let traffic = format!("calls.csv -d remote_address {flags}");
        let replayed = refused_clients(&replay_suggestion(&desk, &traffic, share));
        let claimed = &desk.report(&format!("{traffic} --suggest {share}"))["descriptors"][0];
        assert!(refused.contains(&replayed), "{flags} {share}: {replayed}");
        assert_eq!(
            [&claimed["refused_clients"], &claimed["clients"]],
            [replayed, 2000],
            "{flags} {share}"
        );
    }
}

#[test]
fn places_are_suggested_on_request_and_refuse_no_more_than_the_share() {
    let (desk, traffic) = (Desk::with(&[("calls.csv", &traffic())]), "calls.csv -d remote_address");
    assert!(!desk.text(&format!("{traffic} --suggest")).contains("concurrent"));
    let replayed = replay_suggestion(&desk, traffic, "--in-flight --refuse 5%");
    let claimed = desk.report(&format!("{traffic} --suggest --in-flight --refuse 5%"));
    let (claimed, scenario) = (&claimed["descriptors"][0], &replayed["scenarios"][0]);
    assert!((90..=100).contains(&refused_clients(&replayed)));
    assert_eq!(claimed["refused_clients"], refused_clients(&replayed));
    assert_eq!(claimed["peaks"][0]["limit"], scenario["peak_places"]["remote_address"]);
}

#[test]
fn the_suggested_lease_is_twice_the_longest_request() {
    let desk = Desk::with(&[]);
    for (duration, limit) in [("2s", "2, lease: 10m"), ("45m1s", "60, lease: 1h 31m")] {
        let text = desk
            .text(&format!("--pattern steady:1/s:1m --duration {duration} --suggest --in-flight"));
        assert!(text.contains(&format!("- {{ concurrent: {limit} }}")), "{text}");
    }
}

#[test]
fn peaks_are_the_median_the_p99_and_the_maximum_of_the_clients() {
    // Client N makes N calls at once, again after 30 seconds, and again after 10 minutes.
    let mut calls = "time,remote_address\n1773490000,10.0.0.1\n".to_owned();
    for (client, after) in (1..=100).flat_map(|client| [0, 30, 600].map(|after| (client, after))) {
        calls += &format!("{},10.0.0.{client}\n", 1_773_482_400 + after).repeat(client);
    }
    let report = Desk::with(&[("calls.csv", &calls)]).report("calls.csv --suggest --refuse 2%");
    let peaks = json!([
        { "period": "second", "median": 50, "p99": 99, "max": 100, "limit": 98 },
        { "period": "minute", "median": 100, "p99": 198, "max": 200, "limit": 196 },
        { "period": "hour", "median": 150, "p99": 297, "max": 300, "limit": 294 },
    ]);
    assert_eq!(report["descriptors"][0]["peaks"], peaks);
}

#[test]
fn short_traffic_gets_no_long_limit_and_descriptors_nest() {
    let desk = Desk::with(&[]);
    let traffic =
        "--pattern burst:6,burst:2@90s --clients 2 -d user -d user,route:=a:#b --domain shop";
    let text = desk.text(&format!("{traffic} --suggest"));
    let limits = |indent| {
        format!(
            "{indent}rate_limit:\n{indent}  - {{ rate: 3/s, algorithm: sliding_window }}\n{indent}  - {{ rate: 3/min, algorithm: sliding_window }}\n"
        )
    };
    let rules = format!(
        "\ndomain: shop\ndescriptors:\n  - key: user\n{}    descriptors:\n      - key: route\n        value: \"a:#b\"\n{}",
        limits("    "),
        limits("        ")
    );
    assert!(
        text.ends_with(&rules) && text.contains("longer than the traffic gets no limit"),
        "{text}"
    );
    assert_eq!(refused_clients(&replay_suggestion(&desk, traffic, "")), 0);
}

#[test]
fn addresses_are_grouped_as_the_rules_will_group_them() {
    let calls: String = (1..=9).map(|host| format!("1773482400,2001:db8::{host}\n")).collect();
    let desk = Desk::with(&[("calls.csv", &format!("time,remote_address\n{calls}"))]);
    assert_eq!(refused_clients(&replay_suggestion(&desk, "calls.csv -d remote_address", "")), 0);
}
