//! Where rules come from.

pub mod files;
pub mod xds;

use std::io;
use std::thread::{self, JoinHandle};

use crate::rules::RuleSet;

/// Takes the outcome of each attempt to load rules.
pub trait Sink: Send + Sync {
    fn apply(&self, rules: RuleSet);

    /// The rules in force stay. `report` holds no secrets.
    fn reject(&self, report: String);
}

/// A thread that yields to those that answer calls, and is waited for on drop.
struct Background(Option<JoinHandle<()>>);

impl Background {
    fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(|| {
            crate::runtime::background::let_calls_go_first();
            work();
        })?;
        Ok(Self(Some(thread)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // A sink may own its source, and so drop it on this very thread.
        if let Some(other) = self.0.take().filter(|it| it.thread().id() != thread::current().id()) {
            let _ = other.join();
        }
    }
}
