//! `tollbar bench`, against tollbar and against an independent server.

mod peer;

use std::sync::Arc;
use std::time::Duration;

use tollbar::tools::bench::{self, KeyOrder, Length, Plan, Tls};

use self::peer::{Peer, Reply};
use crate::support::certificates::Authority;
use crate::support::grpc::Code;
use crate::support::{PATIENCE, Tollbar, free_address, run, stdout_of};

fn always_ok(_: u64) -> Reply {
    Reply::Code(Code::Ok)
}

fn plan(address: String, calls: u64) -> Plan {
    Plan { address, length: Length::Calls(calls), max_silence: PATIENCE, ..Plan::default() }
}

/// OK, over limit and errors.
fn counts(plan: &Plan) -> [u64; 3] {
    let report = bench::run(plan).unwrap();
    [report.ok, report.over_limit, report.errors]
}

#[test]
fn each_kind_of_answer_is_counted_as_what_it_is() {
    let peer = Peer::new(|number| match number % 10 {
        0..4 => Reply::Code(Code::Ok),
        4..7 => Reply::Code(Code::OverLimit),
        7 => Reply::Code(Code::Unknown),
        _ => Reply::Error,
    });
    let report = bench::run(&plan(peer.listen(None), 1000)).unwrap();
    assert_eq!([report.ok, report.over_limit, report.errors], [400, 300, 300]);
    assert_eq!(
        report.error_causes(),
        "100 answered neither OK nor OVER_LIMIT, 200 ended with a gRPC error"
    );
}

#[test]
fn calls_that_never_end_are_errors() {
    let address = Peer::new(|_| Reply::Never).listen(None);
    let report = bench::run(&Plan { max_silence: Duration::from_secs(2), ..plan(address, 500) });
    assert_eq!(report.unwrap().error_causes(), "500 never answered");
}

#[test]
fn later_calls_carry_envoys_headers_whatever_the_servers_table_size() {
    for table_size in [4096, 100, 0] {
        let mut peer = Peer::new(always_ok);
        peer.http2.header_table_size(table_size);
        let plan = Plan { connections: 1, in_flight: 1, ..plan(peer.listen(None), 3) };
        assert_eq!(counts(&plan), [3, 0, 0]);
        let headers = &peer.seen.lock().last_headers;
        assert_eq!(headers.get("grpc-timeout").unwrap(), "20m");
        assert_eq!(headers.get("x-envoy-expected-rq-timeout-ms").unwrap(), "20");
        assert_eq!(headers.get("x-envoy-internal").unwrap(), "true");
    }
}

#[test]
fn sequential_calls_name_every_key_once() {
    let peer = Peer::new(always_ok);
    let plan = Plan {
        keys: 1000,
        descriptors: 4,
        order: KeyOrder::Sequential,
        ..plan(peer.listen(None), 250)
    };
    assert_eq!(counts(&plan), [250, 0, 0]);
    assert_eq!(peer.seen.lock().values, (0..1000).map(|key| (format!("{key:03}"), 1)).collect());
}

#[test]
fn random_calls_cover_the_keys_and_follow_the_seed() {
    let values_with = |seed| {
        let peer = Peer::new(always_ok);
        counts(&Plan {
            keys: 50,
            order: KeyOrder::Random { seed },
            ..plan(peer.listen(None), 1000)
        });
        std::mem::take(&mut peer.seen.lock().values)
    };
    let values = values_with(1);
    assert_eq!(values.len(), 50);
    assert_eq!(values, values_with(1));
    assert_ne!(values, values_with(2));
}

#[test]
fn large_calls_and_answers_pass_through_small_windows() {
    // 300 answers of 100 KB overrun the generator's 24 MiB window unless it is topped up.
    let mut peer = Peer::new(|_| Reply::Large(100_000));
    peer.http2.initial_stream_window_size(10_000).initial_connection_window_size(70_000);
    peer.http2.max_concurrent_streams(5);
    let plan = Plan { value_bytes: Some(60_000), connections: 1, ..plan(peer.listen(None), 300) };
    assert_eq!(counts(&plan), [300, 0, 0]);
    assert!(peer.seen.lock().values.keys().all(|value| value.len() == 60_000));
}

#[test]
fn goaway_loses_and_repeats_no_call() {
    let peer =
        Peer::new(|number| if number % 200 == 0 { Reply::GoAway } else { always_ok(number) });
    let report = bench::run(&Plan { connections: 1, ..plan(peer.listen(None), 2000) }).unwrap();
    assert_eq!([report.ok, report.errors, peer.seen.lock().calls], [2000, 0, 2000]);
    assert!(report.reconnects > 0);
}

