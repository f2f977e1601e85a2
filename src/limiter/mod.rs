//! Decides requests. gRPC, JSON, the admin API, `simulate` and `test` all come through here.
//!
//! A request takes five steps, one file each: [`planner`] turns it into charges, [`pacing`] bounds its
//! delay, the [`Store`] settles the charges, [`decide`] makes the answer, and [`record`] counts it.

mod active;
mod charge;
pub mod clients;
mod decide;
mod denial;
mod holds;
mod inspect;
pub mod log;
mod options;
mod pacing;
mod plan;
mod planner;
pub mod recent;
mod recheck;
mod record;
mod remember;
mod request;
#[cfg(test)]
mod simulation;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::algorithm::{Micros, Settlement};
use crate::descriptor::Entry;
use crate::descriptor::pairs::Pairs;
use crate::rules::RuleSet;
use crate::runtime::clock::Clock;
use crate::store::{self, Settling, Store};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::series::Series;
use crate::telemetry::{Exposition, by_rule, labels};
pub(crate) use active::Active;
use clients::{Clients, SettingKind};
use holds::Holds;
pub use inspect::BucketUsage;
pub use options::Options;
use plan::Plan;
use planner::Planner;
use recent::Recent;
use record::Recorder;
pub(crate) use request::{Applied, MAX_DESCRIPTORS};
pub use request::{Decision, Descriptor, Error, LeaseCall, Override, Request, Status};

pub struct Limiter {
    options: Options,
    store: Arc<Store>,
    metrics: Arc<Metrics>,
    active: ArcSwapOption<Active>,
    reload_error: Mutex<Option<String>>,
    holds: Arc<Holds>,
    clients: Clients,
    recent: Recent,
    log: log::DecisionLog,
}

/// Most requests are decided at once, and building a future for them would cost a tenth of their time.
pub enum Deciding {
    Done(Decision),
    /// Pass it to [`Limiter::finish`], even if the caller has gone, or the request is not counted.
    Waiting(Box<Waiting>),
}

pub struct Waiting {
    active: Arc<Active>,
    plan: Plan,
    settling: Settling,
    /// Set if a lack of places is worth a second look.
    started: Option<Instant>,
}

impl Limiter {
    /// It has no rules yet.
    pub fn new(options: Options, store: Store) -> Self {
        let store = Arc::new(store);
        Self {
            holds: Holds::new(options.max_held),
            clients: Clients::new(store.clone()),
            options,
            store,
            metrics: Arc::default(),
            active: ArcSwapOption::empty(),
            reload_error: Mutex::default(),
            recent: Recent::default(),
            log: log::DecisionLog::default(),
        }
    }

    /// A limiter in memory with default settings, for replays.
    pub fn offline(rules: RuleSet, clock: Arc<Clock>) -> Self {
        let limiter = Self::new(Options::DEFAULT, Store::in_memory(store::Options::DEFAULT, clock));
        limiter.install(rules);
        limiter
    }

    /// The same with this one's rules and their counters, but none of its buckets.
    pub(crate) fn offline_copy(&self, clock: Arc<Clock>) -> Self {
        let limiter = Self::offline(RuleSet::default(), clock);
        limiter.active.store(self.active());
        limiter
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn clock(&self) -> &Arc<Clock> {
        self.store.clock()
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.metrics
    }

    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    pub(crate) fn held_calls(&self) -> usize {
        self.holds.count()
    }

    /// `None` until the first rules arrive.
    pub fn active(&self) -> Option<Arc<Active>> {
        self.active.load_full()
    }

    /// The entries with a short hash in place of each secret, for anything that people read.
    pub fn mask(&self, domain: &[u8], entries: &[Entry]) -> Pairs {
        let no_rules = RuleSet::default();
        self.active.load().as_ref().map_or(&no_rules, |active| &active.rules).mask(domain, entries)
    }

    pub(crate) fn all_series(&self) -> Vec<Arc<Series>> {
        self.active().map(|active| active.all_series()).unwrap_or_default()
    }

    /// Puts `rules` in force, and returns the old ones, which calls may still be using.
    pub fn install(&self, rules: RuleSet) -> Option<Arc<Active>> {
        let active = Active::new(rules, self.active().as_deref());
        let previous = self.active.swap(Some(Arc::new(active)));
        self.store.forget_refusals();
        *self.reload_error.lock() = None;
        self.metrics.reloads.ok.add(1);
        previous
    }

    /// Notes that newer rules were refused. The old ones stay in force.
    pub(crate) fn note_reload_error(&self, report: String) {
        *self.reload_error.lock() = Some(report);
        self.metrics.reloads.failed.add(1);
    }

    /// Why the latest rules are not in force.
    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().clone()
    }

    pub fn recent(&self) -> &Recent {
        &self.recent
    }

    pub async fn decide(&self, request: &Request) -> Result<Decision, Error> {
        match self.begin(request, || {})? {
            Deciding::Done(decision) => Ok(decision),
            Deciding::Waiting(waiting) => self.finish(request, waiting).await,
        }
    }

    /// For a limiter whose store answers at once, as an [`offline`](Self::offline) one's does.
    pub fn decide_offline(&self, request: &Request) -> Result<Decision, Error> {
        match self.begin(request, || {})? {
            Deciding::Done(decision) => Ok(decision),
            Deciding::Waiting(_) => Err(Error::Store),
        }
    }

