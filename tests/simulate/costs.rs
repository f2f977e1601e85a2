//! Costs that are known only after the response.

use serde_json::json;

use super::{Desk, totals};

const RULES: &str = "
domain: llm
descriptors:
  - { key: user, rate_limit: { rate: 1000/hour, algorithm: fixed_window } }
  - { key: route, rate_limit: { rate: 100/hour } }
";

/// Four calls start before any ends. The first report leaves room, and the second overdraws.
const CALLS: &str = "time,user,tokens,duration,seconds
1773482400,ann,900,10000,10
1773482401,ann,900,10s,10
1773482402,ann,900,20000,20
1773482403,ann,-,0,0
1773482410.5,ann,0,5,0.005
1773482411,ann,5,5,0.005
1773482412,bob,5000,5,0.005
1773482413,bob,1,5,0.005
";

#[test]
fn a_request_looks_as_it_starts_and_reports_as_it_ends() {
    let upstream = RULES.replace("rate: 1000/hour", "unit: hour, requests_per_unit: 1000");
    let desk =
        Desk::with(&[("calls.csv", CALLS), ("llm.yaml", RULES), ("upstream.yaml", &upstream)]);
    for flags in ["", "--duration seconds --duration-unit s"] {
        let report = desk.report(&format!(
            "calls.csv --rules llm.yaml --rules upstream.yaml -d user -d route:=chat --cost-after user=tokens {flags}"
        ));
        assert_eq!(report["rows"], 8);
        assert_eq!(
            [totals(&report, "allowed"), totals(&report, "refused")],
            [json!([6, 6]), json!([2, 2])]
        );
        assert_eq!(report["scenarios"][0]["rules"]["route"]["refused"], 0);
    }
}

#[test]
fn a_refused_request_reports_nothing() {
    let calls = "time,user,tokens\n1773482400,ann,15\n1773482401,ann,10\n1773482406,ann,1\n";
    let text = Desk::with(&[("calls.csv", calls)])
        .text("calls.csv -d user --cost-after tokens --rate 1/s --burst 10");
    assert!(text.contains("all requests        2        1"), "{text}");
    assert!(text.contains("for lack of a --duration: 3"), "{text}");
}

#[test]
fn charging_at_the_start_under_overdraft_gets_a_hint() {
    let rules = RULES.replace("algorithm: fixed_window", "overdraft: true");
    let desk = Desk::with(&[("calls.csv", CALLS), ("llm.yaml", &rules)]);
    let hints = |flag| {
        desk.text(&format!("calls.csv --rules llm.yaml -d user {flag} tokens"))
            .contains("use --cost-after")
    };
    assert_eq!(["--cost", "--cost-after"].map(hints), [true, false]);
}
