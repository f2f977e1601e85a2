//! `--state-file` across restarts.

use std::fs;
use std::path::Path;

use super::RULES;
use crate::support::{Signal, Tollbar, TollbarBuilder, eventually};

fn keeping(path: &Path) -> TollbarBuilder {
    Tollbar::builder().rules(RULES).flag("--state-file", path).flag("--drain", "0s")
}

#[test]
fn an_exhausted_client_stays_refused_after_kill_9_or_a_shutdown() {
    let folder = tempfile::tempdir().unwrap();
    let builder = keeping(&folder.path().join("state"));
    let first = builder.clone().flag("--snapshot-interval", "50ms").start();
    assert_eq!(first.client().admitted(4, "edge", &["user=a"]), 3);
    let snapshots = || first.metric("tollbar_snapshots_total", &[("result", "ok")]);
    // The one in progress may have passed this bucket already.
    let enough = snapshots() + 2.0;
    eventually("a snapshot is written", || snapshots() >= enough);
    first.kill();

    let second = builder.clone().flag("--snapshot-interval", "1h").start();
    assert_eq!(
        ["user=a", "user=b"].map(|user| second.client().admitted(2, "edge", &[user])),
        [0, 2]
    );
    assert!(second.terminate().success());
    assert_eq!(builder.start().client().admitted(2, "edge", &["user=b"]), 1);
}

#[test]
fn a_damaged_file_is_kept_aside_and_reported() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    for (number, damage) in [(1, "first"), (2, "tollbar\n")] {
        fs::write(&path, damage).unwrap();
        let tollbar = keeping(&path).start();
        let report = tollbar.wait_for_log("damaged");
        assert!(report["kept_as"].as_str().unwrap().ends_with(&format!("state.damaged-{number}")));
        assert!(tollbar.terminate().success());
    }
    assert_eq!(fs::read_to_string(folder.path().join("state.damaged-1")).unwrap(), "first");
}

#[test]
fn a_newer_format_or_an_unusable_path_stops_start_up() {
    let folder = tempfile::tempdir().unwrap();
    let newer = folder.path().join("state");
    fs::write(&newer, b"tollbar\n\x03\0\0\0").unwrap();
    for (path, cause) in
        [(&newer, "format version 3"), (&folder.path().join("missing/state"), "not writable")]
    {
        let tollbar = keeping(path).spawn();
        assert_eq!(tollbar.wait_for_exit().code(), Some(1));
        assert!(tollbar.stderr().contains(cause), "{}", tollbar.stderr());
    }
    assert_eq!(fs::read(&newer).unwrap().len(), 12);
}

const WAITING: &str = "waiting for another process to release the state file";

#[test]
fn a_new_process_waits_for_the_last_save_of_the_old_one() {
    let folder = tempfile::tempdir().unwrap();
    let builder = keeping(&folder.path().join("state")).flag("--snapshot-interval", "1h");
    let old = builder.start();
    let new = builder.spawn();
    new.wait_for_log(WAITING);
    assert_eq!(old.client().admitted(2, "edge", &["user=a"]), 2);
    assert!(old.terminate().success());
    new.wait_until_ready();
    assert_eq!(new.client().admitted(3, "edge", &["user=a"]), 1);

    let third = builder.spawn();
    third.wait_for_log(WAITING);
    new.kill();
    third.wait_until_ready();
}

#[test]
fn a_signal_stops_a_waiting_process_before_it_touches_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let builder = keeping(&path).flag("--snapshot-interval", "1h");
    let _holder = builder.start();
    for signal in [Signal::TERM, Signal::INT] {
        let waiter = builder.spawn();
        waiter.wait_for_log(WAITING);
        waiter.signal(signal);
        assert_eq!(waiter.wait_for_exit().code(), Some(1));
        assert!(waiter.stderr().contains("a signal ended the wait"), "{}", waiter.stderr());
        assert!(!path.exists());
    }
}
