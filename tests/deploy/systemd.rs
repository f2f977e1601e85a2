//! The systemd unit.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{assert_enforces_the_shipped_rules, put, relocated};
use crate::support::tollbar::BINARY;
use crate::support::{Tollbar, repo_file, run, stdout_of};

const INSTALLED_BINARY: &str = "/usr/local/bin/tollbar";

fn unit() -> String {
    repo_file("deploy/systemd/tollbar.service")
}

fn directive(name: &str) -> String {
    let prefix = format!("{name}=");
    unit().lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().into()
}

/// The arguments that a directive gives to tollbar.
fn arguments(name: &str, root: &Path) -> Vec<String> {
    let line = directive(name);
    let words = line.strip_prefix(INSTALLED_BINARY).unwrap().split_whitespace();
    words.map(|word| relocated(word, root)).collect()
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tollbar.service");
    fs::write(&path, unit().replace(INSTALLED_BINARY, BINARY)).unwrap();

    // A misspelt directive is only a warning.
    let verdict = run(Command::new("systemd-analyze").arg("verify").arg(&path));
    assert!(verdict.status.success() && !verdict.stderr.contains("tollbar.service"), "{verdict:?}");
}

#[test]
fn the_units_commands_work() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    put(root, "/etc/tollbar/rules/edge.yaml", &repo_file("deploy/envoy/rules.yaml"));
    fs::create_dir_all(root.join("var/lib").join(directive("StateDirectory"))).unwrap();
    let environment = repo_file("deploy/systemd/environment");
    let setting = environment.lines().find(|line| line.starts_with("TOLLBAR_")).unwrap();
    let (variable, state_file) = setting.split_once('=').unwrap();
    let state_file = relocated(state_file, root);

    let start = arguments("ExecStart", root);
    assert_eq!(start[0], "serve");
    let tollbar = Tollbar::builder().args(&start[1..]).env(variable, &state_file).start();
    assert_enforces_the_shipped_rules(&tollbar);
    stdout_of(Tollbar::command().args(arguments("ExecReload", root)));

    assert_eq!(tollbar.terminate().code(), Some(0));
    assert!(Path::new(&state_file).exists());
}
