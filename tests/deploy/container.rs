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

/// `docker run IMAGE ARGUMENTS...`, on free ports.
fn container(root: &Path, arguments: &[&str]) -> Command {
    assert!(!repo_file("deploy/docker/Dockerfile").contains("\nCMD"));
    let entry: Vec<String> = serde_json::from_str(&dockerfile_instruction("ENTRYPOINT")).unwrap();
    let mut command = inside(root);
    command.args(entry).args(arguments.iter().map(|word| on_a_free_port(word)));
    command.envs([("TOLLBAR_ADMIN", "127.0.0.1:0"), ("TOLLBAR_LOG_FORMAT", "json")]);
    command
}

#[test]
#[ignore = "needs root or user namespaces"]
fn without_a_command_the_image_reads_upstreams_variables() {
    let root = image();
    // Compose files written for upstream's older images give its path as the command.
    for arguments in [&[][..], &["/bin/ratelimit"]] {
        let mut command = container(root.path(), arguments);
        command.envs([("RUNTIME_ROOT", "/etc"), ("RUNTIME_APPDIRECTORY", "tollbar")]);
        command.envs([("GRPC_HOST", "127.0.0.1"), ("GRPC_PORT", "0"), ("USE_STATSD", "false")]);
        command.envs([("HOST", "127.0.0.1"), ("PORT", "0"), ("LOG_LEVEL", "info")]);
        assert_enforces_the_shipped_rules(&Tollbar::start_command(&mut command));
    }
}

#[test]
#[ignore = "needs root or user namespaces"]
fn the_image_runs_tollbars_commands() {
    let (root, rules) = (image(), "/etc/tollbar/rules.yaml");
    let output = |arguments: &[&str]| stdout_of(&mut container(root.path(), arguments));
    let serve = ["serve", "--rules", rules, "--grpc", "0.0.0.0:8081", "--http", "0.0.0.0:8080"];
    let tollbar = Tollbar::start_command(&mut container(root.path(), &serve));

    assert_enforces_the_shipped_rules(&tollbar);
    let server = tollbar.grpc_address().to_string();
    assert!(output(&["ask", "--server", &server, "edge", "api_key=k1"]).contains("4 left"));
    assert_eq!(tollbar.terminate().code(), Some(0));

    assert_eq!(output(&["check", rules]), output(&["/bin/tollbar", "check", rules]));
    assert_eq!(output(&["--version"]), format!("tollbar {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
#[ignore = "needs valkey, and root or user namespaces"]
fn the_demos_settings_start_the_image() {
    let (root, valkey) = (image(), Valkey::start());
    let service = &repo_yaml(COMPOSE)["services"]["tollbar"];
    let words = service["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut command = container(root.path(), &words.collect::<Vec<_>>());
    for (name, value) in service["environment"].as_object().unwrap() {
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
