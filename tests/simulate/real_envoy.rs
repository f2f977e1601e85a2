//! Replays what a real Envoy logged, and compares with what the server decided.

use std::fs;

use serde_json::{Value, json};

use super::{Desk, totals};
use crate::support::{Backend, Envoy, EnvoyConfig, Tollbar, eventually, repo_file, stdout_of};

/// The operators of Istio's default text log, which its Envoy fills in.
const ISTIO: &str = concat!(
    r#"[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" %RESPONSE_CODE% "#,
    r#"%RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "#,
    r#""%UPSTREAM_TRANSPORT_FAILURE_REASON%" %BYTES_RECEIVED% %BYTES_SENT% %DURATION% "#,
    r#"%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "#,
    r#""%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%" %UPSTREAM_CLUSTER_RAW% "#,
    r#"%UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% "#,
    "%REQUESTED_SERVER_NAME% %ROUTE_NAME%\n",
);
const CUSTOM: &str = "%START_TIME(%Y-%m-%d %H:%M:%S.%6f)% %DOWNSTREAM_REMOTE_ADDRESS% %REQ(X-USER)% \
    %RESP(X-TOKENS-USED)% %DURATION%\n";
const LOGS: [&str; 4] = ["default.log", "istio.log", "json.log", "custom.log"];

/// Envoy in front of a server with `desk`'s rules, writing each of [`LOGS`] there.
fn start(desk: &Desk, settings: &[(&str, Value)]) -> (Envoy, Tollbar, Backend) {
    let rules = fs::read_to_string(desk.0.path().join("edge.yaml")).unwrap();
    let (backend, tollbar) = (Backend::start(), Tollbar::start(&rules));
    let mut config = EnvoyConfig::deployed(backend.address(), &[tollbar.grpc_address()]);
    let text = |format| json!({ "text_format_source": { "inline_string": format } });
    let fields =
        json!({ "start_time": "%START_TIME%", "client": { "ip": "%DOWNSTREAM_REMOTE_ADDRESS%" } });
    let formats = [Value::Null, text(ISTIO), json!({ "json_format": fields }), text(CUSTOM)];
    let logger = |(name, format)| {
        let kind = "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog";
        let path = desk.0.path().join(name);
        json!({ "name": "file", "typed_config": { "@type": kind, "path": path, "log_format": format } })
    };
    let manager = &mut config.0["static_resources"]["listeners"][0]["filter_chains"][0]["filters"]
        [0]["typed_config"];
    manager["access_log"] = LOGS.into_iter().zip(formats).map(logger).collect();
    settings.iter().for_each(|(name, value)| manager[name] = value.clone());
    (config.start(), tollbar, backend)
}

/// Envoy writes its logs out as it stops.
fn stop(envoy: &Envoy) {
    envoy.signal(crate::support::Signal::TERM);
    envoy.wait_for_exit();
}

fn replay(desk: &Desk, log: &str, flags: &str) -> Value {
    let mut command = Tollbar::command();
    command.current_dir(&desk.0).args(["simulate", log, "--rules", "edge.yaml", "--json"]);
    if log == "custom.log" {
        command.args(["--log-format", CUSTOM]);
    }
    serde_json::from_str(&stdout_of(command.args(flags.split(' ')))).unwrap()
}

#[test]
#[ignore = "needs envoy"]
fn each_log_gives_the_clients_that_envoy_sent() {
    let rules =
        "{ domain: edge, descriptors: [{ key: remote_address, rate_limit: { rate: 2/day } }] }";
    // The list's tail is what proxies added, and with `use_remote_address` Envoy adds one more.
    for (is_edge, hops, tail) in
        [(false, 0, ""), (false, 1, ", 10.0.0.1"), (true, 1, ""), (true, 2, ",10.0.0.1")]
    {
        let desk = Desk::with(&[("edge.yaml", rules)]);
        let settings =
            [("use_remote_address", json!(is_edge)), ("xff_num_trusted_hops", json!(hops))];
        let (envoy, _tollbar, _backend) = start(&desk, &settings);
        let clients = ["192.0.2.1", "192.0.2.1", "2001:db8::1", "192.0.2.1", "192.0.2.1"];
        let statuses = clients.iter().zip(1..).map(|(client, call)| {
            let forwarded = format!("6.6.6.{call}, {client}{tail}");
            let agent = if call == 1 { "curl" } else { r#"a" "b"# };
            envoy.get("/cart", &[("x-forwarded-for", &forwarded), ("user-agent", agent)]).status
        });
        assert_eq!(statuses.collect::<Vec<_>>(), [200, 200, 200, 429, 429]);
        stop(&envoy);
        for log in LOGS {
            let report = replay(&desk, log, &format!("-d remote_address --trusted-hops {hops}"));
            let seen = |it: &Value| {
                json!([it["client"], it["scenarios"][0]["allowed"], it["scenarios"][0]["refused"]])
            };
            let seen: Value = report["top_clients"].as_array().unwrap().iter().map(seen).collect();
            let expected =
                json!([["remote_address=192.0.2.1", 2, 2], ["remote_address=2001:db8::1", 1, 0]]);
            assert_eq!(seen, expected, "{log}, {is_edge}, {hops}");
        }
    }
}

#[test]
#[ignore = "needs envoy"]
fn costs_reported_after_the_response_refuse_what_the_server_refused() {
    let desk = Desk::with(&[("edge.yaml", &repo_file("deploy/envoy/rules.yaml"))]);
    let (envoy, tollbar, _backend) = start(&desk, &[]);
    let (mut spent, mut refused) = (0, 0);
    for (user, tokens) in
        [("ann", 4000), ("ann", 4000), ("bob", 12000), ("ann", 4000), ("ann", 1), ("bob", 1)]
    {
        let reply =
            envoy.get("/chat", &[("x-user", user), ("reply-x-tokens-used", &tokens.to_string())]);
        if reply.status == 200 {
            spent += tokens
        } else {
            refused += 1
        }
        eventually("the cost arrives", || {
            tollbar.metric("tollbar_hits_total", &[("rule", "llm-budget")]) >= f64::from(spent)
        });
    }
    stop(&envoy);
    let flags = "-d remote_address -d llm_user=x-user --cost-after llm_user=x-tokens-used";
    let report = replay(&desk, "custom.log", flags);
    assert_eq!(
        (refused, totals(&report, "refused"), totals(&report, "allowed")),
        (2, json!([2]), json!([4]))
    );
}
