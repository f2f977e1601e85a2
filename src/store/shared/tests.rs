//! Replicas and a [`Mock`] store on paused time: the link, late replies and the backlog.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::algorithm::{
    ASK_AGAIN_IN, Action, Algorithm, Bucket, Charge, Limit, MILLISECOND, Micros, Period, SECOND,
    Settlement,
};
use crate::descriptor::BucketId;
use crate::rules::OnStoreFailure::{self, Deny, Local};
use crate::runtime::clock::{Clock, micros};
use crate::store::redis::mock::{Condition, Mock, Route};
use crate::store::{Charges, Health, Options, Store, Terms};

const START: Micros = 1_800_000_000 * SECOND;
const LIMIT: usize = 200;
const ALGORITHMS: [Algorithm; 2] = [Algorithm::TokenBucket, Algorithm::FixedWindow];

pub(super) async fn pass(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

pub(super) struct Fleet {
    mock: Arc<Mock>,
    routes: Vec<Arc<Route>>,
    replicas: Vec<Arc<Store>>,
    algorithm: Algorithm,
    policy: OnStoreFailure,
    /// The callers'.
    pub timeout: Micros,
}

impl Fleet {
    /// Replicas with default flags that have had time to count themselves.
    pub(crate) async fn start(replicas: usize, algorithm: Algorithm, round_trip_ms: u64) -> Self {
        let clock = Arc::new(Clock::system_from(START));
        let mock = Mock::new(clock.clone(), 1);
        let routes: Vec<_> = (0..replicas).map(|_| mock.route()).collect();
        routes.iter().for_each(|route| route.set_round_trip(round_trip_ms));
        let options = Options { max_keys: 1_000, replicas: None };
        let replica =
            |route: &Arc<Route>| Store::over(route.client(clock.clone()), options, clock.clone());
        let replicas: Vec<_> = routes.iter().map(replica).map(Arc::new).collect();
        for replica in replicas.iter().map(Arc::downgrade) {
            tokio::spawn(async move {
                while let Some(replica) = replica.upgrade() {
                    replica.upkeep().await;
                    pass(1_000).await;
                }
            });
        }
        pass(2_500).await;
        Self { mock, routes, replicas, algorithm, policy: Local, timeout: 20 * MILLISECOND }
    }

    fn limit(&self) -> Limit {
        Limit::new(self.algorithm, LIMIT as u64, Period::MAX)
    }

    /// Each bucket is a descriptor of its own. The answer must come within the caller's timeout.
    pub(crate) async fn call(&self, replica: usize, buckets: &[u64], cost: u64) -> Settlement {
        let limit = self.limit();
        let terms = Terms { on_store_failure: self.policy, ..Terms::default() };
        let (mut charges, sent) = (Charges::default(), Instant::now());
        for &bucket in buckets {
            charges.push(BucketId([bucket, 1]), Charge::new(limit, Action::Take, cost), terms);
        }
        charges.link();
        let mut settling = self.replicas[replica].settle(&mut charges, Some(self.timeout));
        let settlement = settling.finish(&mut charges).await.unwrap();
        assert!(micros(sent.elapsed()) < self.timeout);
        settlement
    }

    /// Makes 200 calls a second, in turn on the first `spread` replicas. Returns those admitted.
    async fn load(&self, calls: usize, spread: usize, buckets: &[u64]) -> usize {
        let calls = (0..calls).map(|turn| async move {
            pass(5 * turn as u64).await;
            self.call(turn % spread, buckets, 1).await.admitted
        });
        join_all(calls).await.into_iter().filter(|&admitted| admitted).count()
    }

    /// What the store holds in bucket 1 once replies and corrections have had time to arrive.
    async fn stored(&self) -> usize {
        pass(3_000).await;
        let look = Charge::new(self.limit(), Action::Take, 0);
        let mut charges = Charges::of(BucketId([1, 1]), look);
        let (states, now) = self.replicas[0].read(&mut charges).await.unwrap();
        Bucket::new(&look.limit, states[0].as_ref(), now).in_use() as usize
    }

    pub(crate) fn missed(&self) -> u64 {
        self.replicas.iter().map(|replica| replica.missed_calls()).sum()
    }

    fn set(&self, condition: Condition) {
        self.routes.iter().for_each(|route| route.set(condition));
    }

    fn counted_replicas(&self) -> u32 {
        self.replicas[0].shared_backend().unwrap().replicas.count()
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_always_late_still_shares_the_limit() {
    for (algorithm, spread) in ALGORITHMS.into_iter().flat_map(|it| [(it, 3), (it, 1)]) {
        let fleet = Fleet::start(3, algorithm, 30).await;
        let admitted = fleet.load(800, spread, &[1]).await;
        assert!((180..=220).contains(&admitted), "{algorithm} on {spread}: {admitted}");
        let problem = fleet.replicas[0].problem().unwrap();
        assert!(problem.cause.contains("too late") && fleet.replicas[0].health() == Health::Slow);
        assert_eq!(fleet.stored().await, admitted, "{algorithm} on {spread}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_has_spent_its_limit_gains_little_from_a_late_store() {
    let fleet = Fleet::start(3, Algorithm::TokenBucket, 2).await;
    assert_eq!(fleet.load(LIMIT, 1, &[1]).await, LIMIT);
    fleet.routes.iter().for_each(|route| route.set_round_trip(30));
    // The other two have never seen the bucket, and learn of it from their first reply.
    let admitted = fleet.load(400, 3, &[1]).await;
    assert!(admitted <= 4, "{admitted}");
    assert_eq!(fleet.stored().await, LIMIT + admitted);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_no_more_than_the_limit_is_admitted() {
    for condition in [Condition::Stopped, Condition::Frozen] {
        for (spread, expected) in [(3, 198), (1, 66)] {
            let fleet = Fleet::start(3, Algorithm::TokenBucket, 2).await;
            fleet.set(condition);
            pass(1).await;
            assert_eq!(fleet.load(800, spread, &[1]).await, expected);
            assert_eq!(fleet.replicas[0].health(), Health::Down);
            fleet.set(Condition::Running);
            assert_eq!(fleet.stored().await, expected);
            assert_eq!(fleet.load(300, 3, &[1]).await, LIMIT - expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_12_ms_away_decides_every_call() {
    let fleet = Fleet::start(3, Algorithm::TokenBucket, 12).await;
    assert_eq!(fleet.load(400, 3, &[1]).await, LIMIT);
    assert_eq!((fleet.missed(), fleet.stored().await), (0, LIMIT));
}

#[tokio::test(start_paused = true)]
async fn replicas_are_exact_on_a_store_that_refuses_scripts_without_keys() {
    let fleet = Fleet::start(2, Algorithm::FixedWindow, 2).await;
    assert_eq!(fleet.load(50, 2, &[1]).await, 50);
    assert_eq!(fleet.load(200, 2, &[2, 1]).await, 150);
    assert_eq!(fleet.load(100, 2, &[2]).await, 50);
    assert_eq!((fleet.missed(), fleet.counted_replicas()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn calls_that_deny_refused_are_not_charged() {
    for algorithm in ALGORITHMS {
        // At 15 ms the reply and the deadline coincide, and either may win.
        for round_trip in [15, 16, 30] {
            let fleet = Fleet { policy: Deny, ..Fleet::start(3, algorithm, round_trip).await };
            let admitted = fleet.load(400, 3, &[1]).await;
            assert!(admitted == 0 || round_trip == 15);
            assert_eq!(fleet.stored().await, admitted, "{algorithm} at {round_trip} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_thaws_is_corrected_to_what_callers_were_told() {
    for (policy, expected) in [(Local, 66), (Deny, 0)] {
        for frozen_for in [0, 60_000] {
            let fleet = Fleet { policy, ..Fleet::start(3, Algorithm::TokenBucket, 2).await };
            fleet.set(Condition::Frozen);
            assert_eq!(fleet.load(150, 1, &[1]).await, expected);
            pass(frozen_for).await;
            fleet.set(Condition::Running);
            assert_eq!(fleet.stored().await, expected, "after {frozen_for} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_times_out_around_the_moment_of_sending_is_charged_once() {
    // So many at once that most wait in the queue, until just before, at or after their deadline.
    for round_trip in 1..=17 {
        let fleet = Fleet::start(1, Algorithm::TokenBucket, round_trip).await;
        let fleet = &fleet;
        let calls = (0..190).map(|turn| async move {
            pass(turn / 64).await;
            fleet.call(0, &[1], 1).await
        });
        assert!(join_all(calls).await.iter().all(|settlement| settlement.admitted));
        assert_eq!(fleet.stored().await, 190, "{round_trip} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_fits_the_limit_but_not_a_share_is_told_to_retry() {
    let fleet = Fleet::start(3, Algorithm::TokenBucket, 2).await;
    fleet.set(Condition::Stopped);
    for (cost, wait) in [(100, Some(ASK_AGAIN_IN)), (201, None)] {
        let settlement = fleet.call(0, &[1], cost).await;
        assert_eq!((settlement.admitted, settlement.outcomes[0].wait), (false, wait));
    }
}

#[tokio::test(start_paused = true)]
async fn the_count_of_replicas_outlasts_an_outage_and_follows_those_that_leave() {
    let mut fleet = Fleet::start(3, Algorithm::TokenBucket, 2).await;
    fleet.set(Condition::Stopped);
    pass(60_000).await;
    fleet.set(Condition::Running);
    for _ in 0..30 {
        assert_eq!(fleet.counted_replicas(), 3);
        pass(100).await;
    }
    fleet.replicas.pop();
    pass(17_000).await;
    assert_eq!(fleet.counted_replicas(), 2);
}

#[tokio::test(start_paused = true)]
async fn evictions_are_counted_and_a_refused_look_disturbs_no_call() {
    let fleet = Fleet::start(1, Algorithm::TokenBucket, 2).await;
    let store = &fleet.replicas[0];
    assert_eq!((fleet.load(10, 1, &[1]).await, fleet.missed()), (10, 0));
    for (memory, policy, total, at_risk, counted) in [
        (0, "allkeys-lru", 7, false, 0),
        (9, "volatile-lru", 7, true, 0),
        (9, "volatile-lru", 12, true, 5),
        (9, "noeviction", 0, false, 5),
    ] {
        *fleet.mock.info.lock() = Some(format!(
            "maxmemory:{memory}\r\nmaxmemory_policy:{policy}\r\nevicted_keys:{total}\r\n"
        ));
        pass(21_000).await;
        let evicted = store.shared_backend().unwrap().metrics().evicted_keys.get();
        assert_eq!((store.problem().is_some(), evicted), (at_risk, counted), "{policy}");
    }
}
