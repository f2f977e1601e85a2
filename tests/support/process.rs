//! Child processes that never outlive their test.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::wait::eventually_some;

/// How much of each output stream a failing test shows.
const LINES_SHOWN: usize = 60;

/// A running program. Dropping it kills it, and shows its output if the test is failing.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    /// Output goes to files, because a pipe that nobody reads would block the program.
    output: TempDir,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stderr(command, None)
    }

    /// Standard error is captured unless `stderr` takes it.
    #[track_caller]
    pub fn spawn_with_stderr(command: &mut Command, stderr: Option<Stdio>) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let output = TempDir::new().unwrap();
        let file = |stream| File::create(output.path().join(stream)).unwrap();
        let stderr = stderr.unwrap_or_else(|| file("stderr").into());
        match command.stdin(Stdio::null()).stdout(file("stdout")).stderr(stderr).spawn() {
            Ok(child) => Self { name, child: Mutex::new(child), output },
            Err(error) => {
                panic!("cannot start {name} (tests/run installs what is missing): {error}")
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// All that it has written to standard output so far.
    pub fn stdout(&self) -> String {
        self.captured("stdout")
    }

    /// All that it has written to standard error so far.
    pub fn stderr(&self) -> String {
        self.captured("stderr")
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        // Once the exit has been collected, the id may belong to another process.
        self.assert_running();
        kill_process(Pid::from_child(&self.child.lock()), signal).unwrap();
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    #[track_caller]
    pub fn assert_running(&self) {
        if let Some(status) = self.exit_status() {
            panic!("{} ended early with {status}", self.name);
        }
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        eventually_some(&format!("{} exits", self.name), || self.exit_status())
    }

    /// Polls until `probe` has a value, and fails at once if the program ends first.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        eventually_some(what, || {
            let ended = self.exit_status();
            let value = probe();
            if let (None, Some(status)) = (&value, ended) {
                panic!("{} ended with {status} before this: {what}", self.name);
            }
            value
        })
    }

    /// Sends SIGKILL, unless it has ended, and waits.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    fn captured(&self, stream: &str) -> String {
        let bytes = fs::read(self.output.path().join(stream)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if !std::thread::panicking() {
            return;
        }
        for stream in ["stdout", "stderr"] {
            let text = self.captured(stream);
            let lines: Vec<_> = text.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
            if !tail.is_empty() {
                eprintln!("---- {stream} of {} ----\n{}", self.name, tail.join("\n"));
            }
        }
    }
}

/// What a program left when it ended.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a program to its end, whatever its exit status.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let process = Process::spawn(command);
    let status = process.wait_for_exit();
    Finished { status, stdout: process.stdout(), stderr: process.stderr() }
}

/// Runs a program that must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Finished { status, stdout, stderr } = run(command);
    assert!(status.success(), "{command:?} ended with {status}\n{stdout}\n{stderr}");
    stdout
}
