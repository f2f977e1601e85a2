//! What upstream's variables do to a running server, other than matching rules.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};

use envoy_types::pb::google::protobuf::value::Kind;

use super::{RULES, Ratelimit, wait_for_health};
use crate::support::certificates::Authority;
use crate::support::{Answer, Client, Tollbar, free_port, http};

#[test]
fn every_file_at_any_depth_loads_but_dot_files() {
    let mut setup = Ratelimit::with("");
    let folder = setup.root.path().join("config/deeper");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("no-extension"), RULES.replace("edge", "inner")).unwrap();
    fs::write(folder.join(".swap"), "not: [rules").unwrap();
    let server = setup.start();
    assert_eq!(server.client().admitted(3, "edge", &["user=ann"]), 2);
    assert_eq!(server.client().admitted(3, "inner", &["user=ann"]), 2);
}

#[test]
fn it_starts_without_rules_and_health_can_wait_for_them() {
    let variables = "RUNTIME_APPDIRECTORY=later HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true";
    let mut setup = Ratelimit::with(variables);
    let server = setup.start();
    assert_eq!(http::get(&server.admin_url("/rlconfig")).body, "");
    assert_eq!(http::get(&server.http_url("/healthcheck")).status, 503);
    fs::rename(setup.root.path().join("config"), setup.root.path().join("later")).unwrap();
    wait_for_health(&server, 200);
    assert_eq!(server.client().admitted(3, "edge", &["user=ann"]), 2);
}

#[test]
fn the_demo_rules_never_load_under_upstreams_name() {
    let mut setup = Ratelimit::with("TOLLBAR_GRPC=127.0.0.1:0");
    setup.command.arg("serve");
    assert!(setup.refusal().contains("needs --rules or --xds-server"));
}

#[test]
fn variables_without_effect_are_listed_once_at_the_default_level() {
    let mut setup = Ratelimit::with("REDIS_POOL_SIZE=5 REDIS_PERSECOND_AUTH=hunter2");
    let server = Tollbar::spawn_command(setup.command.env_remove("LOG_LEVEL"));
    let line = server.wait_for_log("no effect");
    assert_eq!(
        line["message"],
        "these variables have no effect here: REDIS_PERSECOND_AUTH, REDIS_POOL_SIZE"
    );
    server.wait_for_log("counts alone");
    assert_eq!(server.stderr().matches("REDIS_POOL_SIZE").count(), 1);
}

#[test]
fn response_headers_describe_the_limit_with_least_room() {
    let mut setup =
        Ratelimit::with("LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_RESET_HEADER=X-Reset");
    let answer = setup.start().client().ask("edge", &["team=a", "user=ann"]);
    assert_eq!(answer.response_header("RateLimit-Limit"), Some("2"));
    assert_eq!(answer.response_header("RateLimit-Remaining"), Some("1"));
    assert!(answer.response_header("X-Reset").unwrap().parse::<u32>().unwrap() > 0);
}

#[test]
fn dynamic_metadata_repeats_the_request() {
    let mut setup = Ratelimit::with("RESPONSE_DYNAMIC_METADATA=true");
    let fields = setup.start().client().ask("edge", &["user=ann"]).dynamic_metadata.unwrap().fields;
    assert_eq!(fields["domain"].kind, Some(Kind::StringValue("edge".into())));
    assert!(format!("{:?}", fields["descriptors"]).contains("user=ann"));
}

#[test]
fn what_is_repeated_has_its_secrets_masked() {
    let mut setup = Ratelimit::with("RESPONSE_DYNAMIC_METADATA=true");
    let answer =
        setup.start().client().ask("edge", &["api_key=hunter2", "user=ann,cookie=hunter2"]);
    let echo = format!("{:?}", answer.dynamic_metadata);
    assert!(echo.contains("api_key=#") && echo.contains("cookie=#"), "{echo}");
    assert!(echo.contains("user=ann") && !echo.contains("hunter2"), "{echo}");
}

#[test]
fn request_headers_have_their_own_switch_and_names() {
    let mut setup =
        Ratelimit::with("LIMIT_REQUEST_HEADERS_ENABLED=true LIMIT_REQUEST_RESET_HEADER=X-Reset");
    let server = setup.start();
    for remaining in ["1", "0", "0"] {
        let answer = server.client().ask("edge", &["team=a", "user=ann"]);
        assert_eq!(answer.request_header("RateLimit-Limit"), Some("2"));
        assert_eq!(answer.request_header("RateLimit-Remaining"), Some(remaining));
        assert!(answer.request_header("X-Reset").unwrap().parse::<u32>().unwrap() > 0);
        assert_eq!(answer.response_header("RateLimit-Limit"), None);
    }
    assert_eq!(server.client().ask("edge", &["other=a"]).request_headers_to_add, []);
}

