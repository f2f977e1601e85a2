//! A limiter on a manual clock, called with the same messages as the server gets.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::value::Kind;
use http::HeaderMap;
use prost::Message;
use tollbar::algorithm::{Micros, SECOND};
use tollbar::descriptor::LeaseId;
use tollbar::descriptor::pairs::Pairs;
use tollbar::limiter::{BucketUsage, Decision, Error, LeaseCall, Limiter, Options, Request};
use tollbar::rules::{self, OnStoreFailure, SourceFile};
use tollbar::runtime::clock::Clock;
use tollbar::server::messages;
use tollbar::server::messages::response::{self, AnswerOptions};
use tollbar::store::{self, redis::Target};

use crate::support::grpc::{request_of, runtime};
use crate::support::{Answer, Metrics, descriptor};

/// 1 January 2027, 00:00:00 UTC.
pub const START: Micros = 1_798_761_600 * SECOND;
pub const DOMAIN: &str = "edge";

/// Where a scenario's buckets live: a store's URL, or `None` for memory.
#[derive(Clone, Copy)]
pub struct Store<'a>(pub Option<&'a str>);

impl Store<'_> {
    /// `rules` is the list under `descriptors:`.
    pub fn world(self, rules: &str) -> World {
        self.world_with(rules, |_| {})
    }

    /// Unlike a [`world`](Self::world), it shares its keys with every other replica of the store.
    pub fn replica(self, clock: Clock, rules: &str) -> World {
        World::new(self, "", Options::DEFAULT, clock, rules)
    }

    pub fn world_with(self, rules: &str, change: impl FnOnce(&mut Options)) -> World {
        static WORLDS: AtomicU32 = AtomicU32::new(0);
        // Falling back to memory would hide a broken store from the scenario.
        let mut options = Options { on_store_failure: OnStoreFailure::Error, ..Options::DEFAULT };
        change(&mut options);
        let prefix = format!("world-{}:", WORLDS.fetch_add(1, Relaxed));
        World::new(self, &prefix, options, Clock::manual(START), rules)
    }
}

pub struct World {
    pub limiter: Limiter,
    /// The caller's timeout.
    pub timeout: Option<Micros>,
}

/// An answer, decoded by types that were generated independently.
pub struct Reply {
    pub response: RateLimitResponse,
    pub decision: Decision,
}

impl World {
    pub fn most_refused(&self) -> Vec<tollbar::limiter::recent::RefusedClient> {
        self.limiter.recent().refused.all(self.limiter.clock().now().steady)
    }

    fn new(store: Store, prefix: &str, options: Options, clock: Clock, rules: &str) -> Self {
        let (sizes, clock) = (store::Options { max_keys: 10_000, replicas: None }, Arc::new(clock));
        let store = match store.0 {
            None => store::Store::in_memory(sizes, clock),
            Some(url) => {
                let target = Target { prefix: prefix.into(), ..Target::parse(url).unwrap() };
                store::Store::shared(sizes, clock, target, vec![runtime().clone()]).unwrap()
            }
        };
        Self::over(store, options, rules)
    }

    pub fn over(store: store::Store, options: Options, rules: &str) -> Self {
        let limiter = Limiter::new(options, store);
        let world = Self { limiter, timeout: None };
        world.load(rules);
        world
    }

    pub fn load(&self, rules: &str) {
        let file = SourceFile {
            name: "rules.yaml".into(),
            text: format!("domain: {DOMAIN}\ndescriptors:\n  {rules}"),
        };
        let options =
            rules::Options { default_algorithm: self.limiter.options().default_algorithm };
        self.limiter.install(rules::load(&[file], options).unwrap());
    }

    /// Sets the clock to this many seconds after [`START`].
    pub fn at(&self, seconds: f64) -> &Self {
        self.limiter.clock().set(START + (seconds * 1e6).round() as u64);
        self
    }

    pub fn decide(&self, request: &Request) -> Result<Reply, Error> {
        let decision = runtime().block_on(self.limiter.decide(request))?;
        let response =
            response::write(&decision, request, &AnswerOptions::default()).encode_to_vec();
        Ok(Reply { response: RateLimitResponse::decode(&*response).unwrap(), decision })
    }

