//! Commands whose reader has left, as with `| head -1`.

use std::io::{self, PipeWriter};
use std::process::Command;

use crate::support::{Tollbar, free_address, repo_path};

fn closed_pipe() -> PipeWriter {
    io::pipe().unwrap().1
}

fn tollbar(line: &str) -> Command {
    let mut command = Tollbar::command_line(line);
    command.current_dir(repo_path("src/rules")).stdout(closed_pipe());
    command
}

#[test]
fn commands_stay_quiet_and_keep_their_exit_status() {
    let (grpc, admin) = (free_address(), free_address());
    let rules = "{domain: d, descriptors: [{key: shut, rate_limit: {rate: 0/s}}]}";
    let _server = (Tollbar::builder().rules(rules))
        .flag("--grpc", grpc.to_string())
        .flag("--admin", admin.to_string())
        .start();
    for (line, code) in [
        ("check demo.yaml", 0),
        ("check --json demo.yaml", 0),
        ("check --json gone.yaml", 1),
        ("explain --rules demo.yaml demo user=a", 0),
        ("simulate --pattern burst:8 --rate 5/s", 0),
        ("simulate --pattern burst:8 --suggest", 0),
        ("test ../../deploy/envoy/rules.test.yaml --rules ../../deploy/envoy/rules.yaml", 0),
        ("schema", 0),
        ("completions bash", 0),
        (&format!("ask --server {grpc} d open=a"), 0),
        (&format!("ask --server {grpc} --json d shut=a"), 3),
        (&format!("lift --admin {admin} --list"), 0),
        (&format!("block --admin {admin} d open=b --for 1h"), 0),
        (&format!("usage --admin {admin} --csv d shut=a"), 0),
        (&format!("clients list --admin {admin}"), 0),
        (&format!("clients export --admin {admin}"), 0),
        (&format!("bench {grpc} --calls 10"), 0),
    ] {
        let output = tollbar(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &*stderr), (Some(code), ""), "{line}");
    }
}

#[test]
fn errors_keep_their_exit_status_when_standard_error_is_closed_too() {
    for (line, code) in [("check mod.rs", 1), ("check gone.yaml", 1), ("check --unknown", 2)] {
        let status = tollbar(line).stderr(closed_pipe()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{line}");
    }
}
