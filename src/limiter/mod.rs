//! Decides requests: match, charge, then apply the shadow, quota and failure policies.
//! gRPC, JSON, the admin API and `simulate` all come through here.

mod active;
mod clients;
mod conclude;
mod degraded;
mod holds;
mod inspect;
mod looks;
mod matching;
mod most_refused;
mod plan;
mod request;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::algorithm::{Algorithm, Settlement};
use crate::rules::{OnStoreFailure, RuleSet};
use crate::runtime::clock::Clock;
use crate::store::memory::Table;
use crate::store::redis::{Redis, STORE_TIMEOUT, Target};
use crate::store::shared::Shared;
use crate::telemetry::metrics::{Metrics, Readings, StoreMetrics};
pub use active::Active;
use clients::lifts::Lifts;
pub use clients::lifts::{Lift, LiftError, LiftNote};
use holds::Holds;
pub use inspect::Reading;
use most_refused::MostRefused;
pub use most_refused::RefusedClient;
use plan::Plan;
pub use request::{
    Applied, Decision, Descriptor, Error, MAX_DESCRIPTORS, Override, Request, Status,
};

#[derive(Clone, Debug)]
pub struct Options {
    pub max_keys: usize,
    pub max_held: usize,
    pub replicas: u32,
    /// For a request's own limits.
    pub default_algorithm: Algorithm,
    pub shadow: bool,
    pub quota: bool,
    pub near_limit_ratio: f64,
    pub on_store_failure: OnStoreFailure,
}

impl Options {
    pub const DEFAULT: Self = Self {
        max_keys: 5_000_000,
        max_held: 128,
        replicas: 1,
        default_algorithm: crate::rules::Options::DEFAULT.default_algorithm,
        shadow: false,
        quota: false,
        near_limit_ratio: 0.8,
        on_store_failure: OnStoreFailure::Local,
    };
}

struct SharedStore {
    store: Shared,
    metrics: StoreMetrics,
}

pub struct Limiter {
    options: Options,
    clock: Arc<Clock>,
    metrics: Arc<Metrics>,
    active: ArcSwapOption<Active>,
    reload_error: Mutex<Option<String>>,
    table: Arc<Table>,
    shared: Option<SharedStore>,
    holds: Arc<Holds>,
    lifts: Lifts,
    most_refused: MostRefused,
}

impl Limiter {
    /// A limiter in memory, with no rules yet.
    pub fn new(options: Options, clock: Arc<Clock>, metrics: Arc<Metrics>) -> Self {
        Self {
            table: Arc::new(Table::new(options.max_keys)),
            holds: Holds::new(options.max_held),
            options,
            clock,
            metrics,
            active: ArcSwapOption::empty(),
            reload_error: Mutex::default(),
            shared: None,
            lifts: Lifts::default(),
            most_refused: MostRefused::default(),
        }
    }

    /// A limiter for replays, which nobody scrapes.
    pub fn offline(rules: RuleSet, clock: Arc<Clock>) -> Self {
        let limiter = Self::new(Options::DEFAULT, clock, Arc::new(Metrics::without_histograms()));
        limiter.install(rules);
        limiter
    }

