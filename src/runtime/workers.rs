//! One single-threaded runtime for each worker. A connection stays on one thread, so all the
//! answers that are ready go out in one write; tokio's work-stealing runtime halves throughput.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::{Builder, Handle};

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// Of the worker that this thread is, or 0 on any other thread.
#[inline]
pub(crate) fn current_number() -> usize {
    NUMBER.get()
}

pub struct Workers(Vec<Handle>);

/// One connection's share of its worker, until it is dropped.
pub struct Load {
    worker: Arc<Counts>,
    /// `None` before the first call.
    has_decisions: Option<bool>,
}

#[derive(Default)]
struct Counts {
    connections: AtomicUsize,
    /// Those that have had only other calls than decisions.
    idle: AtomicUsize,
}

/// Spreads one listener's connections. Envoy opens so few that a hash would spread them badly.
pub struct Balancer(Vec<(Handle, Arc<Counts>)>);

impl Workers {
    /// The threads last until the process exits.
    pub fn start(count: usize) -> io::Result<Self> {
        let start_one = |number| {
            // Looking at sockets this often keeps one busy connection from delaying the others.
            let runtime = Builder::new_current_thread().enable_all().event_interval(31).build()?;
            let handle = runtime.handle().clone();
            let thread = std::thread::Builder::new().name(format!("worker-{number}"));
            let work = move || {
                NUMBER.set(number);
                runtime.block_on(std::future::pending::<()>());
            };
            thread.spawn(work).map(|_| handle)
        };
        (0..count).map(start_one).collect::<io::Result<_>>().map(Self)
    }

    /// In the order of their numbers.
    pub(crate) fn runtimes(&self) -> Vec<Handle> {
        self.0.clone()
    }

    pub fn balancer(&self) -> Balancer {
        Balancer::over(self.0.iter().cloned())
    }
}

impl Balancer {
    pub fn over(runtimes: impl IntoIterator<Item = Handle>) -> Self {
        Self(runtimes.into_iter().map(|runtime| (runtime, Arc::default())).collect())
    }

    /// Envoy checks health on connections of their own, which are no load. But any of them may
    /// still be sent decisions, so they break ties.
    pub fn least_loaded(&self) -> (&Handle, Load) {
        let least = self.0.iter().min_by_key(|(_, counts)| {
            let all = counts.connections.load(Relaxed);
            (all.saturating_sub(counts.idle.load(Relaxed)), all)
        });
        let (runtime, counts) = least.expect("there is at least one worker");
        counts.connections.fetch_add(1, Relaxed);
        (runtime, Load { worker: counts.clone(), has_decisions: None })
    }
}

impl Load {
    #[inline]
    pub(crate) fn note_call(&mut self, is_decision: bool) {
        match (self.has_decisions, is_decision) {
            (None, false) => _ = self.worker.idle.fetch_add(1, Relaxed),
            (Some(false), true) => _ = self.worker.idle.fetch_sub(1, Relaxed),
            _ => {}
        }
        self.has_decisions = self.has_decisions.max(Some(is_decision));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.worker.idle.fetch_sub((self.has_decisions == Some(false)).into(), Relaxed);
        self.worker.connections.fetch_sub(1, Relaxed);
    }
}
