//! How upstream's variables become flags. Translating starts nothing, so defaults are safe to try.

use std::collections::BTreeSet;

use regex::Regex;
use tollbar::compat::variables::{self, IGNORED, MAPPINGS, Translation};

use super::{Ratelimit, pairs};
use crate::support::repo_file;

pub fn translate(variables: &str) -> Translation {
    let variables = pairs(variables).map(|(name, value)| (name.into(), value.into()));
    let commands = tollbar::cli::command();
    variables::translate(variables, commands.find_subcommand("serve").unwrap()).unwrap()
}

/// The value of `--flag`; a switch has an empty one.
fn flag(variables: &str, flag: &str) -> Option<String> {
    translate(variables).flags.iter().find_map(|given| {
        let (name, value) = given.split_once('=').unwrap_or((given, ""));
        (name[2..] == *flag).then(|| value.to_owned())
    })
}

#[test]
fn variables_and_defaults_become_flags() {
    for (variables, name, value) in [
        ("", "rules", "/srv/runtime_data/current/config"),
        ("", "log-level", "warn"),
        ("", "max-connection-age", "1day"),
        ("", "statsd", "localhost:8125"),
        ("", "statsd-protocol", "tcp"),
        ("GRPC_HOST=::1", "grpc", "[::1]:8081"),
        ("RUNTIME_ROOT=/a RUNTIME_SUBDIRECTORY=b RUNTIME_APPDIRECTORY=", "rules", "/a/b"),
        ("LOG_LEVEL=Warning", "log-level", "warn"),
        ("SHADOW_MODE=T", "shadow", ""),
        ("GRPC_MAX_CONNECTION_AGE=1.5h30m", "max-connection-age", "2h"),
        ("GRPC_MAX_CONNECTION_AGE=0", "max-connection-age", "3153600000s"),
        ("STATS_FLUSH_INTERVAL=1500µs", "statsd-interval", "1ms 500us"),
        ("REDIS_HEALTH_CHECK_PING_INTERVAL=1s", "health-needs", "store,first-load"),
        ("BACKEND_TYPE=redis", "store", "redis+unix:///var/run/nutcracker/ratelimit.sock"),
        ("CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=dns:///x:1", "xds-server", "x:1"),
        ("TOLLBAR_XDS_SERVER=x:1 CONFIG_GRPC_XDS_NODE_ID=n", "xds-node-id", "n"),
        ("TRACING_ENABLED=1", "otlp", "https://localhost:4318"),
        (
            "TRACING_ENABLED=1 OTEL_EXPORTER_OTLP_ENDPOINT=http://c/a/",
            "otlp",
            "http://c/a/v1/traces",
        ),
        ("TRACING_ENABLED=1 TRACING_SAMPLING_RATE=7", "trace-ratio", "1"),
    ] {
        assert_eq!(flag(variables, name).as_deref(), Some(value), "{variables}");
    }
}

#[test]
fn flags_are_left_out_where_they_do_not_apply_or_our_own_variable_wins() {
    for (variables, name) in [
        ("", "store"),
        ("REDIS_URL=r:1 BACKEND_TYPE=memory", "store"),
        ("SHADOW_MODE=0", "shadow"),
        ("GRPC_UDS= CACHE_KEY_PREFIX=", "store-prefix"),
        ("GRPC_SERVER_TLS_CERT=c", "tls-cert"),
        ("REDIS_URL=r:1 REDIS_TLS_CACERT=c", "store-ca"),
        ("DISABLE_STATS=true", "statsd"),
        ("DISABLE_STATS=true USE_PROMETHEUS=true", "prometheus"),
        ("CONFIG_TYPE=GRPC_XDS_SOTW", "rules"),
        ("SHADOW_MODE=true TOLLBAR_SHADOW=false", "shadow"),
        ("TOLLBAR_XDS_SERVER=x:1", "rules"),
        ("CONFIG_TYPE=GRPC_XDS_SOTW TOLLBAR_RULES=r", "xds-server"),
        ("BACKEND_TYPE=memcache TOLLBAR_STORE=memory", "store"),
        ("REDIS_URL=r:1 REDIS_AUTH=pw TOLLBAR_STORE=redis://other", "store-password"),
        ("REDIS_URL=r:1 REDIS_AUTH=pw TOLLBAR_STORE_PASSWORD_FILE=f", "store-password"),
    ] {
        assert_eq!(flag(variables, name), None, "{variables}");
    }
}

