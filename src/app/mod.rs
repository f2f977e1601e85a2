//! Wires the parts together, serves, and shuts down.

mod health;
mod rules;
mod state_file;
mod statsd;
mod upkeep;

use std::sync::Arc;

use axum::Router;
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::compat::pages;
use crate::limiter::Limiter;
use crate::net::listener::Listener;
use crate::net::tls;
use crate::runtime::clock::Clock;
use crate::runtime::workers::{Balancer, Workers};
use crate::server::connections::Connections;
use crate::server::grpc;
use crate::server::grpc::connection::Http2;
use crate::server::http::{self, admin, public};
use crate::server::messages::Responder;
use crate::server::service::Service;
use crate::settings::Settings;
use crate::store::Store;
use crate::telemetry::logs;
use crate::telemetry::traces::Tracer;
use health::HealthMonitor;
use rules::Rules;
use state_file::StateFile;
use statsd::Statsd;

/// Serves until a signal ends it.
pub(crate) fn run(settings: &Settings) -> anyhow::Result<()> {
    settings.check()?;
    let _flush = logs::start(settings.log.log_format, settings.log.log_level)?;
    for notice in &settings.notices {
        tracing::warn!("{notice}");
    }
    // The usual soft limit of 1,024 descriptors is too few for a fleet of proxies.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(settings));
    runtime.shutdown_background();
    result
}

async fn serve(settings: &Settings) -> anyhow::Result<()> {
    let [mut terminate, mut interrupt, mut hang_up] = [
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::hangup())?,
    ];
    let listeners = &settings.listeners;
    // Binding comes first, so that a second process stops before it touches the state file.
    let grpc_listener = Listener::bind("grpc", &listeners.grpc)?;
    let http_listener = Listener::bind("http", &listeners.http)?;
    let admin_listener = Listener::bind("admin", &listeners.admin.admin)?;
    let prometheus = settings.stats.prometheus.as_ref();
    let prometheus_listener = prometheus.map(|at| Listener::bind("prometheus", at)).transpose()?;
    let tracer = settings.traces.config()?.map(Tracer::start).transpose()?;
    let admin_token = listeners.admin.token()?;
    let tls = settings.tls.files()?.map(tls::Acceptor::new).transpose()?.map(Arc::new);

    let workers = Workers::start(settings.process.workers())?;
    let (options, clock) = (settings.store_options(), Arc::new(Clock::system()));
    let store = match settings.store.target()? {
        Some(target) => Store::shared(options, clock, target, workers.runtimes())?,
        None => Store::in_memory(options, clock),
    };
    let limiter = Arc::new(Limiter::new(settings.limiter_options(), store));
    let rules = Rules::start(settings, &limiter, &grpc_listener.endpoint)?;
    let state_file = StateFile::open(&settings.store, &limiter)?;
    // Otherwise a probe could pass a replica that the store is about to refuse.
    limiter.store().first_attempt().await;
    limiter.clients().upkeep().await;
    let connections = Connections::new(limiter.metrics().clone());
    upkeep::start(&limiter, &connections, tls.clone())?;
    let statsd = settings.stats.statsd().map(|config| Statsd::start(config, limiter.clone()));

    let service = Arc::new(Service { limiter: limiter.clone(), tracer: tracer.clone() });
    let responder = Arc::new(Responder { service, options: settings.answers.options() });
    let (health, health_service) =
        HealthMonitor::start(limiter.clone(), &settings.process.health_needs).await;
    let http2 = Arc::new(Http2 {
        router: grpc::router::Router::new(responder.clone(), health_service)?,
        tls,
        max_age: listeners.max_connection_age,
        max_age_grace: listeners.max_connection_age_grace,
    });
    connections.serve(grpc_listener, workers.balancer(), move |stream, peer, load| {
        http2.clone().serve(stream, peer, load)
    });
    let serve_http = |listener: Listener, balancer, routes: Router| {
        connections.serve(listener, balancer, move |stream, peer, load| {
            http::connection::serve(routes.clone(), stream, peer, load)
        });
    };
    let public_routes = public::routes(responder, health.watch(), settings.tls.allows_json());
    serve_http(http_listener, workers.balancer(), public_routes);
    let sanitize_dots = settings.stats.sanitize_stat_dots;
    let mut stats = pages::routes(limiter.clone(), sanitize_dots);
    if !listeners.admin.open_stats {
        stats = admin::guarded(stats, &admin_listener.endpoint, admin_token.clone());
    }
    let admin_routes =
        admin::routes(limiter.clone(), &admin_listener.endpoint, admin_token).merge(stats);
    serve_http(admin_listener, Balancer::over([Handle::current()]), admin_routes);
    if let Some(listener) = prometheus_listener {
        let (path, mapper) = (&settings.stats.prometheus_path, settings.stats.prometheus_mapper());
        let routes = pages::prometheus_routes(limiter.clone(), path.clone(), mapper, sanitize_dots);
        serve_http(listener, Balancer::over([Handle::current()]), routes);
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        workers = settings.process.workers(),
        "ready"
    );

    let until_drained = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = hang_up.recv() => rules.reload_now(),
            }
        }
        tracing::info!("draining");
        health.drain().await;
        sleep(settings.process.drain).await;
        connections.closing.cancel();
        connections.tasks.close();
        if timeout(settings.process.shutdown_timeout, connections.tasks.wait()).await.is_err() {
            tracing::warn!("closing connections that still have open calls");
        }
    };
    tokio::select! {
        () = until_drained => {}
        _ = interrupt.recv() => {}
    }
    upkeep::sum_up_log(&limiter, &connections);
    // The buckets come first: a collector that is away holds up the rest for seconds.
    let saved = state_file.map_or(Ok(()), StateFile::close);
    tokio::join!(
        limiter.store().close(),
        OptionFuture::from(statsd.map(Statsd::close)),
        OptionFuture::from(tracer.map(Tracer::close))
    );
    saved?;
    tracing::info!("stopped");
    Ok(())
}
