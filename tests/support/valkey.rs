//! One real Valkey or Redis server on loopback.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::port::free_address;
use super::process::{Process, stdout_of};

const CONFIG_FILE: &str = "server.conf";

pub struct Valkey {
    process: Option<Process>,
    program: String,
    args: Vec<String>,
    address: SocketAddr,
    folder: TempDir,
}

impl Valkey {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(args: &[&str]) -> Self {
        let mut valkey = Self::stopped("valkey-server", "", args);
        valkey.restart();
        valkey
    }

    /// `config` is the text of its configuration file.
    pub fn start_program(program: &str, config: &str) -> Self {
        let mut server = Self::stopped(program, config, &[]);
        server.restart();
        server
    }

    /// A server that has its port, and runs once [`Self::restart`] is called.
    ///
    /// `program` is `valkey-server` or `redis-server`. `config` is the text of its configuration
    /// file, which a Sentinel (`args` of `["--sentinel"]`) cannot do without. A Cluster node needs
    /// a `--cluster-port` from `free_port`.
    pub fn stopped(program: &str, config: &str, args: &[&str]) -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let config = format!("bind {}\nport {}\n{config}\n", address.ip(), address.port());
        fs::write(folder.path().join(CONFIG_FILE), config).unwrap();
        let args = args.iter().map(ToString::to_string).collect();
        Self { process: None, program: program.into(), args, address, folder }
    }

    /// Kills it if it runs, and starts it on the same port. Only what was saved survives.
    pub fn restart(&mut self) {
        self.stop();
        let process = Process::spawn(
            Command::new(&self.program)
                .current_dir(self.folder())
                .arg(self.folder().join(CONFIG_FILE))
                .args(["--save", ""])
                .args(&self.args),
        );
        process.wait_for("the store listens", || TcpStream::connect(self.address).ok());
        self.process = Some(process);
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Keeps its connections open, and answers nothing until [`Self::thaw`].
    pub fn freeze(&self) {
        self.process().signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process().signal(Signal::CONT);
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the store is stopped")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Its working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The trimmed output of `valkey-cli`. Options such as `-a PASSWORD` go before the command.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let port = self.port().to_string();
        stdout_of(Command::new("valkey-cli").args(["-p", &port]).args(args)).trim().into()
    }
}
