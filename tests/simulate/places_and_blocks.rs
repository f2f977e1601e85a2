//! Limits on requests in flight, and blocks.

use serde_json::json;

use super::{Desk, totals};

const STREAMS: &str = "
domain: llm
descriptors:
  - key: user
    rate_limit: [{ name: streams, concurrent: 2, lease: 1m }, { name: tokens, rate: 100/day }]
";
const LOGINS: &str = "
domain: auth
descriptors:
  - { key: user, rate_limit: { name: tries, rate: 2/10s, block_for: [1m, 10m] } }
  - key: org
    descriptors: [{ key: user, rate_limit: { rate: 2/10s, per: [org], block_for: 1m } }]
";

/// Ann's third request finds two in flight. Her fourth starts just as her first ends.
const CALLS: &str = "time,user,duration,took,tokens
1773482400,ann,10000,10,1
1773482401,ann,20s,20,1
1773482402,ann,30000,30,1
1773482402,bob,5,0.005,1
1773482410,ann,1000,1,1
1773482410.5,ann,1000,1,1
1773482421,ann,1000,1,1
1773482421,ann,1000,1,1
";

fn desk(calls: &str) -> Desk {
    let one = STREAMS.replace("concurrent: 2", "concurrent: 1");
    Desk::with(&[
        ("calls", calls),
        ("two.yaml", STREAMS),
        ("one.yaml", &one),
        ("auth.yaml", LOGINS),
    ])
}

#[test]
fn a_request_holds_its_place_from_its_start_until_its_end() {
    for flags in ["", "--duration took --duration-unit s", "--cost tokens", "--cost-after tokens"] {
        let report =
            desk(CALLS).report(&format!("calls -d user --rules two.yaml --rules one.yaml {flags}"));
        assert_eq!(totals(&report, "refused"), json!([2, 4]), "{flags}");
        let two = &report["scenarios"][0];
        assert_eq!(two["refusal_reasons"], json!({ "concurrent": 2 }));
        assert_eq!(two["peak_places"], json!({ "streams": 2 }));
    }
    let text = desk(CALLS).text("calls -d user --rules two.yaml");
    let end = "\nrefusals by reason: concurrent 2\npeak places of one client: streams 2\n";
    assert!(text.ends_with(end), "{text}");
}

#[test]
fn logs_give_their_own_durations() {
    let envoy = |second| {
        format!(
            "[2026-03-14T10:00:0{second}.000Z] \"GET /a HTTP/1.1\" 200 - 0 9 1500 7 \"-\" \"curl\" \"id\" \"shop\" \"10.0.0.1:80\"\n"
        )
    };
    let json = |second| format!("{{\"ts\":177348240{second},\"path\":\"/a\",\"duration\":1500}}\n");
    for log in [[0, 1, 2].map(envoy), [0, 1, 2].map(json)] {
        let report = desk(&log.concat()).report("calls -d user=path --rules one.yaml");
        assert_eq!(totals(&report, "allowed"), json!([2]), "{log:?}");
    }
}

#[test]
fn a_request_that_a_leaky_bucket_delays_holds_its_place_meanwhile() {
    let paced = STREAMS.replace("rate: 100/day", "rate: 1/10s, queue: 9");
    let report = Desk::with(&[("paced.yaml", &paced)])
        .report("--pattern burst:2,burst:2@5s --duration 1s -d user --rules paced.yaml");
    assert_eq!(report["scenarios"][0]["refusal_reasons"], json!({ "concurrent": 1 }));
}

#[test]
fn without_durations_there_is_no_result() {
    let desk = desk("time,user\n1773482400,ann\n");
    for (args, cause) in [
        ("calls --rules two.yaml", "no row says: name the column of durations with --duration"),
        ("calls --suggest --in-flight", "no row says"),
        ("calls --rules two.yaml --duration took", "no column `took`"),
        ("--pattern burst:3 --rules two.yaml", "add --duration, such as 2s"),
        ("--pattern burst:3 --rules two.yaml --duration took", "in --duration, expected"),
    ] {
        desk.fails(&format!("{args} -d user"), cause);
    }
}

#[test]
fn missing_durations_and_requests_that_outlast_their_lease_are_noted() {
    let calls = "time,user,duration\n1773482400,ann,-\n1773482400,ann,5m\n1773482470,ann,1\n";
    let text = desk(calls).text("calls -d user --rules one.yaml");
    assert!(text.contains("all requests        3        0"), "{text}");
    assert!(text.contains("end at once, for lack of a --duration: 1"), "{text}");
    assert!(text.contains("outlasted their `lease`: 1"), "{text}");
}

#[test]
fn places_that_are_held_outlive_the_sweeps_of_a_long_replay() {
    let rules = "{domain: d, descriptors: [{key: user, rate_limit: {concurrent: 1}}]}";
    let report = Desk::with(&[("one.yaml", rules)])
        .report("--pattern steady:1000/s:70s --duration 10s -d user --rules one.yaml");
    assert_eq!(totals(&report, "allowed"), json!([7]));
}

#[test]
fn each_block_counts_once_and_needs_no_durations() {
    // Blocks of one minute at 0 s, and of ten minutes at 61 s.
    let pattern = "--pattern burst:5,burst:1@30s,burst:4@61s,burst:1@10m,burst:1@12m";
    let text = desk("").text(&format!("{pattern} -d user --rules auth.yaml"));
    assert!(text.ends_with("\nrefusals by reason: blocked 7\nblocks started: tries 2\n"), "{text}");

    let report =
        desk("").report("--pattern burst:9 --clients 3 -d org:=acme,user --rules auth.yaml");
    assert_eq!(report["scenarios"][0]["blocks_started"], json!({ "org.user": 1 }));
}
