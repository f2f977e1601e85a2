//! What a manifest's arguments do, and where the demo rules may serve.

use super::Ratelimit;
use crate::support::Tollbar;

#[test]
fn arguments_are_ignored_with_a_warning_that_does_not_quote_them() {
    let mut setup = Ratelimit::with("");
    setup.command.args(["--quotaRateLimitServiceAddr=hunter2", "serve"]);
    let server = setup.start();
    assert_eq!(server.wait_for_log("arguments are ignored")["level"], "WARN");
    assert_eq!(server.client().admitted(3, "edge", &["user=ann"]), 2);
    assert!(!server.stderr().contains("hunter2"));
}

#[test]
fn the_demo_rules_serve_off_loopback_only_when_asked_for() {
    for listener in ["--grpc", "--http"] {
        let reachable = Tollbar::builder().flag(listener, "0.0.0.0:0");
        let refused = reachable.spawn();
        assert!(!refused.wait_for_exit().success() && refused.stderr().contains("--demo"));
        assert_eq!(reachable.arg("--demo").start().client().admitted(6, "demo", &["user=a"]), 5);
    }
}