    pub fn send_encoded(&self, request: &[u8]) -> Result<Reply, Error> {
        let request = messages::request::read(Message::decode(request).unwrap(), &HeaderMap::new());
        self.decide(&Request { timeout: self.timeout, ..request })
    }

    pub fn send_request(&self, request: &RateLimitRequest) -> Result<Reply, Error> {
        self.send_encoded(&request.encode_to_vec())
    }

    #[track_caller]
    pub fn send(&self, descriptors: impl IntoIterator<Item = RateLimitDescriptor>) -> Reply {
        self.send_request(&request_of(DOMAIN, descriptors)).unwrap()
    }

    /// Spaces separate descriptors.
    #[track_caller]
    pub fn ask(&self, descriptors: &str) -> Reply {
        self.send(descriptors.split(' ').map(descriptor))
    }

    /// Calls with the header that acquires, or releases, places under `id`.
    #[track_caller]
    pub fn send_leasing(
        &self,
        lease: LeaseCall,
        descriptors: impl IntoIterator<Item = RateLimitDescriptor>,
    ) -> Reply {
        let message = Message::decode(&*request_of(DOMAIN, descriptors).encode_to_vec()).unwrap();
        let request = messages::request::read(message, &HeaderMap::new());
        self.decide(&Request { timeout: self.timeout, lease: Some(lease), ..request }).unwrap()
    }

    #[track_caller]
    pub fn acquire(&self, id: &str, descriptors: &str) -> bool {
        let acquire = LeaseCall::Acquire(LeaseId::of(id.as_bytes()));
        self.send_leasing(acquire, descriptors.split(' ').map(descriptor)).is_ok()
    }

    #[track_caller]
    pub fn release(&self, id: &str, descriptors: &str) {
        let release = LeaseCall::Release(LeaseId::of(id.as_bytes()));
        assert!(self.send_leasing(release, descriptors.split(' ').map(descriptor)).is_ok());
    }

    /// One for each of the descriptor's limits.
    pub fn usage(&self, entries: &str) -> Vec<BucketUsage> {
        let descriptor = entries.parse::<Pairs>().unwrap().0.into();
        runtime().block_on(self.limiter.inspect(DOMAIN.as_bytes(), &descriptor)).unwrap()
    }

    pub fn in_use(&self, entries: &str) -> Vec<u64> {
        self.usage(entries).iter().map(|bucket| bucket.in_use).collect()
    }

    pub fn reset(&self, entries: &str) {
        let descriptor = entries.parse::<Pairs>().unwrap().0.into();
        runtime().block_on(self.limiter.reset(DOMAIN.as_bytes(), &descriptor)).unwrap();
    }

    /// Asks `times` times, and writes `+` for each OK and `-` for each OVER_LIMIT.
    #[track_caller]
    pub fn tally(&self, times: usize, descriptors: &str) -> String {
        (0..times).map(|_| if self.ask(descriptors).is_ok() { '+' } else { '-' }).collect()
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::parse(self.limiter.scrape())
    }
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        self.response.is_ok()
    }

    pub fn remaining(&self) -> Vec<u32> {
        self.response.statuses.iter().map(|status| status.limit_remaining).collect()
    }

    /// The first status's `duration_until_reset`, which is in whole seconds.
    pub fn reset(&self) -> i64 {
        let reset = self.response.statuses[0].duration_until_reset.unwrap();
        assert_eq!(reset.nanos, 0);
        reset.seconds
    }

    /// `retry-after` and `retry-after-ms`.
    pub fn retry(&self) -> Option<(u64, u64)> {
        let number = |name| self.response.response_header(name).map(|text| text.parse().unwrap());
        number("retry-after").zip(number("retry-after-ms"))
    }

    /// `rule: reason` from the dynamic metadata, or nothing.
    pub fn blame(&self) -> String {
        let text =
            |name| match self.response.dynamic_metadata.as_ref()?.fields.get(name)?.kind.clone()? {
                Kind::StringValue(text) => Some(text),
                _ => None,
            };
        text("rule")
            .zip(text("reason"))
            .map(|(rule, reason)| format!("{rule}: {reason}"))
            .unwrap_or_default()
    }

    pub fn hold_ms(&self) -> u64 {
        self.decision.hold / 1_000
    }
}
