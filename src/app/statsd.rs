//! Pushes to StatsD now and then, and at shutdown.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::compat::stats::statsd::{Config, Totals};
use crate::limiter::Limiter;
use crate::runtime::background;

pub(super) struct Statsd {
    stop: CancellationToken,
    pusher: JoinHandle<()>,
}

impl Statsd {
    pub(super) fn start(config: Config, limiter: Arc<Limiter>) -> Self {
        let stop = CancellationToken::new();
        Self { pusher: tokio::spawn(keep_pushing(config.into(), limiter, stop.clone())), stop }
    }

    pub(crate) async fn close(self) {
        self.stop.cancel();
        let _ = self.pusher.await;
    }
}

async fn keep_pushing(config: Arc<Config>, limiter: Arc<Limiter>, stop: CancellationToken) {
    let (mut sent, mut was_failing) = (Arc::new(Totals::default()), false);
    loop {
        let is_last = stop.run_until_cancelled(tokio::time::sleep(config.interval)).await.is_none();
        let (limiter, format, before) = (limiter.clone(), config.clone(), sent.clone());
        let (lines, now) = background::run(move || {
            let now = Totals::read(&limiter, format.sanitize_dots);
            (format.lines(&before, &now), now)
        })
        .await;
        // What could not be sent goes with the next push.
        let mut spare = Arc::new(now);
        match config.send(&lines).await {
            Ok(()) => (sent, spare, was_failing) = (spare, sent, false),
            Err(_) if was_failing => {}
            Err(error) => {
                was_failing = true;
                tracing::warn!(server = config.server, %error, "cannot send to StatsD");
            }
        }
        background::run(move || drop(spare)).await;
        if is_last {
            return;
        }
    }
}