#[test]
fn errors_name_the_variable_and_never_a_secret() {
    let xds = "CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=127.0.0.1";
    for (variables, cause) in [
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE=memcache is not supported"),
        ("SHADOW_MODE=yes", "'yes' for SHADOW_MODE"),
        ("QUOTA_MODE=", "'' for QUOTA_MODE"),
        ("GRPC_PORT=x", "'x' for GRPC_PORT"),
        ("GRPC_MAX_CONNECTION_AGE=1d", "'1d' for GRPC_MAX_CONNECTION_AGE"),
        ("NEAR_LIMIT_RATIO=2", "'2' for 'NEAR_LIMIT_RATIO'"),
        ("TOLLBAR_NEAR_LIMIT_RATIO=2", "'2' for 'TOLLBAR_NEAR_LIMIT_RATIO'"),
        ("RUNTIME_SUBDIRECTORY=a,b", "'a,b' for RUNTIME_SUBDIRECTORY"),
        ("CONFIG_TYPE=xds", "'xds' for CONFIG_TYPE"),
        (xds, "CONFIG_GRPC_XDS_SERVER_URL"),
        ("GRPC_SERVER_USE_TLS=true", "GRPC_SERVER_TLS_CERT must be set"),
        ("REDIS_URL=", "REDIS_URL is empty"),
        ("REDIS_URL=redis://ann:hunter2", "invalid REDIS_URL"),
        ("REDIS_URL=redis://127.0.0.1:1?db=hunter2", "database is not a number"),
        ("REDIS_URL=redis://:hunter2#x@127.0.0.1:1", "invalid REDIS_URL"),
        ("REDIS_URL=http://:hunter2@127.0.0.1:1", "expected HOST:PORT, redis://"),
        ("REDIS_URL=redis://:hunter2@127.0.0.1:1/2 REDIS_TYPE=cluster", "only database 0"),
        ("REDIS_URL=127.0.0.1:1 REDIS_AUTH=hunter2 REDIS_AUTH_FILE=f", "not both"),
        ("REDIS_URL=127.0.0.1:1 REDIS_AUTH_FILE=missing", "which REDIS_AUTH_FILE names"),
        ("REDIS_URL=127.0.0.1:1 REDIS_AWS_IAM_AUTH=true", "REDIS_AWS_IAM_AUTH is not supported"),
        (
            "TRACING_ENABLED=1 OTEL_EXPORTER_OTLP_ENDPOINT=http://a:hunter2@127.0.0.1",
            "invalid OTEL_",
        ),
        ("USE_PROMETHEUS=1 PROMETHEUS_MAPPER_YAML=missing.yaml", "PROMETHEUS_MAPPER_YAML"),
        ("USE_DOG_STATSD=1 USE_DOG_STATSD_MOGRIFIERS=a", "DOG_STATSD_MOGRIFIER_A_PATTERN"),
    ] {
        let message = Ratelimit::with(variables).refusal();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{variables}: {message}");
    }
}

#[test]
fn a_second_redis_for_per_second_limits_gets_a_warning() {
    let notices = translate("REDIS_URL=r:1 REDIS_PERSECOND=true REDIS_PERSECOND_URL=s:1").notices;
    assert!(notices[0].contains("counted in the main Redis"), "{notices:?}");
    assert!(notices[1].ends_with(": REDIS_PERSECOND_URL"), "{notices:?}");
}

#[test]
fn the_migration_page_has_every_variable_beside_its_flag() {
    let page = repo_file("docs/migration.md");
    let (_, section) = page.split_once("\n## Variables\n").unwrap();
    let (mapped, ignored) = section.split_once("\n### Without effect\n").unwrap();
    let variable = Regex::new("`([A-Z][A-Z_]+)`").unwrap();
    let named = |text: &'_ str| -> BTreeSet<String> {
        variable.captures_iter(text).map(|found| found[1].to_owned()).collect()
    };
    let rows: Vec<_> = mapped.lines().filter(|line| line.starts_with("| `")).collect();
    for mapping in MAPPINGS {
        for name in mapping.names() {
            let flag = format!("`--{}`", mapping.flag);
            let has_both = |row: &&str| named(row).contains(name) && row.contains(&flag);
            assert!(rows.iter().any(has_both), "no row has {name} and {flag}");
        }
    }
    assert_eq!(named(ignored), IGNORED.iter().map(ToString::to_string).collect());
    let first_cells: String = rows.iter().filter_map(|row| row.split('|').nth(1)).collect();
    let all = variables::variables().into_iter().map(String::from).collect::<BTreeSet<_>>();
    assert_eq!(named(&(first_cells + ignored)), all);
}
