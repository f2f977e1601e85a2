//! The `tollbar` binary as a running server.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::grpc::Client;
use super::metrics::Metrics;
use super::process::Process;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tollbar");

const RULES_FILE: &str = "rules.yaml";

/// Each applies unless the test gives that flag or its variable.
const DEFAULT_FLAGS: [(&str, &str); 5] = [
    ("--grpc", "127.0.0.1:0"),
    ("--http", "127.0.0.1:0"),
    ("--admin", "127.0.0.1:0"),
    ("--log-format", "json"),
    ("--workers", "3"),
];

/// How to start `tollbar serve`. One builder can start many servers.
#[derive(Clone, Default)]
pub struct TollbarBuilder {
    rules: Option<String>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl TollbarBuilder {
    /// The text of a rule file. Without it, pass `--rules` or get the demo rules.
    pub fn rules(mut self, yaml: &str) -> Self {
        self.rules = Some(yaml.into());
        self
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(name).arg(value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Starts it and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Tollbar {
        let tollbar = self.spawn();
        tollbar.wait_until_ready();
        tollbar
    }

    /// Starts it without waiting, for a server that should fail or stay unready.
    pub fn spawn(&self) -> Tollbar {
        let folder = TempDir::new().unwrap();
        let mut command = Tollbar::command();
        command.arg("serve").args(&self.args).envs(self.env.iter().cloned());
        if let Some(yaml) = &self.rules {
            let path = folder.path().join(RULES_FILE);
            fs::write(&path, yaml).unwrap();
            command.arg("--rules").arg(path);
        }
        for (flag, value) in DEFAULT_FLAGS {
            if !self.sets(flag) {
                command.args([flag, value]);
            }
        }
        Tollbar { process: Process::spawn(&mut command), folder }
    }

    fn sets(&self, flag: &str) -> bool {
        let variable = format!("TOLLBAR_{}", flag[2..].to_uppercase().replace('-', "_"));
        self.args.iter().any(|arg| arg.to_string_lossy().split('=').next() == Some(flag))
            || self.env.iter().any(|(name, _)| *name == *variable)
    }
}

/// A server. It is also a [`Process`], for `signal`, `kill`, `wait_for_exit` and `stderr`.
pub struct Tollbar {
    process: Process,
    folder: TempDir,
}

impl Tollbar {
    pub fn builder() -> TollbarBuilder {
        TollbarBuilder::default()
    }

    /// A ready server with these rules and default settings.
    #[track_caller]
    pub fn start(rules: &str) -> Self {
        Self::builder().rules(rules).start()
    }

    /// The binary with no arguments, and none of the developer's variables.
    pub fn command() -> Command {
        let mut command = Command::new(BINARY);
        command.env_clear();
        command
    }

    /// The same with arguments, which spaces separate.
    pub fn command_line(line: &str) -> Command {
        let mut command = Self::command();
        command.args(line.split_whitespace());
        command
    }

    /// Runs a prepared command, which must log as JSON, and waits until it is ready.
    #[track_caller]
    pub fn start_command(command: &mut Command) -> Self {
        let tollbar = Self::spawn_command(command);
        tollbar.wait_until_ready();
        tollbar
    }

    pub fn spawn_command(command: &mut Command) -> Self {
        Self { process: Process::spawn(command), folder: TempDir::new().unwrap() }
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        self.wait_for_entry("tollbar is ready", |entry| entry["message"] == "ready");
    }

    #[track_caller]
    pub fn wait_for_store(&self, is_up: bool) {
        self.wait_for_metric("tollbar_store_up", &[], is_up.into());
    }

    /// The JSON log lines so far. `stderr()` has the raw text.
    pub fn logs(&self) -> Vec<Value> {
        self.stderr().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The first log line that has `text` in any field.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> Value {
        self.wait_for_entry(&format!("tollbar logs {text:?}"), |entry| {
            let mut fields = entry.as_object().into_iter().flat_map(|fields| fields.values());
            fields.any(|field| field.as_str().is_some_and(|field| field.contains(text)))
        })
    }

    /// The address that a listener logged, as written.
    #[track_caller]
    pub fn listener(&self, name: &str) -> String {
        let entry = self.wait_for_entry(&format!("tollbar listens for {name}"), |entry| {
            entry["message"] == "listening" && entry["listener"] == name
        });
        entry["address"].as_str().unwrap().into()
    }

    /// Where to reach a TCP listener: on loopback, if it is bound to every interface.
    #[track_caller]
    pub fn address(&self, listener: &str) -> SocketAddr {
        let mut address: SocketAddr = self.listener(listener).parse().unwrap();
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        address
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.address("grpc")
    }

    pub fn http_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address("http"))
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address("admin"))
    }

    /// A new plaintext connection to the gRPC listener.
    pub fn client(&self) -> Client {
        match self.listener("grpc") {
            socket if socket.starts_with("unix:") => Client::connect(socket),
            _ => Client::connect(self.grpc_address()),
        }
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(&self.http_url("/metrics"))
    }

    /// The sum of the series that have at least these labels; 0 when there are none.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.metrics().sum(name, labels)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        let what = format!("{name} {labels:?} is {value}");
        self.wait_for(&what, || (self.metric(name, labels) == value).then_some(()));
    }

    /// A folder that lasts as long as this handle.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The file that holds the builder's rules.
    pub fn rules_path(&self) -> PathBuf {
        self.folder().join(RULES_FILE)
    }

    /// Swaps the rule file in one step. The reload follows in its own time.
    pub fn replace_rules(&self, yaml: &str) {
        let draft = self.folder().join(".draft");
        fs::write(&draft, yaml).unwrap();
        fs::rename(draft, self.rules_path()).unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    #[track_caller]
    fn wait_for_entry(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        self.wait_for(what, || self.logs().into_iter().find(&wanted))
    }
}

impl Deref for Tollbar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
