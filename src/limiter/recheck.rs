//! Looks again before it refuses a request for lack of a place.
//!
//! Envoy sends a request's release after its response, so the client's next request can get here
//! first. A few milliseconds later the place is free.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Limiter;
use super::active::Active;
use super::plan::Plan;
use super::request::{Error, LeaseCall, Request};
use crate::algorithm::{Micros, Role, Settlement, Shortfall};
use crate::runtime::clock::micros;

/// The pauses before each further look, in milliseconds.
const PAUSES: [u64; 4] = [2, 4, 8, 16];

/// Whether only places are lacking, and nothing was recorded that a second try would record again.
#[inline]
pub(crate) fn could_help(request: &Request, plan: &Plan, settlement: &Settlement) -> bool {
    !settlement.admitted
        && matches!(request.lease, Some(LeaseCall::Acquire(_)))
        && plan.charges.list.iter().zip(&settlement.outcomes).all(|(charge, outcome)| {
            let refuses = outcome.shortfall.is_some_and(|cause| cause != Shortfall::Concurrent);
            !(outcome.applied || outcome.is_report || refuses && charge.role != Role::Optional)
        })
}

impl Limiter {
    /// Replaces `plan` and `settlement` with those of the last look, which ends within half of the
    /// caller's timeout.
    pub(super) async fn recheck(
        &self,
        active: &Active,
        request: &Request,
        started: Instant,
        plan: &mut Plan,
        settlement: &mut Settlement,
    ) -> Result<(), Error> {
        // A client has no more releases on their way than it has places. So of a flood, only that
        // many calls wait.
        let full = plan
            .charges
            .iter()
            .zip(&settlement.outcomes)
            .filter(|(_, it)| it.shortfall == Some(Shortfall::Concurrent));
        let Some(((bucket, charge), _)) = full.min_by_key(|((_, charge), _)| charge.limit.count)
        else {
            return Ok(());
        };
        let Some(_held) = self.holds.reserve_up_to(charge.limit.count as usize, [bucket].into())
        else {
            return Ok(());
        };

        let (look_takes, timeout) = (started.elapsed(), request.timeout.unwrap_or(Micros::MAX));
        for pause in PAUSES.map(Duration::from_millis) {
            if !could_help(request, plan, settlement)
                || micros(started.elapsed() + pause + look_takes) > timeout / 2
            {
                break;
            }
            let lapsed: Vec<_> = settlement.outcomes.iter().map(|outcome| outcome.lapsed).collect();
            *plan = Plan::default();
            sleep(pause).await;
            let left =
                request.timeout.map(|timeout| timeout.saturating_sub(micros(started.elapsed())));
            let mut settling = self.charge(active, request, left, plan, || {});
            *settlement = settling.finish(&mut plan.charges).await.map_err(|_| Error::Store)?;
            // Only the last look is counted, and a lapsed lease is found only once.
            settlement
                .outcomes
                .iter_mut()
                .zip(lapsed)
                .for_each(|(it, earlier)| it.lapsed += earlier);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::algorithm::MILLISECOND;
    use crate::descriptor::{Entry, LeaseId};
    use crate::rules::{self, SourceFile};
    use crate::runtime::clock::Clock;

    /// Its one place is held under the id 0.
    async fn full_limiter() -> Limiter {
        let text = "{domain: d, descriptors: [{key: user, rate_limit: {concurrent: 1}}]}".into();
        let rules = rules::load(&[SourceFile { name: "rules".into(), text }], Default::default());
        let limiter = Limiter::offline(rules.unwrap(), Clock::system().into());
        assert_eq!(call(&limiter, LeaseCall::Acquire, 0, 20).await, (true, 0));
        limiter
    }

    /// Whether it was admitted, and after how many milliseconds.
    async fn call(
        limiter: &Limiter,
        header: fn(LeaseId) -> LeaseCall,
        id: u8,
        timeout_ms: u64,
    ) -> (bool, u128) {
        let request = Request {
            domain: "d".into(),
            descriptors: vec![vec![Entry::new("user", "a")].into()],
            timeout: Some(timeout_ms * MILLISECOND),
            lease: Some(header(LeaseId::of(&[id]))),
            ..Request::default()
        };
        let started = Instant::now();
        (!limiter.decide(&request).await.unwrap().is_refused(), started.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_overtakes_the_last_ones_release_gets_its_place() {
        let limiter = full_limiter().await;
        let release = async {
            sleep(Duration::from_millis(5)).await;
            call(&limiter, LeaseCall::Release, 0, 20).await
        };
        assert_eq!(tokio::join!(call(&limiter, LeaseCall::Acquire, 1, 20), release).0, (true, 6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_comes_within_half_the_timeout_and_a_flood_does_not_wait() {
        let limiter = full_limiter().await;
        for (timeout_ms, waited) in [(3, 0), (20, 6), (250, 30)] {
            let flood = (1..4).map(|id| call(&limiter, LeaseCall::Acquire, id, timeout_ms));
            assert_eq!(join_all(flood).await, [(false, waited), (false, 0), (false, 0)]);
        }
    }
}
