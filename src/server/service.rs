//! `ShouldRateLimit`, whichever listener it came in on: a request in, and a decision out when it is
//! due. It knows no protobuf.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep};

use super::span::{self, Span};
use crate::limiter::{Deciding, Decision, Error, Limiter, Request};
use crate::telemetry::traces::Tracer;

/// A hold that a slow store has pushed back still ends this long before the caller's deadline.
const LAST_MOMENT: Duration = Duration::from_millis(3);

pub struct Service {
    pub limiter: Arc<Limiter>,
    pub tracer: Option<Tracer>,
}

/// A call that has been decided. Its span ends, and it stops counting as held, when it is dropped.
pub struct Decided {
    pub request: Request,
    pub decision: Result<Decision, Error>,
    /// Set if the answer must wait for a leaky bucket's slot.
    due: Option<Instant>,
    _span: Option<Box<Span>>,
}

/// Most calls need no future, and building one would cost a tenth of their time.
#[expect(clippy::large_enum_variant, reason = "boxing would allocate for every call")]
pub enum Answering {
    Now(Decided),
    Later(Later),
}

/// A call that waits for the store, then for its slot, or for only one of them.
pub struct Later {
    deciding: Option<BoxFuture<'static, Decided>>,
    held: Option<Box<(Pin<Box<Sleep>>, Decided)>>,
}

impl Service {
    /// `headers` may name a parent span.
    #[inline]
    pub fn decide(self: &Arc<Self>, request: Request, headers: HeaderMap) -> Answering {
        let started = Instant::now();
        let span = self.tracer.as_ref().and_then(|tracer| span::start(tracer, &request, &headers));
        let decision = match self.limiter.begin(&request, || drop(headers)) {
            Ok(Deciding::Done(decision)) => Ok(decision),
            Err(error) => Err(error),
            Ok(Deciding::Waiting(waiting)) => {
                let service = self.clone();
                let deciding = async move {
                    let decision = service.limiter.finish(&request, waiting).await;
                    service.decided(request, decision, started, span)
                };
                return Answering::Later(Later { deciding: Some(deciding.boxed()), held: None });
            }
        };
        let decided = self.decided(request, decision, started, span);
        match decided.due {
            None => Answering::Now(decided),
            Some(due) => Answering::Later(Later::holding(decided, due)),
        }
    }

    #[inline]
    fn decided(
        &self,
        request: Request,
        decision: Result<Decision, Error>,
        started: Instant,
        mut span: Option<Box<Span>>,
    ) -> Decided {
        if let Some(span) = &mut span {
            span::describe(span, &decision);
        }
        let due = decision.as_ref().ok().and_then(|decision| {
            let took = started.elapsed();
            self.limiter.metrics().decision_duration.record(took.as_secs_f64());
            (decision.hold > 0).then(|| {
                let timeout = request.timeout.map_or(Duration::MAX, Duration::from_micros);
                let hold = took + Duration::from_micros(decision.hold);
                started + hold.min(timeout.saturating_sub(LAST_MOMENT))
            })
        });
        Decided { request, decision, due, _span: span }
    }
}

impl Answering {
    pub async fn wait(self) -> Decided {
        match self {
            Self::Now(decided) => decided,
            Self::Later(later) => later.await,
        }
    }
}

impl Later {
    fn holding(decided: Decided, due: Instant) -> Self {
        let held = Box::new((Box::pin(tokio::time::sleep_until(due)), decided));
        Self { deciding: None, held: Some(held) }
    }
}

impl Future for Later {
    type Output = Decided;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Decided> {
        if let Some(deciding) = &mut self.deciding {
            let decided = ready!(deciding.poll_unpin(context));
            self.deciding = None;
            let Some(due) = decided.due else { return Poll::Ready(decided) };
            *self = Self::holding(decided, due);
        }
        let mut held = self.held.take().expect("it is not polled after its end");
        if held.0.poll_unpin(context).is_ready() {
            return Poll::Ready(held.1);
        }
        self.held = Some(held);
        Poll::Pending
    }
}

/// Envoy lets a request through when it gives up on the call, so the decision goes on without the
/// caller, and is charged and counted like any other. Only a hold ends early.
impl Drop for Later {
    fn drop(&mut self) {
        if let Some(deciding) = self.deciding.take()
            && !std::thread::panicking()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(deciding);
        }
    }
}
