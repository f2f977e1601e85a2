//! Warnings about variables that nothing reads.

use tollbar::compat::variables::unread_by_serve;

use super::variables::translate;
use super::{Ratelimit, pairs};
use crate::support::Tollbar;

fn under_our_name(variables: &str) -> Vec<String> {
    let variables = pairs(variables).map(|(name, value)| (name.into(), value.into()));
    unread_by_serve(variables, tollbar::cli::command().find_subcommand("serve").unwrap())
}

fn under_upstreams_name(variables: &str) -> Vec<String> {
    translate(&format!("BACKEND_TYPE=memory {variables}")).notices
}

#[test]
fn an_unknown_variable_gets_the_nearest_that_would_be_read() {
    for (name, ours, upstreams) in [
        ("TOLLBAR_STORE_URL", "TOLLBAR_STORE", "TOLLBAR_STORE"),
        ("TOLLBAR_RULE", "TOLLBAR_RULES", "TOLLBAR_RULES"),
        ("TOLBAR_MAX_KEYS", "TOLLBAR_MAX_KEYS", "TOLLBAR_MAX_KEYS"),
        ("tollbar-shadow", "TOLLBAR_SHADOW", "TOLLBAR_SHADOW"),
        ("REDIS_ULR", "TOLLBAR_STORE", "REDIS_URL"),
        ("RATELIMIT_REDIS_URL", "TOLLBAR_STORE", "REDIS_URL"),
        ("REDIS_HOST", "TOLLBAR_STORE", "REDIS_URL"),
        ("REDIS_PASSWORD", "TOLLBAR_STORE_PASSWORD", "REDIS_AUTH"),
        ("SHADOWMODE", "TOLLBAR_SHADOW", "SHADOW_MODE"),
        ("REDIS_TLS_CA_CERT", "TOLLBAR_STORE_CA", "REDIS_TLS_CACERT"),
    ] {
        let variable = format!("{name}=hunter2");
        let warning =
            |nearest| [format!("{name} is unknown and has no effect; the nearest is {nearest}")];
        assert_eq!(under_our_name(&variable), warning(ours));
        assert_eq!(under_upstreams_name(&variable), warning(upstreams));
    }
}

#[test]
fn serve_says_that_it_does_not_read_upstreams_variables() {
    assert_eq!(
        under_our_name("REDIS_URL=r:1 REDIS_POOL_SIZE=1 HOST=laptop PORT=80"),
        [
            "REDIS_POOL_SIZE is read only under the name `ratelimit`",
            "REDIS_URL is read only under the name `ratelimit`; use TOLLBAR_STORE",
        ]
    );
}

#[test]
fn the_variables_of_other_programs_and_commands_get_no_warning() {
    let mut variables = String::from(
        "PATH=x HOME=x HOSTNAME=x POD_NAME=x RUNTIME_DIRECTORY=x LOGS_DIRECTORY=x TOLLBAR_BINARY=x
         TOLLBAR_TEST_TOOLS=x OTEL_EXPORTER_OTLP_HEADERS=x DOG_STATSD_MOGRIFIER_A_NAME=x",
    );
    for service in ["TOLLBAR", "TOLLBAR_ADMIN", "RATELIMIT", "REDIS", "REDIS_PORTAL"] {
        for link in
            ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_GRPC", "PORT", "PORT_80_TCP_ADDR"]
        {
            variables += &format!(" {service}_{link}=x");
        }
    }
    for command in tollbar::cli::command().get_subcommands() {
        for name in command.get_arguments().filter_map(clap::Arg::get_env) {
            variables += &format!(" {}=x", name.display());
        }
    }
    assert_eq!(under_our_name(&variables), [""; 0]);
    let mut notices = under_upstreams_name(&variables);
    notices.retain(|notice| notice.contains("unknown"));
    assert_eq!(notices, [""; 0]);

    // Without a Service, somebody set it by hand.
    assert_eq!(under_upstreams_name("REDIS_PORT=6379").len(), 1);
}

#[test]
fn both_names_log_the_warning_once_and_without_the_value() {
    let (name, value) = ("TOLLBAR_STORE_URL", "redis://:hunter2@127.0.0.1:1");
    let mut setup = Ratelimit::with("").env(name, value);
    for server in [setup.start(), Tollbar::builder().env(name, value).start()] {
        assert_eq!(server.wait_for_log(name)["level"], "WARN");
        assert!(server.stderr().matches(name).count() == 1 && !server.stderr().contains("hunter2"));
    }
}