    /// Shares the buckets through `target`, whose connections run on `runtime`.
    pub fn with_store(mut self, target: Target, runtime: Handle) -> anyhow::Result<Self> {
        let metrics = self.metrics.store();
        let redis = Redis::start(target, self.clock.clone(), metrics.clone(), runtime)?;
        let store = Shared::new(
            redis,
            self.table.clone(),
            self.clock.clone(),
            metrics.remembered_refusals.clone(),
        );
        self.shared = Some(SharedStore { store, metrics });
        Ok(self)
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn clock(&self) -> &Arc<Clock> {
        &self.clock
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.metrics
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// `None` until the first rules arrive.
    pub fn active(&self) -> Option<Arc<Active>> {
        self.active.load_full()
    }

    pub fn has_store(&self) -> bool {
        self.shared.is_some()
    }

    /// `None` without a store.
    pub fn store_is_up(&self) -> Option<bool> {
        self.shared.as_ref().map(|shared| shared.store.redis().is_up())
    }

    /// Puts `rules` in force, and returns the old ones, which calls may still be using.
    pub fn install(&self, rules: RuleSet) -> Option<Arc<Active>> {
        let active = Active::new(rules, self.active().as_deref());
        let previous = self.active.swap(Some(Arc::new(active)));
        if let Some(shared) = &self.shared {
            shared.store.forget_refusals();
        }
        *self.reload_error.lock() = None;
        self.metrics.reloads_ok.add(1);
        previous
    }

    /// Notes that newer rules were refused. The old ones stay in force.
    pub fn note_reload_error(&self, report: String) {
        *self.reload_error.lock() = Some(report);
        self.metrics.reloads_failed.add(1);
    }

    /// Why the latest rules are not in force.
    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().clone()
    }

    /// The `most` clients that this process refused most.
    pub fn most_refused(&self, most: usize) -> Vec<RefusedClient> {
        self.most_refused.top(most, self.clock.now().steady)
    }

    pub fn readings(&self) -> Readings {
        let active = self.active();
        let evictions = self.table.evictions();
        Readings {
            series: active.as_ref().map(|active| active.all_series()).unwrap_or_default(),
            unmatched: active.as_ref().map(|active| active.unmatched()).unwrap_or_default(),
            rules: active.map_or(0, |active| active.rules.rules().len()),
            rules_stale: self.reload_error.lock().is_some(),
            keys: self.table.keys(),
            max_keys: self.table.max_keys(),
            evicted_exhausted: evictions.exhausted,
            evicted_other: evictions.other,
            held: self.holds.count(),
            max_held: self.options.max_held,
            lifts: self.lifts().len(),
            store_up: self.store_is_up(),
        }
    }

    /// Call about once a second.
    pub async fn upkeep(&self) {
        if let Some(shared) = &self.shared {
            shared.store.upkeep().await;
        }
        // During an outage the known lifts stay, each until its end.
        if self.shared.as_ref().is_none_or(|shared| shared.store.redis().keeps_lifts()) {
            let _ = self.sync_lifts(None).await;
        }
    }

    /// Tries once more to tell the store what was admitted without it.
    pub async fn close(&self) {
        let Some(SharedStore { store, .. }) = &self.shared else { return };
        let _ = tokio::time::timeout(STORE_TIMEOUT, store.upkeep()).await;
        if store.unreported() > 0 {
            tracing::warn!(
                buckets = store.unreported(),
                "the store never learnt of usage from its outage"
            );
        }
    }

    /// Decides with the store, if there is one.
    pub async fn decide(&self, request: &Request) -> Result<Decision, Error> {
        let Some(shared) = &self.shared else { return self.decide_in_memory(request, || {}) };
        let active = self.active();
        let mut plan = Plan::new(request, self.validate(request, active.as_deref())?);
        self.plan(&mut plan);
        self.bound_holds(&mut plan);
        let settlement = self.settle_shared(&mut plan, shared).await;
        let settlement = settlement.map_err(|error| self.counted(error))?;
        Ok(self.conclude(&mut plan, &settlement))
    }

    /// For a limiter whose store answers at once, as an [`offline`](Self::offline) one's does.
    pub fn decide_offline(&self, request: &Request) -> Result<Decision, Error> {
        self.decide_in_memory(request, || {})
    }

    /// Decides on this process's table alone. `meanwhile` is for other work that the caller has,
    /// which costs nothing while the buckets come from memory.
    #[inline]
    pub fn decide_in_memory(
        &self,
        request: &Request,
        meanwhile: impl FnOnce(),
    ) -> Result<Decision, Error> {
        let active = self.active.load();
        let mut plan = Plan::new(request, self.validate(request, active.as_deref())?);
        self.plan(&mut plan);
        self.bound_holds(&mut plan);
        meanwhile();
        let settlement = self.table.settle(&plan.order, self.clock.now());
        Ok(self.conclude(&mut plan, &settlement))
    }

    async fn settle_shared(
        &self,
        plan: &mut Plan<'_>,
        shared: &SharedStore,
    ) -> Result<Settlement, Error> {
        if plan.lines.is_empty() {
            return Ok(self.table.settle(&plan.order, self.clock.now()));
        }
        if let Some(remembered) = shared.store.recall(&plan.order) {
            return Ok(remembered);
        }
        // The other half is for deciding without the store, and for the way back.
        let max_delay = (plan.request.timeout)
            .map_or(STORE_TIMEOUT, |timeout| Duration::from_micros(timeout / 2).min(STORE_TIMEOUT));
        let asked = Instant::now();
        if plan.lines.iter().any(|line| line.follows_looks) {
            Box::pin(self.exchange_looks(plan, shared, asked + max_delay)).await;
        }
        let settlement = shared.store.settle(&plan.order, asked + max_delay).await;
        settlement.or_else(|failure| self.settle_degraded(plan, shared, failure, asked.elapsed()))
    }

    #[inline]
    fn validate<'a>(
        &self,
        request: &Request,
        active: Option<&'a Active>,
    ) -> Result<&'a Active, Error> {
        match request.descriptors.len() {
            _ if request.domain.is_empty() => Err(Error::EmptyDomain),
            0 => Err(Error::NoDescriptors),
            1..=MAX_DESCRIPTORS => active.ok_or(Error::NoRules),
            _ => Err(Error::TooManyDescriptors),
        }
        .map_err(|error| self.counted(error))
    }

    fn counted(&self, error: Error) -> Error {
        let tally = match error {
            Error::NoRules => &self.metrics.errors.no_rules,
            Error::Store => &self.metrics.errors.store,
            _ => &self.metrics.errors.invalid_request,
        };
        tally.add(1);
        error
    }
}
