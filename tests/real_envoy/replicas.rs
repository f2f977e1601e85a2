//! Replicas that count alone, behind the shipped balancing policy.

use super::{FAILED_CHECKS, limit_on};
use crate::support::{Backend, EnvoyConfig, Tollbar, eventually};

#[test]
#[ignore = "needs envoy"]
fn looks_and_reports_reach_every_replica_so_the_limit_holds() {
    const FITTING: usize = 100;
    const REQUESTS: usize = 4 * FITTING;
    let rules = limit_on("llm_user", "rate: 3000/year");
    let builder = Tollbar::builder().rules(&rules).flag("--replicas", "2");
    let (backend, replicas) = (Backend::start(), [(); 2].map(|()| builder.start()));
    let addresses = replicas.each_ref().map(Tollbar::grpc_address);
    let envoy = EnvoyConfig::deployed(backend.address(), &addresses).start();
    eventually("both are in use", || envoy.stat("cluster.tollbar.membership_healthy") == 2);

    let chat = || envoy.get("/chat", &[("x-user", "ann"), ("reply-x-tokens-used", "30")]).status;
    let served = (0..REQUESTS).filter(|_| chat() == 200).count();
    println!("served {served} requests where {FITTING} fit");
    // It ends when chance has sent each replica 50 reports. That takes over 170 in one run of 10^7.
    assert!((FITTING..=170).contains(&served), "{served}");
    assert_eq!(envoy.stat(FAILED_CHECKS), 0);
}