#[test]
fn per_unit_headers_give_the_least_room_in_each_unit() {
    let mut setup = Ratelimit::with("LIMIT_PER_UNIT_HEADERS_ENABLED=true");
    let daily = "  - { key: daily, rate_limit: { unit: day, requests_per_unit: 7 } }";
    fs::write(setup.root.path().join("config/edge.yaml"), [RULES, daily].concat()).unwrap();
    let answer = setup.start().client().ask("edge", &["team=a", "daily=a", "user=ann"]);
    let headers =
        answer.response_headers_to_add.iter().map(|it| format!("{}={}", it.key, it.value));
    assert_eq!(
        headers.collect::<Vec<_>>().join(" "),
        "RateLimit-Limit-Years=2 RateLimit-Remaining-Years=1 \
         RateLimit-Limit-Days=7 RateLimit-Remaining-Days=6"
    );
}

#[test]
fn json_is_off_under_a_client_ca_unless_opened() {
    let own = Authority::named("ours").issue("ratelimit");
    for (variables, status) in [("", 403), ("TOLLBAR_OPEN_JSON=true", 400)] {
        let mut setup = Ratelimit::with(&format!("GRPC_SERVER_USE_TLS=true {variables}"))
            .env("GRPC_SERVER_TLS_CERT", own.certificate())
            .env("GRPC_SERVER_TLS_KEY", own.key())
            .env("GRPC_CLIENT_TLS_CACERT", own.ca());
        let server = setup.start();
        assert_eq!(http::send("POST", &server.http_url("/json"), &[], "{}").status, status);
    }
}

#[test]
fn global_shadow_mode_admits_and_counts() {
    let mut setup = Ratelimit::with("SHADOW_MODE=True");
    let server = setup.start();
    assert_eq!(server.client().admitted(5, "edge", &["user=ann"]), 5);
    let stats = http::get(&server.admin_url("/stats")).body;
    assert!(stats.contains("ratelimit.service.global_shadow_mode: 3\n"), "{stats}");
    assert!(stats.contains("ratelimit.service.rate_limit.edge.user.over_limit: 3\n"), "{stats}");
}

#[test]
fn our_own_variable_wins() {
    let mut setup = Ratelimit::with("SHADOW_MODE=true TOLLBAR_SHADOW=false");
    assert_eq!(setup.start().client().admitted(5, "edge", &["user=ann"]), 2);
}

#[test]
fn global_quota_mode_refuses_only_when_every_descriptor_is_over() {
    let mut setup = Ratelimit::with("QUOTA_MODE=1");
    assert_eq!(setup.start().client().admitted(12, "edge", &["user=ann", "team=a"]), 10);
}

#[test]
fn near_limit_follows_its_ratio() {
    let mut setup = Ratelimit::with("NEAR_LIMIT_RATIO=0.5");
    let server = setup.start();
    assert_eq!(server.client().admitted(8, "edge", &["team=a"]), 8);
    let stats = http::get(&server.admin_url("/stats")).body;
    assert!(stats.contains("ratelimit.service.rate_limit.edge.team.near_limit: 3\n"), "{stats}");
}

#[test]
fn grpc_listens_on_a_unix_socket() {
    let setup = Ratelimit::with("");
    let socket = setup.root.path().join("grpc.sock");
    let mut setup = setup.env("GRPC_UDS", &socket);
    let _server = setup.start();
    let client = Client::connect(format!("unix:{}", socket.display()));
    assert_eq!(client.admitted(3, "edge", &["user=ann"]), 2);
}

#[test]
fn any_address_means_every_family_that_the_host_has() {
    let has_ipv6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    for host in ["::", "0.0.0.0", ""] {
        let port = free_port();
        let mut setup = Ratelimit::with(&format!("GRPC_HOST={host} GRPC_PORT={port}"));
        let _server = setup.start();
        assert!(Client::connect(format!("127.0.0.1:{port}")).ask("edge", &["user=a"]).is_ok());
        if has_ipv6 {
            let client = Client::connect(SocketAddr::from((Ipv6Addr::LOCALHOST, port)));
            assert_eq!(client.admitted(3, "edge", &["user=a"]), 1);
        }
    }
}

#[test]
fn the_debug_level_logs_decisions() {
    let mut setup = Ratelimit::with("LOG_LEVEL=debug");
    let server = setup.start();
    server.client().admitted(3, "edge", &["user=ann", "trial=a", "other=a"]);
    for event in ["near", "shadow", "unmatched", "refused"] {
        let is_logged = || server.logs().iter().any(|line| line["event"] == event);
        server.wait_for(event, || is_logged().then_some(()));
    }
}