#[test]
fn a_steady_rate_sends_exactly_its_calls_and_leaves_out_the_warm_up() {
    let peer = Peer::new(always_ok);
    let plan = Plan {
        rate: Some(1000.0),
        warmup: Duration::from_millis(50),
        length: Length::Time(Duration::from_millis(100)),
        timeout: Duration::from_nanos(1),
        ..plan(peer.listen(None), 0)
    };
    let report = bench::run(&plan).unwrap();
    assert_eq!([report.ok, report.late, peer.seen.lock().calls], [100, 100, 150]);
}

#[test]
fn unix_sockets_work() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rls.sock");
    Peer::new(always_ok).listen_unix(&path);
    assert_eq!(counts(&plan(format!("unix:{}", path.display()), 100)), [100, 0, 0]);
}

#[test]
fn tls_checks_the_servers_name() {
    let files = Authority::named("authority").issue("rls.test");
    let address = Peer::new(always_ok).listen(Some(Arc::new(files.server()).into()));
    let named = |name: &str| Plan {
        tls: Some(Tls { ca: files.ca(), name: Some(name.into()) }),
        value_bytes: Some(60_000),
        ..plan(address.clone(), 100)
    };
    assert_eq!(counts(&named("rls.test")), [100, 0, 0]);
    let error = format!("{:#}", bench::run(&named("other.test")).unwrap_err());
    assert!(error.contains("not valid for name"), "{error}");
}

#[test]
fn the_command_fails_with_one_line_that_names_the_cause() {
    let failing = Peer::new(|_| Reply::Error).listen(None);
    let closed = free_address().to_string();
    for (args, cause) in [
        (vec![&*closed], "cannot connect to 127.0.0.1:"),
        (vec![&failing], "every call failed: 10 ended with a gRPC error"),
        (vec![&failing, "--value-bytes", "2"], "100000 keys need --value-bytes 5"),
        (vec![&failing, "--connections", "0"], "--connections must be more than 0"),
        (vec![&failing, "--pid", "0"], "no process 0"),
    ] {
        let finished = run(Tollbar::command().args(["bench", "--calls", "10"]).args(args));
        assert_eq!(finished.status.code(), Some(1));
        assert!(finished.stderr.contains(cause), "{}", finished.stderr);
        assert_eq!(finished.stderr.lines().count(), 1);
    }
}

const LIMIT_OF_100: &str =
    "domain: demo\ndescriptors: [{ key: user, rate_limit: { rate: 1/year, burst: 100 } }]";

#[test]
fn tollbar_admits_exactly_its_limit() {
    let server = Tollbar::start(LIMIT_OF_100);
    let plan = Plan { timeout: PATIENCE, ..plan(server.grpc_address().to_string(), 2000) };
    assert_eq!(counts(&Plan { keys: 3, ..plan.clone() }), [300, 1700, 0]);
    let large = Plan { keys: 4, descriptors: 4, value_bytes: Some(60_000), ..plan };
    assert_eq!(counts(&Plan { length: Length::Calls(130), ..large }), [100, 30, 0]);
}

#[test]
fn the_command_prints_text_or_json_with_the_servers_use() {
    let server = Tollbar::start(LIMIT_OF_100);
    let bench = |more: &[&str]| {
        let address = server.grpc_address().to_string();
        let args = ["bench", &address, "--keys=1", "--calls=150", "--timeout=0s", "--patience=1m"];
        stdout_of(Tollbar::command().args(args).args(more))
    };
    let text = bench(&[]);
    assert!(text.contains("100 OK, 50 over limit, 0 errors"), "{text}");
    if cfg!(target_os = "linux") {
        let json = bench(&["--json", "--pid", &server.id().to_string()]);
        let report: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(report["over_limit"], 150);
        assert!(report["processes"][0]["resident_bytes"].as_u64() > Some(1 << 20), "{json}");
    }
}

#[test]
fn shared_descriptors_have_few_values_of_their_own() {
    let peer = Peer::new(always_ok);
    let plan = Plan {
        keys: 10,
        shared: vec![2, 1],
        order: KeyOrder::Sequential,
        ..plan(peer.listen(None), 100)
    };
    assert_eq!(counts(&plan), [100, 0, 0]);
    let seen = &peer.seen.lock().values;
    assert_eq!(
        (seen.len(), ["09", "10", "11", "12"].map(|value| seen[value])),
        (13, [10, 50, 50, 100])
    );
}

#[test]
fn each_lease_is_released_by_the_next_call() {
    let tollbar =
        Tollbar::start("{domain: demo, descriptors: [{key: user, rate_limit: {concurrent: 1}}]}");
    let plan = Plan {
        keys: 1,
        leases: true,
        connections: 1,
        in_flight: 1,
        ..plan(tollbar.grpc_address().to_string(), 100)
    };
    assert_eq!(counts(&plan), [100, 0, 0]);
    assert_eq!(counts(&Plan { leases: false, ..plan }), [1, 99, 0]);
}
