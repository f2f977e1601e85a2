//! Every variable of upstream's, and the flag that it becomes. Each reads `NAME` or `NAME=default`.
//!
//! They follow `src/settings/settings.go` at the commit that `docs/migration.md` names.

use anyhow::{Result, bail, ensure};

use super::convert::*;
use super::environment::{self, Environment, Variable};
use super::redis;

pub struct Mapping {
    pub flag: &'static str,
    pub(super) applies: Condition,
    pub(super) from: &'static [&'static str],
    pub(super) convert: Convert,
}

type Condition = fn(&Environment) -> Result<bool>;
type Convert = fn(&[Variable], &Environment) -> Value;

impl Mapping {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.from.iter().copied().map(environment::name)
    }
}

const fn to(
    flag: &'static str,
    applies: Condition,
    convert: Convert,
    from: &'static [&'static str],
) -> Mapping {
    Mapping { flag, applies, from, convert }
}

#[rustfmt::skip]
pub const MAPPINGS: &[Mapping] = &[
    to("grpc", always, socket_or_address, &["GRPC_UDS", "GRPC_HOST=0.0.0.0", "GRPC_PORT=8081"]),
    to("http", always, listen_address, &["HOST=0.0.0.0", "PORT=8080"]),
    to("admin", always, listen_address, &["DEBUG_HOST=0.0.0.0", "DEBUG_PORT=6070"]),
    to("open-stats", always, |_, _| Ok(Some("true".into())), &[]),
    to("max-connection-age", always, duration_or_never, &["GRPC_MAX_CONNECTION_AGE=24h"]),
    to("max-connection-age-grace", always, duration_or_never, &["GRPC_MAX_CONNECTION_AGE_GRACE=1h"]),
    to("log-level", always, log_level, &["LOG_LEVEL=WARN"]),
    to("log-format", always, log_format, &["LOG_FORMAT=text"]),
    to("health-needs", always, health_needs, &["HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "FORCE_START_WITHOUT_INITIAL_CONFIG", "REDIS_HEALTH_CHECK_PING_INTERVAL=0"]),

    to("tls-cert", serves_tls, required, &["GRPC_SERVER_TLS_CERT"]),
    to("tls-key", serves_tls, required, &["GRPC_SERVER_TLS_KEY"]),
    to("tls-client-ca", serves_tls, text, &["GRPC_CLIENT_TLS_CACERT"]),
    to("tls-client-san", serves_tls, text, &["GRPC_CLIENT_TLS_SAN"]),

    to("rules", uses_files, folder, &["RUNTIME_ROOT=/srv/runtime_data/current", "RUNTIME_SUBDIRECTORY", "RUNTIME_APPDIRECTORY=config"]),
    to("rule-scan", uses_files, |_, _| Ok(Some("upstream".into())), &[]),

    to("xds-server", uses_xds, grpc_target, &["CONFIG_GRPC_XDS_SERVER_URL=localhost:18000"]),
    to("xds-node-id", uses_xds, verbatim, &["CONFIG_GRPC_XDS_NODE_ID=default"]),
    to("xds-node-metadata", uses_xds, text, &["CONFIG_GRPC_XDS_NODE_METADATA"]),
    to("xds-header", uses_xds, text, &["CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS"]),
    to("xds-tls", uses_xds, switch, &[XDS_TLS]),
    to("xds-ca", uses_xds_tls, text, &["CONFIG_GRPC_XDS_SERVER_TLS_CACERT"]),
    to("xds-cert", uses_xds_tls, text, &["CONFIG_GRPC_XDS_CLIENT_TLS_CERT"]),
    to("xds-key", uses_xds_tls, text, &["CONFIG_GRPC_XDS_CLIENT_TLS_KEY"]),
    to("xds-san", uses_xds_tls, text, &["CONFIG_GRPC_XDS_SERVER_TLS_SAN"]),
    to("xds-backoff", uses_xds, duration_or_default, &["XDS_CLIENT_BACKOFF_INITIAL_INTERVAL=10s"]),
    to("xds-max-backoff", uses_xds, duration_or_default, &["XDS_CLIENT_BACKOFF_MAX_INTERVAL=60s"]),

    to("shadow", always, switch, &["SHADOW_MODE"]),
    to("quota", always, switch, &["QUOTA_MODE"]),
    to("near-limit-ratio", always, verbatim, &["NEAR_LIMIT_RATIO=0.8"]),
    to("echo-request", always, switch, &["RESPONSE_DYNAMIC_METADATA"]),
    to("limit-headers", always, switch, &["LIMIT_RESPONSE_HEADERS_ENABLED"]),
    to("limit-header", always, text, &["LIMIT_LIMIT_HEADER=RateLimit-Limit"]),
    to("remaining-header", always, text, &["LIMIT_REMAINING_HEADER=RateLimit-Remaining"]),
    to("reset-header", always, text, &["LIMIT_RESET_HEADER=RateLimit-Reset"]),
    to("request-headers", always, switch, &["LIMIT_REQUEST_HEADERS_ENABLED"]),
    to("request-limit-header", always, text, &["LIMIT_REQUEST_LIMIT_HEADER=RateLimit-Limit"]),
    to("request-remaining-header", always, text, &["LIMIT_REQUEST_REMAINING_HEADER=RateLimit-Remaining"]),
    to("request-reset-header", always, text, &["LIMIT_REQUEST_RESET_HEADER=RateLimit-Reset"]),
    to("per-unit-headers", always, switch, &["LIMIT_PER_UNIT_HEADERS_ENABLED"]),

    to("store", uses_redis, redis::store, &[redis::URL, redis::TYPE, redis::SOCKET_TYPE, redis::TLS]),
    to("store-password", uses_redis, redis::store_password, &[redis::AUTH]),
    to("store-password-file", uses_redis, redis::store_password_file, &[redis::AUTH_FILE]),
    to("store-user", uses_redis, redis::store_user, &[redis::AUTH]),
    to("sentinel-password", uses_redis, redis::sentinel_password, &[redis::SENTINEL_AUTH]),
    to("sentinel-user", uses_redis, redis::sentinel_user, &[redis::SENTINEL_AUTH]),
    to("store-ca", uses_redis_tls, text, &["REDIS_TLS_CACERT"]),
    to("store-cert", uses_redis_tls, text, &["REDIS_TLS_CLIENT_CERT"]),
    to("store-key", uses_redis_tls, text, &["REDIS_TLS_CLIENT_KEY"]),
    to("store-any-host-name", uses_redis_tls, switch, &["REDIS_TLS_SKIP_HOSTNAME_VERIFICATION"]),
    to("store-prefix", always, text, &["CACHE_KEY_PREFIX"]),

    to("sanitize-stat-dots", always, switch, &["SANITIZE_DESCRIPTOR_METRIC_DOTS"]),
    to("prometheus", uses_prometheus, prometheus_address, &["PROMETHEUS_ADDR"]),
    to("prometheus-path", uses_prometheus, text, &["PROMETHEUS_PATH=/metrics"]),
    to("prometheus-mapper", uses_prometheus, text, &["PROMETHEUS_MAPPER_YAML"]),
    to("prometheus-milliseconds", uses_prometheus, switch, &["PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS"]),
    to("statsd", uses_statsd, server_address, &["STATSD_HOST=localhost", "STATSD_PORT=8125"]),
    to("statsd-protocol", uses_statsd, statsd_protocol, &[USE_DOG_STATSD, "STATSD_PROTOCOL"]),
    to("statsd-tag", uses_statsd, text, &["EXTRA_TAGS"]),
    to("statsd-mapper", uses_dogstatsd, mogrifiers, &["USE_DOG_STATSD_MOGRIFIERS"]),
    to("statsd-interval", uses_statsd, duration, &["STATS_FLUSH_INTERVAL=10s"]),

    to("otlp", traces, collector, &["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_INSECURE", "OTEL_EXPORTER_OTLP_INSECURE"]),
    to("otlp-protocol", traces, text, &[TRACING_PROTOCOL]),
    to("otlp-ca", traces, text, &["OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "OTEL_EXPORTER_OTLP_CERTIFICATE"]),
    to("otlp-cert", traces, text, &["OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"]),
    to("otlp-key", traces, text, &["OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "OTEL_EXPORTER_OTLP_CLIENT_KEY"]),
    to("trace-ratio", traces, clamped_ratio, &["TRACING_SAMPLING_RATE=1"]),
    to("trace-service", traces, verbatim, &["TRACING_SERVICE_NAME=RateLimit"]),
    to("trace-namespace", traces, text, &["TRACING_SERVICE_NAMESPACE"]),
    to("trace-instance", traces, text, &["TRACING_SERVICE_INSTANCE_ID"]),
];

/// These choose which of the mappings apply.
pub(crate) const SELECTORS: &[&str] = &[
    SERVER_TLS,
    CONFIG_TYPE,
    BACKEND_TYPE,
    REDIS_PERSECOND,
    REDIS_AWS_IAM_AUTH,
    DISABLE_STATS,
    USE_PROMETHEUS,
    USE_STATSD,
    TRACING_ENABLED,
];

/// These tune parts of upstream that have no counterpart here.
#[rustfmt::skip]
pub const IGNORED: &[&str] = &[
    "RUNTIME_IGNOREDOTFILES", "RUNTIME_WATCH_ROOT", "MERGE_DOMAIN_CONFIG",
    // Envoy Gateway sets this one, and upstream never reads it.
    "GRPC_SERVER_TLS_CA_CERT",
    "GRPC_MAX_CONCURRENT_STREAMS",
    "USE_CALENDAR_MONTH_RATE_LIMIT", "USE_CALENDAR_YEAR_RATE_LIMIT", "WEEK_RATE_LIMIT_RESET_DAY",
    "YEAR_RATE_LIMIT_START_MONTH",
    "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", "XDS_CLIENT_BACKOFF_RANDOM_FACTOR",
    "XDS_CLIENT_BACKOFF_JITTER", "XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES",
    "EXPIRATION_JITTER_MAX_SECONDS", "LOCAL_CACHE_SIZE_IN_BYTES", "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT",
    "REDIS_POOL_SIZE", "REDIS_POOL_ON_EMPTY_BEHAVIOR", "REDIS_TIMEOUT",
    "REDIS_PIPELINE_WINDOW", "REDIS_PIPELINE_LIMIT", "REDIS_CLUSTER_PIPELINE_PARALLELISM",
    "REDIS_STARTUP_INITIAL_INTERVAL", "REDIS_STARTUP_MAX_INTERVAL", "REDIS_STARTUP_MAX_ELAPSED_TIME",
    "REDIS_IO_TIMEOUT", "REDIS_MAX_INFLIGHT", "REDIS_TCP_KEEPALIVE", "REDIS_TCP_USER_TIMEOUT",
    "REDIS_HEALTH_CHECK_FAILURE_THRESHOLD", "REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR",
    "REDIS_AWS_IAM_CACHE_NAME", "REDIS_AWS_IAM_USER_ID", "REDIS_AWS_IAM_SERVERLESS", "REDIS_AWS_IAM_REGION",
    "REDIS_PERSECOND_URL", "REDIS_PERSECOND_TYPE", "REDIS_PERSECOND_SOCKET_TYPE", "REDIS_PERSECOND_TLS",
    "REDIS_PERSECOND_AUTH", "REDIS_PERSECOND_SENTINEL_AUTH", "REDIS_PERSECOND_TIMEOUT",
    "REDIS_PERSECOND_POOL_SIZE", "REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR", "REDIS_PERSECOND_PIPELINE_WINDOW",
    "REDIS_PERSECOND_PIPELINE_LIMIT", "REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM",
    "REDIS_PERSECOND_AUTH_FILE", "REDIS_PERSECOND_IO_TIMEOUT", "REDIS_PERSECOND_MAX_INFLIGHT",
    "REDIS_PERSECOND_TCP_KEEPALIVE", "REDIS_PERSECOND_TCP_USER_TIMEOUT", "REDIS_PERSECOND_AWS_IAM_AUTH",
    "REDIS_PERSECOND_AWS_IAM_CACHE_NAME", "REDIS_PERSECOND_AWS_IAM_USER_ID",
    "REDIS_PERSECOND_AWS_IAM_SERVERLESS", "REDIS_PERSECOND_AWS_IAM_REGION",
    "MEMCACHE_HOST_PORT", "MEMCACHE_MAX_IDLE_CONNS", "MEMCACHE_SRV", "MEMCACHE_SRV_REFRESH", "MEMCACHE_TLS",
    "MEMCACHE_TLS_CLIENT_CERT", "MEMCACHE_TLS_CLIENT_KEY", "MEMCACHE_TLS_CACERT",
    "MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION",
];

const SERVER_TLS: &str = "GRPC_SERVER_USE_TLS";
const CONFIG_TYPE: &str = "CONFIG_TYPE=FILE";
const XDS_TLS: &str = "CONFIG_GRPC_XDS_SERVER_USE_TLS";
pub(super) const BACKEND_TYPE: &str = "BACKEND_TYPE";
const REDIS_AWS_IAM_AUTH: &str = "REDIS_AWS_IAM_AUTH";
pub(super) const REDIS_PERSECOND: &str = "REDIS_PERSECOND";
const DISABLE_STATS: &str = "DISABLE_STATS";
const USE_PROMETHEUS: &str = "USE_PROMETHEUS";
const USE_STATSD: &str = "USE_STATSD=true";
const USE_DOG_STATSD: &str = "USE_DOG_STATSD";
const TRACING_ENABLED: &str = "TRACING_ENABLED";

fn always(_: &Environment) -> Result<bool> {
    Ok(true)
}

fn serves_tls(environment: &Environment) -> Result<bool> {
    environment.get(SERVER_TLS)?.is_true()
}

fn uses_files(environment: &Environment) -> Result<bool> {
    Ok(!uses_xds(environment)?)
}

fn uses_xds(environment: &Environment) -> Result<bool> {
    if environment.overrides("rules") || environment.overrides("xds-server") {
        return Ok(environment.overrides("xds-server"));
    }
    let source = environment.get(CONFIG_TYPE)?;
    match source.value.as_str() {
        "FILE" => Ok(false),
        "GRPC_XDS_SOTW" => Ok(true),
        _ => Err(source.invalid("FILE or GRPC_XDS_SOTW")),
    }
}

fn uses_xds_tls(environment: &Environment) -> Result<bool> {
    Ok(uses_xds(environment)? && environment.get(XDS_TLS)?.is_true()?)
}

/// `TOLLBAR_STORE` may name another server, which must not be sent this one's password.
pub(crate) fn uses_redis(environment: &Environment) -> Result<bool> {
    if environment.overrides("store") {
        return Ok(false);
    }
    let backend = environment.get(BACKEND_TYPE)?;
    let is_redis = match backend.value.as_str() {
        "" if !backend.is_set => {
            environment.has("REDIS_URL") || environment.get(REDIS_PERSECOND)?.is_true()?
        }
        "" | "redis" => true,
        "memory" => false,
        "memcache" => bail!(
            "BACKEND_TYPE=memcache is not supported: use BACKEND_TYPE=redis with REDIS_URL, or \
             BACKEND_TYPE=memory for a single replica"
        ),
        _ => bail!(backend.invalid("redis or memory")),
    };
    ensure!(
        !(is_redis && environment.get(REDIS_AWS_IAM_AUTH)?.is_true()?),
        "{REDIS_AWS_IAM_AUTH} is not supported: log in with REDIS_AUTH or REDIS_AUTH_FILE"
    );
    Ok(is_redis)
}

fn uses_redis_tls(environment: &Environment) -> Result<bool> {
    Ok(uses_redis(environment)? && redis::uses_tls(environment)?)
}

fn sends_stats(environment: &Environment, switch: &str) -> Result<bool> {
    Ok(!environment.get(DISABLE_STATS)?.is_true()? && environment.get(switch)?.is_true()?)
}

fn uses_prometheus(environment: &Environment) -> Result<bool> {
    sends_stats(environment, USE_PROMETHEUS)
}

fn uses_dogstatsd(environment: &Environment) -> Result<bool> {
    sends_stats(environment, USE_DOG_STATSD)
}

fn uses_statsd(environment: &Environment) -> Result<bool> {
    Ok(sends_stats(environment, USE_STATSD)? | uses_dogstatsd(environment)?)
}

fn traces(environment: &Environment) -> Result<bool> {
    environment.get(TRACING_ENABLED)?.is_true()
}
