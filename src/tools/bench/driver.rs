//! The loop that keeps every connection busy.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, try_join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::Sleep;

use super::connection::Ending;
use super::messages::Requests;
use super::process::Meter;
use super::report::Measurements;
use super::schedule::Schedule;
use super::transport::{Dialer, Link};
use super::{Plan, Report};

/// tokio's timers fire up to this late, so a call that is due sooner is waited for by polling.
const TIMER_SLACK: Duration = Duration::from_millis(2);
const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// How often a run that hears nothing checks whether it is over.
const IDLE_CHECK: Duration = Duration::from_millis(50);

pub(crate) async fn drive(plan: &Plan) -> anyhow::Result<Report> {
    let dialer = Dialer::new(plan)?;
    let mut driver = Driver {
        plan,
        dialer: &dialer,
        requests: Requests::new(plan),
        meter: Meter::start(&plan.pids)?,
        links: try_join_all((0..plan.connections).map(|_| dialer.dial())).await?,
        dialing: FuturesUnordered::new(),
        schedule: Schedule::new(plan),
        measurements: Measurements::new(plan)?,
        endings: Vec::new(),
        turn: 0,
        open_calls: 0,
        is_warm: false,
        last_progress: Duration::ZERO,
        polling_since: None,
        origin: Instant::now(),
    };
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    poll_fn(|context| driver.poll(context, timer.as_mut())).await;
    Ok(driver.measurements.report(driver.schedule.owed(), &driver.meter))
}

struct Driver<'a> {
    plan: &'a Plan,
    dialer: &'a Dialer<'a>,
    links: Vec<Link>,
    dialing: FuturesUnordered<LocalBoxFuture<'a, Link>>,
    schedule: Schedule<'a>,
    requests: Requests,
    measurements: Measurements,
    meter: Meter,
    endings: Vec<Ending>,
    /// The link that is offered the next call.
    turn: usize,
    open_calls: usize,
    is_warm: bool,
    /// When a call last ended, or there was last nothing to wait for.
    last_progress: Duration,
    /// When the last turn ended, if the next was to follow at once.
    polling_since: Option<Duration>,
    origin: Instant,
}

impl Driver<'_> {
    fn poll(&mut self, context: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        while let Poll::Ready(Some(link)) = self.dialing.poll_next_unpin(context) {
            self.links.push(link);
        }
        if !self.is_warm && self.origin.elapsed() >= self.plan.warmup {
            self.is_warm = true;
            self.meter.restart();
        }
        self.serve_links(context);

        let now = self.origin.elapsed();
        if let Some(since) = self.polling_since.take() {
            self.measurements.record_stall(since, now);
        }
        let next_start = self.schedule.peek(now).map(|call| call.start);
        let next_wait = next_start.filter(|&start| start > now).map(|start| start - now);
        if self.open_calls == 0 && next_wait.is_some() {
            self.last_progress = now;
        }
        let is_done = self.open_calls == 0 && next_start.is_none();
        if is_done || now - self.last_progress >= self.plan.max_silence {
            return Poll::Ready(());
        }

        let has_room = self.links.iter().any(|link| link.connection.has_room(self.plan.in_flight));
        let pause = match next_start.filter(|_| has_room) {
            Some(start) => start.saturating_sub(now + TIMER_SLACK).min(IDLE_CHECK),
            None => IDLE_CHECK,
        };
        if pause.is_zero() {
            // A store or server on this core gets its turn, and then tokio looks at the sockets.
            std::thread::yield_now();
            self.polling_since = Some(now).filter(|_| self.plan.rate.is_some());
            let _ = pin!(tokio::task::yield_now()).poll(context);
            return Poll::Pending;
        }
        let deadline = (self.origin + now + pause).into();
        if timer.is_elapsed() || deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        if timer.poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn serve_links(&mut self, context: &mut Context<'_>) {
        let mut links = std::mem::take(&mut self.links);
        let first = self.turn.min(links.len());
        for index in (first..links.len()).chain(0..first) {
            if self.serve(&mut links[index], index, context).is_err() {
                links[index].connection.abandon(&mut self.endings);
                self.count_endings();
            }
        }
        links.retain(|link| !(link.connection.is_spent() && link.connection.is_idle()));
        let usable = links.iter().filter(|link| !link.connection.is_spent()).count();
        for _ in usable + self.dialing.len()..self.plan.connections {
            self.redial();
            context.waker().wake_by_ref();
        }
        self.links = links;
    }

    /// Answers are replaced link by link, so that the server works while the others are read.
    fn serve(
        &mut self,
        link: &mut Link,
        index: usize,
        context: &mut Context<'_>,
    ) -> anyhow::Result<()> {
        link.read(context, &mut self.endings)?;
        self.count_endings();
        if link.connection.has_room(self.plan.in_flight) {
            let now = self.origin.elapsed();
            while link.connection.has_room(self.plan.in_flight)
                && let Some(call) = self.schedule.take_due(now)
            {
                link.connection.send(call, self.requests.call(call.number));
                self.open_calls += 1;
                self.turn = index + 1;
            }
        }
        Ok(link.write(context)?)
    }

    fn count_endings(&mut self) {
        if self.endings.is_empty() {
            return;
        }
        let now = self.origin.elapsed();
        for (call, outcome) in self.endings.drain(..) {
            self.open_calls -= 1;
            match outcome {
                None => self.schedule.send_again(call),
                Some(outcome) => {
                    self.last_progress = now;
                    self.measurements.record(call, outcome, now);
                }
            }
        }
    }

    fn redial(&mut self) {
        let dialer = self.dialer;
        self.measurements.reconnects += 1;
        self.dialing.push(Box::pin(async move {
            loop {
                match dialer.dial().await {
                    Ok(link) => return link,
                    Err(_) => tokio::time::sleep(REDIAL_PAUSE).await,
                }
            }
        }));
    }
}
