//! grpcurl needs nothing but the server's address.

use std::process::Command;

use serde_json::{Value, json};

use super::limit_on;
use crate::support::{Answer, Tollbar, run, stdout_of};

const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
const HEALTH_CHECK: &str = "grpc.health.v1.Health/Check";

fn server() -> Tollbar {
    Tollbar::start(&limit_on("api_key", "rate: 2/day"))
}

fn grpcurl(tollbar: &Tollbar, options: &[&str], args: &[&str]) -> Command {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-connect-timeout", "60"]).args(options);
    command.arg(tollbar.grpc_address().to_string()).args(args);
    command
}

fn call(tollbar: &Tollbar, method: &str, message: &Value) -> Value {
    let answer = stdout_of(&mut grpcurl(tollbar, &["-d", &message.to_string()], &[method]));
    serde_json::from_str(&answer).unwrap()
}

#[test]
#[ignore = "needs grpcurl"]
fn lists_and_describes() {
    let tollbar = server();
    let output = |args: &[&str]| stdout_of(&mut grpcurl(&tollbar, &[], args));

    let services = output(&["list"]);
    for service in [SERVICE, "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    assert!(output(&["describe"]).contains("rpc ShouldRateLimit"));

    let entry = "envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry";
    let fields = output(&["describe", entry]);
    assert!(fields.contains("string key = 1") && fields.contains("string value = 2"), "{fields}");
}

#[test]
#[ignore = "needs grpcurl"]
fn calls_with_plain_strings() {
    let tollbar = server();
    let entry = json!({ "key": "api_key", "value": "zoë" });
    let request = json!({ "domain": "edge", "descriptors": [{ "entries": [entry] }] });
    let ask = || call(&tollbar, &format!("{SERVICE}/ShouldRateLimit"), &request);

    let first = ask();
    assert_eq!(first["overallCode"], "OK");
    assert_eq!(first["statuses"][0]["limitRemaining"], 1);
    assert_eq!(first["statuses"][0]["currentLimit"]["unit"], "DAY");

    // Another client takes the last token, so both must mean the same bucket.
    assert!(tollbar.client().ask("edge", &["api_key=zoë"]).is_ok());
    assert_eq!(ask()["overallCode"], "OVER_LIMIT");
}

#[test]
#[ignore = "needs grpcurl"]
fn checks_health() {
    let tollbar = server();
    for service in ["", "ratelimit", SERVICE] {
        let health = call(&tollbar, HEALTH_CHECK, &json!({ "service": service }));
        assert_eq!(health["status"], "SERVING", "{service:?}");
    }

    let unknown = run(&mut grpcurl(&tollbar, &["-d", r#"{"service":"other"}"#], &[HEALTH_CHECK]));
    assert!(unknown.stderr.contains("NotFound"), "{unknown:?}");
}
