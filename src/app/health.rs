//! Whether the process should get traffic, for gRPC health and `/healthcheck` alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::server::{HealthReporter, health_reporter};

use crate::limiter::Limiter;
use crate::server::grpc::SERVICE_NAME;
use crate::server::http::public::Health;
use crate::settings::HealthNeed;
use crate::store;

/// Envoy asks for the first, and users of envoyproxy/ratelimit for the second.
const SERVICE_NAMES: [&str; 3] = ["", "ratelimit", SERVICE_NAME];
const CHECK_NEEDS_EVERY: Duration = Duration::from_millis(200);

pub(super) struct HealthMonitor {
    limiter: Arc<Limiter>,
    needs: Vec<HealthNeed>,
    draining: AtomicBool,
    reporter: HealthReporter,
    current: watch::Sender<Health>,
}

impl HealthMonitor {
    pub(super) async fn start(
        limiter: Arc<Limiter>,
        needs: &[HealthNeed],
    ) -> (Arc<Self>, HealthServer<impl health_server::Health + use<>>) {
        let (reporter, service) = health_reporter();
        let current = watch::Sender::new(Err("starting"));
        let monitor = Arc::new(Self {
            limiter,
            needs: needs.into(),
            draining: false.into(),
            reporter,
            current,
        });
        monitor.publish().await;
        if !needs.is_empty() || monitor.limiter.store().health() != store::Health::Memory {
            let monitor = monitor.clone();
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(CHECK_NEEDS_EVERY).await;
                    monitor.publish().await;
                }
            });
        }
        (monitor, service)
    }

    pub(super) fn watch(&self) -> watch::Receiver<Health> {
        self.current.subscribe()
    }

    pub(super) async fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.publish().await;
    }

    fn check(&self) -> Health {
        let has_rules =
            || self.limiter.active().is_some_and(|active| !active.rules.domains().is_empty());
        if self.draining.load(Relaxed) {
            Err("draining")
        } else if self.needs.contains(&HealthNeed::FirstLoad) && self.limiter.active().is_none() {
            Err("no rules have arrived yet")
        } else if self.needs.contains(&HealthNeed::Rules) && !has_rules() {
            Err("no rules are loaded")
        } else if self.limiter.store().is_misconfigured() {
            Err("the store has refused this process since it started; the log says why")
        } else if self.needs.contains(&HealthNeed::Store)
            && self.limiter.store().health() == store::Health::Down
        {
            Err("the store is unavailable")
        } else {
            Ok(())
        }
    }

    async fn publish(&self) {
        let health = self.check();
        if self.current.send_replace(health) != health {
            let status =
                if health.is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in SERVICE_NAMES {
                self.reporter.set_service_status(name, status).await;
            }
        }
    }
}
