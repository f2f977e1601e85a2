//! Tells other replicas that a rule has received a look. Envoy's round robin can send every look to
//! one replica and every charge to another, which would otherwise never turn overdraft on.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::plan::Plan;
use super::{Limiter, SharedStore};
use crate::algorithm::{Action, Micros, SECOND};
use crate::descriptor::{DescriptorId, Entry};
use crate::telemetry::series::Series;

/// Bounds the extra round trips, for a rule that is sent costs of its own and never a look.
const ASK_EVERY: Micros = SECOND;
const TELL_EVERY: Micros = 60 * SECOND;

pub fn turn_overdraft_on(series: &Series) {
    if !series.looks.seen.load(Relaxed) && !series.looks.seen.swap(true, Relaxed) {
        series.looks.next_exchange.store(0, Relaxed);
        let (domain, rule) = (&*series.name.domain, &*series.name.rule);
        tracing::info!(
            domain,
            rule,
            "overdraft is now on, because the rule received a look; set `overdraft` to decide it yourself"
        );
    }
}

impl Limiter {
    /// Passes on this plan's looks, and turns its charges into overdrafts if a replica saw one.
    pub(super) async fn exchange_looks(
        &self,
        plan: &mut Plan<'_>,
        shared: &SharedStore,
        deadline: Instant,
    ) {
        for (charge, line) in
            plan.order.charges.iter_mut().zip(&plan.lines).filter(|(_, line)| line.follows_looks)
        {
            let (looks, name, now) =
                (&line.series.looks, &line.series.name, self.clock.now().steady);
            let seen = looks.seen.load(Relaxed);
            let next = now + if seen { TELL_EVERY } else { ASK_EVERY };
            if looks
                .next_exchange
                .fetch_update(Relaxed, Relaxed, |due| (due <= now).then_some(next))
                .is_ok()
            {
                let rule = DescriptorId::of(
                    name.domain.as_bytes(),
                    &[Entry::new(&*name.path, &*name.rule)],
                );
                match shared.store.redis().share_look(rule, seen, deadline).await {
                    Ok(true) => turn_overdraft_on(line.series),
                    Ok(false) => {}
                    Err(_) => looks.next_exchange.store(now + ASK_EVERY, Relaxed),
                }
            }
            if charge.cost > 0 && looks.seen.load(Relaxed) {
                charge.action = Action::Overdraw;
            }
        }
    }
}
