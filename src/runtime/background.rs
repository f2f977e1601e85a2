//! Long jobs, such as a scrape of 100,000 rules, at a priority that lets calls go first.

use std::sync::{LazyLock, mpsc};

use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// About a tenth of a busy core: calls come first, and the job still ends.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

/// Lowers this thread's priority, where threads have priorities of their own.
pub(crate) fn let_calls_go_first() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
}

/// Jobs run one at a time, so many scrapes at once take no more memory than one.
pub(crate) async fn run<Output: Send + 'static>(
    job: impl FnOnce() -> Output + Send + 'static,
) -> Output {
    static QUEUE: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (queue, jobs) = mpsc::channel::<Job>();
        let work = move || {
            let_calls_go_first();
            jobs.into_iter().for_each(|job| job());
        };
        std::thread::Builder::new()
            .name("background".into())
            .spawn(work)
            .expect("a thread can start");
        queue
    });
    let (sender, output) = oneshot::channel();
    let _ = QUEUE.send(Box::new(move || {
        if !sender.is_closed() {
            let _ = sender.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)));
        }
    }));
    output
        .await
        .expect("the thread outlives its jobs")
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
