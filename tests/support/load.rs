//! Steady traffic in the background, while a test disturbs the servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::wait::eventually;

/// Leaves the machine's cores to the servers.
const PAUSE: Duration = Duration::from_millis(10);

/// A load ends by itself after this many calls.
const MAX_CALLS: usize = 500_000;

#[derive(Default)]
struct Progress {
    calls: AtomicUsize,
    stopping: AtomicBool,
}

/// Threads that repeat a call until [`Load::finish`], or until this is dropped.
pub struct Load<T> {
    progress: Arc<Progress>,
    threads: Vec<JoinHandle<Vec<T>>>,
}

impl<T: Send + 'static> Load<T> {
    /// `call` is given a different number each time.
    pub fn start(threads: usize, call: impl Fn(usize) -> T + Send + Sync + 'static) -> Self {
        let (progress, call) = (Arc::<Progress>::default(), Arc::new(call));
        let spawn = |_| {
            let (progress, call) = (progress.clone(), call.clone());
            thread::spawn(move || {
                let mut results = Vec::new();
                loop {
                    let number = progress.calls.fetch_add(1, Ordering::Relaxed);
                    if number >= MAX_CALLS || progress.stopping.load(Ordering::Relaxed) {
                        return results;
                    }
                    results.push(call(number));
                    thread::sleep(PAUSE);
                }
            })
        };
        Self { threads: (0..threads).map(spawn).collect(), progress }
    }

    /// Waits until this many more calls have begun.
    #[track_caller]
    pub fn wait_for_calls(&self, more: usize) {
        let calls = || self.progress.calls.load(Ordering::Relaxed);
        let target = calls() + more;
        eventually("the load makes progress", || calls() >= target);
    }

    /// Stops, and returns the result of every call.
    pub fn finish(mut self) -> Vec<T> {
        self.progress.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).flat_map(|thread| thread.join().unwrap()).collect()
    }
}

impl<T> Drop for Load<T> {
    fn drop(&mut self) {
        self.progress.stopping.store(true, Ordering::Relaxed);
    }
}

/// Makes `count` calls at the same moment, each on its own thread.
pub fn at_once<T: Send>(count: usize, call: impl Fn() -> T + Sync) -> Vec<T> {
    let start = std::sync::Barrier::new(count);
    let call_with_the_rest = || {
        start.wait();
        call()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(call_with_the_rest)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
