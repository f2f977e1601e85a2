//! The image and the compose demo, as far as they can run without a container engine.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{assert_enforces_the_shipped_rules, on_a_free_port, put, tool};
use crate::support::tollbar::BINARY;
use crate::support::{Tollbar, Valkey, http, repo_file, repo_path, repo_yaml, stdout_of};

const COMPOSE: &str = "deploy/compose.yaml";

/// The image's file system, with the shipped rules where the compose demo mounts them.
fn image() -> TempDir {
    let root = TempDir::new().unwrap();
    fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    stdout_of(Command::new(repo_path("deploy/docker/make-root")).arg(BINARY).arg(root.path()));
    put(root.path(), "/etc/tollbar/rules.yaml", &repo_file("deploy/envoy/rules.yaml"));
    root
}

fn dockerfile_instruction(name: &str) -> String {
    let dockerfile = repo_file("deploy/docker/Dockerfile");
    dockerfile.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
}

/// Runs what follows with `root` as its whole file system, and as the image's user if we may.
fn inside(root: &Path) -> Command {
    let mut command;
    if rustix::process::geteuid().is_root() {
        command = Command::new("chroot");
        command.arg(format!("--userspec={}", dockerfile_instruction("USER"))).arg(root);
    } else {
        command = Command::new("unshare");
        command.args(["--map-root-user", "--root"]).arg(root);
    }
    command
}

/// The image's own command, on free ports.
fn container(root: &Path) -> Command {
    let words: Vec<String> = serde_json::from_str(&dockerfile_instruction("CMD")).unwrap();
    let mut command = inside(root);
    command.args(words.iter().map(|word| on_a_free_port(word)));
    command.envs([("TOLLBAR_ADMIN", "127.0.0.1:0"), ("TOLLBAR_LOG_FORMAT", "json")]);
    command
}

#[test]
#[ignore = "needs root or user namespaces"]
fn the_image_holds_all_that_its_command_needs() {
    let root = image();
    let mut command = container(root.path());
    let tollbar = Tollbar::start_command(command.env("TOLLBAR_RULES", "/etc/tollbar/rules.yaml"));

    assert_enforces_the_shipped_rules(&tollbar);
    assert_eq!(tollbar.terminate().code(), Some(0));

    let version = stdout_of(inside(root.path()).args(["/bin/ratelimit", "--version"]));
    assert!(version.contains(env!("CARGO_PKG_VERSION")), "{version}");
}

#[test]
#[ignore = "needs valkey, and root or user namespaces"]
fn the_demos_settings_start_the_image() {
    let (root, valkey) = (image(), Valkey::start());
    let mut command = container(root.path());
    let compose = repo_yaml(COMPOSE);
    for (name, value) in compose["services"]["tollbar"]["environment"].as_object().unwrap() {
        let value = value.as_str().unwrap().replace("valkey:6379", &valkey.address().to_string());
        command.env(name, on_a_free_port(&value));
    }
    let tollbar = Tollbar::start_command(&mut command);

    assert_enforces_the_shipped_rules(&tollbar);
    assert_ne!(valkey.cli(&["dbsize"]), "0");
    assert_eq!(
        ["/", "/rlconfig"].map(|path| http::get(&tollbar.admin_url(path)).status),
        [200, 401]
    );
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_demo_is_valid_compose() {
    stdout_of(&mut tool("check-jsonschema", &["--builtin-schema", "vendor.compose-spec", COMPOSE]));
}

#[test]
fn the_demo_mounts_files_that_exist_and_publishes_only_on_loopback() {
    let compose = repo_yaml(COMPOSE);
    let entries = |field: &str| -> Vec<&str> {
        let services = compose["services"].as_object().unwrap().values();
        let lists = services.filter_map(|service| service[field].as_array());
        lists.flatten().map(|entry| entry.as_str().unwrap()).collect()
    };

    assert!(!entries("volumes").is_empty() && !entries("ports").is_empty());
    for volume in entries("volumes") {
        let source = volume.split(':').next().unwrap();
        assert!(repo_path("deploy").join(source).exists(), "{volume}");
    }
    for port in entries("ports") {
        assert!(port.starts_with("127.0.0.1:"), "{port}");
    }
}

#[test]
#[ignore = "needs envoy"]
fn envoy_accepts_the_shipped_configuration_as_it_is() {
    stdout_of(&mut tool("envoy", &["--mode", "validate", "-c", "deploy/envoy/envoy.yaml"]));
}
