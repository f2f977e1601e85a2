//! The server's limiter on a virtual clock.

use std::sync::Arc;

use anyhow::Context;
use futures_util::FutureExt;

use super::agenda::Agenda;
use crate::algorithm::{Micros, SECOND};
use crate::limiter::{Active, BucketUsage, Decision, Descriptor, Limiter, Request};
use crate::rules::RuleSet;
use crate::runtime::clock::Clock;

/// Monday 2024-01-01, when windows of a minute, day, week, month and year all began.
pub(crate) const ORIGIN: Micros = 1_704_067_200 * SECOND;
/// The year 2200. The limiter's arithmetic needs room above the clock.
pub(crate) const MAX_TIME: Micros = 7_258_118_400 * SECOND;

pub struct Offline {
    limiter: Limiter,
    active: Arc<Active>,
    clock: Arc<Clock>,
    /// Each held call counts against `--max-held` until its decision is dropped.
    held: Agenda<Decision>,
}

impl Offline {
    pub fn new(rules: RuleSet) -> anyhow::Result<Self> {
        let clock = Arc::new(Clock::manual(0));
        let limiter = Limiter::offline(rules, clock.clone());
        let active = limiter.active().context("the limiter has no rules")?;
        Ok(Self { limiter, active, clock, held: Agenda::default() })
    }

    pub fn rules(&self) -> &RuleSet {
        &self.active.rules
    }

    /// Makes every bucket fresh, and sets the clock back. It takes no longer with many rules.
    pub fn restart(&mut self) {
        (self.clock, self.held) = (Arc::new(Clock::manual(0)), Agenda::default());
        self.limiter = self.limiter.offline_copy(self.clock.clone());
    }

    /// Shows `read` the decision at `now`, which must never go back.
    pub fn decide<T>(
        &mut self,
        now: Micros,
        request: &Request,
        read: impl FnOnce(&Decision) -> T,
    ) -> anyhow::Result<T> {
        self.clock.set(now);
        while self.held.pop_due(now).is_some() {}
        let decision = self.limiter.decide_offline(request)?;
        let result = read(&decision);
        if decision.permit.is_some() {
            self.held.add(now + decision.hold, decision);
        }
        Ok(result)
    }

    /// The descriptor's buckets at the time of the latest decision.
    pub fn usage(&self, domain: &[u8], of: &Descriptor) -> anyhow::Result<Vec<BucketUsage>> {
        let usage = self.limiter.inspect(domain, of).now_or_never();
        Ok(usage.context("the store is not in memory")??)
    }

    /// Drops what has expired, as the server does in the background. Returns how many keys are left.
    pub fn sweep(&self) -> usize {
        let table = self.limiter.store().table();
        (0..table.shards()).for_each(|shard| table.sweep(shard, self.clock.now().steady));
        table.keys()
    }
}

/// `wanted` if the rules have it. It may be left out if they have only one domain.
pub(crate) fn choose_domain(rules: &RuleSet, wanted: Option<&str>) -> Result<String, String> {
    let known: Vec<&str> = rules.domains().iter().map(|domain| &*domain.name).collect();
    match (wanted, &known[..]) {
        (Some(domain), _) if known.contains(&domain) => Ok(domain.to_owned()),
        (None, &[only]) => Ok(only.to_owned()),
        _ => Err(known.join(", ")),
    }
}
