//! The files in `deploy/`: each is validated by its own tool, and what it would start is started.

mod container;
mod helm;
mod istio;
mod monitoring;
mod systemd;

use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::support::{Tollbar, repo_path};

/// Runs a tool in the repository's root.
fn tool(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.current_dir(repo_path("")).args(args);
    command
}

/// Moves a deployed argument or variable into a test: paths under `root`, and ports to free ones.
fn relocated(setting: &str, root: &Path) -> String {
    let path = Regex::new("^(--[a-z-]+=)?/").unwrap();
    let setting = path.replace(setting, format!("${{1}}{}/", root.display()));
    on_a_free_port(&setting)
}

fn on_a_free_port(setting: &str) -> String {
    Regex::new(r"0\.0\.0\.0:\d+").unwrap().replace(setting, "127.0.0.1:0").into()
}

/// Writes a file at the place under `root` that stands for the absolute `path`.
fn put(root: &Path, path: &str, text: &str) {
    let path = root.join(path.trim_start_matches('/'));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

/// Spends a key's burst under `deploy/envoy/rules.yaml`, and expects refusals after it.
#[track_caller]
fn assert_enforces_the_shipped_rules(tollbar: &Tollbar) {
    let admitted = tollbar.client().admitted(30, "edge", &["api_key=alice"]);
    assert!((5..30).contains(&admitted), "{admitted} of 30 passed");
    assert!(tollbar.metric("tollbar_refusals_total", &[("rule", "per-key")]) > 0.0);
}