    /// Charges a request. `meanwhile` is for other work that the caller has, which costs nothing
    /// while the buckets come from memory.
    #[inline]
    pub(crate) fn begin(
        &self,
        request: &Request,
        meanwhile: impl FnOnce(),
    ) -> Result<Deciding, Error> {
        let loaded = self.active.load();
        let active = request.validate().and(loaded.as_ref().ok_or(Error::NoRules));
        let active = active.inspect_err(|&error| self.recorder().error(error))?;
        let mut plan = Plan::default();
        let mut settling = self.charge(active, request, request.timeout, &mut plan, meanwhile);
        // Nothing is refused under `--shadow`, and on a manual clock a pause changes nothing.
        let may_recheck =
            request.lease.is_some() && !self.options.shadow && !self.clock().is_manual();
        if let Settling::Done(settlement) = &mut settling
            && !(may_recheck && recheck::could_help(request, &plan, settlement))
        {
            return Ok(Deciding::Done(self.conclude(active, request, &mut plan, settlement)));
        }
        let started = may_recheck.then(Instant::now);
        Ok(Deciding::Waiting(Box::new(Waiting { active: active.clone(), plan, settling, started })))
    }

    pub async fn finish(
        &self,
        request: &Request,
        mut waiting: Box<Waiting>,
    ) -> Result<Decision, Error> {
        let Waiting { active, plan, settling, started } = &mut *waiting;
        let count_error = |&error: &Error| self.recorder().error(error);
        let settlement = settling.finish(&mut plan.charges).await;
        let mut settlement = settlement.map_err(|_| Error::Store).inspect_err(count_error)?;
        if let Some(started) = started.filter(|_| recheck::could_help(request, plan, &settlement)) {
            // Boxed, so that the usual call does not pay for the size of this future.
            Box::pin(self.recheck(active, request, started, plan, &mut settlement))
                .await
                .inspect_err(count_error)?;
        }
        Ok(self.conclude(active, request, plan, &mut settlement))
    }

    /// Fills the empty `plan`, and hands its charges to the store.
    #[inline]
    fn charge(
        &self,
        active: &Active,
        request: &Request,
        timeout: Option<Micros>,
        plan: &mut Plan,
        meanwhile: impl FnOnce(),
    ) -> Settling {
        self.planner(active, request).fill(plan);
        pacing::bound_holds(plan, &self.holds, timeout);
        meanwhile();
        self.store.settle(&mut plan.charges, timeout)
    }

    #[inline]
    fn conclude(
        &self,
        active: &Active,
        request: &Request,
        plan: &mut Plan,
        settlement: &mut Settlement,
    ) -> Decision {
        denial::fill_in_waits(plan, settlement);
        let decision = decide::decision(active, plan, settlement, self.options.shadow);
        self.recorder().request(active, request, plan, settlement, &decision);
        self.log(active, request, plan, settlement, &decision);
        decision
    }

    #[inline]
    fn planner<'a>(&'a self, active: &'a Active, request: &'a Request) -> Planner<'a> {
        Planner {
            options: &self.options,
            clients: &self.clients,
            table: self.store.table(),
            active,
            request,
        }
    }

    #[inline]
    fn recorder(&self) -> Recorder<'_> {
        let Self { options, metrics, recent, .. } = self;
        Recorder { options, metrics, recent, clock: self.clock() }
    }

    /// The Prometheus text. It takes a while with many rules, so keep it off the workers.
    pub fn scrape(&self) -> String {
        let (mut page, active) = (Exposition::default(), self.active());
        self.metrics.write(&mut page);
        self.store.write_metrics(&mut page);
        let rules = active.as_ref().map_or(0, |active| active.rules.rules().len());
        let is_stale = self.reload_error.lock().is_some();
        for (name, help, value) in [
            ("tollbar_held_calls", "Calls waiting for a slot or a place.", self.held_calls()),
            ("tollbar_max_held_calls", "The cap on held calls.", self.options.max_held),
            ("tollbar_rules", "Rules in force.", rules),
            (
                "tollbar_rules_stale",
                "1 while the latest rules could not be loaded.",
                is_stale.into(),
            ),
            ("tollbar_lifts", "Lifts in force.", self.clients.count(SettingKind::Lift)),
        ] {
            page.gauge(name, help).value(value);
        }
        let settings = SettingKind::ALL.map(|kind| (kind.name(), self.clients.count(kind) as u64));
        page.gauge("tollbar_client_settings", "Settings in force for single clients.")
            .by("kind", settings);
        page.counter("tollbar_unmatched_total", "Descriptors that no limit applies to.")
            .by("domain", active.iter().flat_map(|active| active.unmatched()));
        let used_evictions = |tag| self.store.table().evictions.used_under(tag);
        let help = "Evicted buckets that were in use, by rule.";
        let mut family = page.counter("tollbar_rule_used_evictions_total", help);
        for ((domain, rule), count) in
            active.iter().flat_map(|active| active.sum_by_name(used_evictions))
        {
            family.sample(&labels([("domain", domain), ("rule", rule)]), None, count);
        }
        by_rule::write(&self.all_series(), &mut page);
        page.0
    }
}
