//! One single-threaded runtime for each worker. A connection stays on one thread, so all the
//! answers that are ready go out in one write; tokio's work-stealing runtime halves throughput.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};

pub struct Workers(Vec<Handle>);

/// Counts as one connection on its worker until it is dropped.
pub struct Load(#[expect(dead_code, reason = "its reference count is the load")] Arc<()>);

/// Spreads one listener's connections. Envoy opens so few that a hash would spread them badly.
pub struct Balancer(Vec<(Handle, Arc<()>)>);

impl Workers {
    /// The threads last until the process exits.
    pub fn start(count: usize) -> io::Result<Self> {
        let start_one = |number| {
            // Looking at sockets this often keeps one busy connection from delaying the others.
            let runtime = Builder::new_current_thread().enable_all().event_interval(31).build()?;
            let handle = runtime.handle().clone();
            let thread = std::thread::Builder::new().name(format!("worker-{number}"));
            thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map(|_| handle)
        };
        (0..count).map(start_one).collect::<io::Result<_>>().map(Self)
    }

    pub fn first(&self) -> Handle {
        self.0[0].clone()
    }

    pub fn balancer(&self) -> Balancer {
        Balancer::over(self.0.iter().cloned())
    }
}

impl Balancer {
    pub fn over(runtimes: impl IntoIterator<Item = Handle>) -> Self {
        Self(runtimes.into_iter().map(|runtime| (runtime, Arc::new(()))).collect())
    }

    pub fn least_loaded(&self) -> (&Handle, Load) {
        let least = self.0.iter().min_by_key(|(_, load)| Arc::strong_count(load));
        let (runtime, load) = least.expect("there is at least one worker");
        (runtime, Load(load.clone()))
    }
}
