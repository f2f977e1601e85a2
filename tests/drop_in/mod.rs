//! Standing in for envoyproxy/ratelimit: its variables, TLS, xDS, stats and traces.

mod arguments;
mod behaviours;
mod control_planes;
mod redis;
mod stats;
mod tls;
mod traces;
mod unread;
mod variables;
mod xds;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Tollbar, eventually, http, run};

/// A year, so that no window ends during a test.
const RULES: &str = "
domain: edge
descriptors:
  - { key: user, rate_limit: { unit: year, requests_per_unit: 2 } }
  - { key: team, rate_limit: { unit: year, requests_per_unit: 10 } }
  - { key: trial, shadow_mode: true, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: api_key, value: hunter2, rate_limit: { unit: year, requests_per_unit: 1 } }
  - key: route
    value: a
    descriptors:
      - { key: address, value: 0.0.0.0/0, rate_limit: { unit: year, requests_per_unit: 1 } }
";

/// The binary under upstream's name, with [`RULES`], on loopback ports that it logs.
struct Ratelimit {
    command: Command,
    root: TempDir,
}

impl Ratelimit {
    /// `variables` reads `NAME=value NAME=value`.
    fn with(variables: &str) -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("config")).unwrap();
        fs::write(root.path().join("config/edge.yaml"), RULES).unwrap();
        let mut command = Tollbar::command();
        command.arg0("/bin/ratelimit").env("RUNTIME_ROOT", root.path());
        command.envs(pairs(
            "HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 PORT=0 GRPC_PORT=0 DEBUG_PORT=0
             LOG_FORMAT=json LOG_LEVEL=info USE_STATSD=false TOLLBAR_WORKERS=3 TOLLBAR_DRAIN=0s",
        ));
        command.envs(pairs(variables));
        Self { command, root }
    }

    fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// The server needs `self` for as long as it reads rule files.
    #[track_caller]
    fn start(&mut self) -> Tollbar {
        Tollbar::start_command(&mut self.command)
    }

    /// What it says as it refuses to start.
    #[track_caller]
    fn refusal(mut self) -> String {
        let finished = run(&mut self.command);
        assert!(!finished.status.success(), "{finished:?}");
        finished.stderr
    }
}

fn pairs(variables: &str) -> impl Iterator<Item = (&str, &str)> {
    variables.split_whitespace().map(|pair| pair.split_once('=').unwrap())
}

#[track_caller]
fn wait_for_health(server: &Tollbar, status: u16) {
    let url = server.http_url("/healthcheck");
    eventually(&format!("/healthcheck gives {status}"), || http::get(&url).status == status);
}
