//! The log of a running server.

mod decisions;
mod mistakes;

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::RULES;
use crate::support::{
    Answer, Client, Metrics, PATIENCE, Process, Signal, Tollbar, Valkey, at_once, free_address,
    http, request,
};

/// Stops the server, which makes it write its sums, and returns the lines whose message has `text`.
fn final_lines(tollbar: &Tollbar, text: &str) -> Vec<Value> {
    tollbar.signal(Signal::INT);
    assert!(tollbar.wait_for_exit().success());
    let mut lines = tollbar.logs();
    lines.retain(|line| line["message"].as_str().unwrap().contains(text));
    lines
}

fn column(lines: &[Value], field: &str) -> Value {
    lines.iter().map(|line| line[field].clone()).collect()
}

#[test]
fn the_flag_chooses_decisions_and_debug_turns_on_all() {
    for (args, expected) in [
        (&[][..], json!([])),
        (&["--log-decisions", "refused"], json!(["refused"])),
        (&["--log-decisions", "Unmatched, near"], json!(["near", "unmatched"])),
        (&["--log-level", "debug"], json!(["near", "refused", "unmatched"])),
    ] {
        let tollbar = Tollbar::builder().rules(RULES).args(args).start();
        assert_eq!(tollbar.client().admitted(4, "edge", &["user=ann"]), 3);
        tollbar.client().ask("edge", &["USER=ann"]);
        assert_eq!(column(&final_lines(&tollbar, "decision"), "event"), expected, "{args:?}");
    }
}

#[test]
fn a_flood_is_summed_up_while_the_server_runs() {
    let tollbar = Tollbar::builder().rules(RULES).flag("--log-decisions", "refused").start();
    assert_eq!(tollbar.client().admitted(103, "edge", &["user=ann"]), 3);
    let lines = tollbar.wait_for("the lines stand for every refusal", || {
        let counts: Vec<_> = tollbar.logs().iter().filter_map(|it| it["count"].as_u64()).collect();
        (counts.iter().sum::<u64>() == 100).then_some(counts.len())
    });
    assert!(lines < 20, "{lines}");
}

#[test]
#[ignore = "needs valkey-server"]
fn one_replica_writes_that_a_client_is_near_its_limit() {
    let valkey = Valkey::start();
    let builder = Tollbar::builder()
        .rules("{domain: d, descriptors: [{key: org, rate_limit: {rate: 50/year}}]}")
        .args(["--store", &valkey.url(), "--log-decisions", "near"]);
    let replicas = [builder.start(), builder.start()];
    let clients = replicas.each_ref().map(Tollbar::client);
    at_once(6, || {
        for client in clients.iter().cycle().take(20) {
            client.call_within(PATIENCE, request("d", &["org=acme"])).unwrap();
        }
    });
    let lines: Vec<_> = replicas.iter().flat_map(|it| final_lines(it, "decision")).collect();
    assert_eq!(column(&lines, "remaining"), json!([9]));
}

/// A server with one worker, and its gRPC and HTTP addresses.
fn logging_to(stderr: io::PipeWriter, args: &[&str]) -> (Process, SocketAddr, SocketAddr) {
    let (grpc, web) = (free_address(), free_address());
    let mut command = Tollbar::command();
    command.args(["serve", "--admin=127.0.0.1:0", "--workers=1"]).args(args);
    command.args([format!("--grpc={grpc}"), format!("--http={web}")]);
    let process = Process::spawn_with_stderr(&mut command, Some(stderr.into()));
    process.wait_for("it serves", || http::try_get(&format!("http://{web}/healthcheck")));
    (process, grpc, web)
}

/// A server whose standard error is a pipe that is full, and a queue that is too.
struct Stalled {
    process: Process,
    pipe: io::PipeReader,
    written: usize,
    lost: usize,
}

impl Stalled {
    fn start() -> Self {
        let (folder, (pipe, stderr)) = (tempfile::tempdir().unwrap(), io::pipe().unwrap());
        let rules = "{domain: d, descriptors: [{key: k, rate_limit: {rate: 1/year}}]}";
        std::fs::write(folder.path().join("d.yaml"), rules).unwrap();
        let rules = format!("--rules={}", folder.path().display());
        let args = ["--log-format=json", "--log-level=off", "--log-decisions=near", &rules];
        let (process, grpc, web) = logging_to(stderr, &args);

        let (client, mut events, mut lost) = (Client::connect(grpc), 0, 0);
        while lost == 0 {
            let clients: Vec<_> =
                (events..events + 200).map(|at| format!("k={at:01000}")).collect();
            assert!(client.ask("d", &clients.iter().map(|it| &**it).collect::<Vec<_>>()).is_ok());
            events += clients.len();
            let metrics = Metrics::scrape(&format!("http://{web}/metrics"));
            lost = metrics.sum("tollbar_log_lines_lost_total", &[]) as usize;
            assert!(events < 20_000, "the queue has no bound");
        }
        Self { process, pipe, written: events - lost, lost }
    }
}

#[test]
fn a_stalled_log_delays_no_call_and_says_what_it_lost() {
    let Stalled { process, pipe, written, lost } = Stalled::start();
    process.signal(Signal::TERM);
    let lines: Vec<_> = BufReader::new(pipe).lines().collect::<io::Result<_>>().unwrap();
    let lines: Vec<Value> = lines.iter().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(lines.len(), written + 1);
    assert!(lines[..written].iter().all(|line| line["event"] == "near"));
    assert!(lines[written]["message"].as_str().unwrap().contains("log lines were lost"));
    assert_eq!(lines[written]["count"], lost);
}

#[test]
fn a_stalled_log_does_not_keep_the_server_from_stopping() {
    let stalled = Stalled::start();
    stalled.process.signal(Signal::INT);
    assert!(stalled.process.wait_for_exit().success());
}

#[test]
fn a_full_pipe_holds_up_no_warning_either() {
    let (_pipe, mut stderr) = io::pipe().unwrap();
    rustix::fs::fcntl_setfl(&stderr, rustix::fs::OFlags::NONBLOCK).unwrap();
    while io::Write::write(&mut stderr, b"\n").is_ok() {}
    rustix::fs::fcntl_setfl(&stderr, rustix::fs::OFlags::empty()).unwrap();
    let (_process, grpc, _) = logging_to(stderr, &[]);
    assert!(http::try_get(&format!("http://{grpc}/")).is_none());
    assert!(Client::connect(grpc).ask("demo", &["user=ann"]).is_ok());
}
