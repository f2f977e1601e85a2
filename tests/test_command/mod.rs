//! `tollbar test`, run as a user would.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::process::Finished;
use crate::support::{Tollbar, repo_file, repo_path, run, stdout_of};

const RULES: &str = "domain: shop
descriptors:
  - { key: remote_address, rate_limit: { name: per-address, rate: 2/hour } }
  - { key: user, rate_limit: { rate: 10/month, algorithm: fixed_window } }
  - { key: trial, shadow_mode: true, rate_limit: { rate: 1/min } }
  - { key: job, rate_limit: { rate: 5/s, queue: 5 } }
  - { key: plan, descriptors: [{ key: path, rate_limit: { rate: 1/s } }] }
  - { key: staff }
  - { key: stream, rate_limit: { concurrent: 2, lease: 1m } }
  - { key: login, rate_limit: { rate: 1/s, block_for: [1m, 1h] } }
";

/// It uses every field of the format.
const CASES: &str = r#"domain: shop
tests:
  - name: two an hour
    steps: &hourly
      - { send: remote_address=192.0.2.1, times: 3, expect: { ok: 2, refused_by: per-address } }
      - { wait: 30m }
      - { send: remote_address=192.0.2.1, expect: { ok: 1 } }
  - { name: each starts fresh, steps: *hourly }
  - name: costs
    domain: shop
    start: 2026-03-31T23:59:00Z
    steps:
      - { send: user=ann, cost: 11, expect: { refused: 1, refused_by: user, reason: limit } }
      - { send: user=ann, cost: 7, expect: { remaining: 3 } }
      - { send: user=ann, cost: 2, refund: true, expect: { remaining: 5 } }
      - { send: [{ descriptor: user=ann, cost: 5 }, "plan=free,path=/a"], expect: { ok: 1 } }
      - { send: user=ann, look: true, expect: { refused: 1, retry_after: 1m } }
      - { send: user=ann, times: 3, every: 30s, expect: { ok: 1, remaining: 9 } }
  - name: modes
    steps:
      - { send: trial=a, times: 3, expect: { ok: 3, shadow_refused: 2, refused_by: trial } }
      - { send: job=a, times: 5, timeout: 500ms, expect: { ok: 3, delay: 400ms, reason: deadline } }
      - { send: staff=a, times: 9, expect: { ok: 9, unmatched: false } }
      - { send: other=a, expect: { unmatched: true } }
  - name: places
    steps:
      - { send: stream=a, acquire: many, times: 3, expect: { ok: 2, reason: concurrent, retry_after: 1s } }
      - { send: stream=a, acquire: many, expect: { ok: 1, remaining: 0 } }
      - { send: stream=a, release: many }
      - { send: stream=a, acquire: 7, times: 2, expect: { ok: 1 } }
      - { send: stream=a, release: many, times: 2, expect: { remaining: 1 } }
      - { wait: 66s }
      - { send: stream=a, acquire: later, times: 3, expect: { ok: 2 } }
      - { send: stream=a, release: later, times: 2, expect: { remaining: 2 } }
  - name: blocks
    steps:
      - { send: login=a, times: 3, expect: { ok: 1, reason: blocked, retry_after: 1m } }
      - { wait: 1m }
      - { send: login=a, times: 2, expect: { ok: 1, reason: blocked, retry_after: 1h } }
"#;

fn test(cases: impl AsRef<[u8]>) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
    fs::write(folder.path().join("cases.yaml"), cases).unwrap();
    run(Tollbar::command_line("test cases.yaml --rules rules.yaml").current_dir(&folder))
}

/// The first of `steps` is on line 4.
fn case_of(steps: &str) -> String {
    format!("tests:\n  - name: one\n    steps:\n      - {}\n", steps.replace('\n', "\n      - "))
}

#[test]
fn cases_that_hold_pass_however_the_file_was_saved() {
    let utf16 = format!("\u{feff}{CASES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CASES.into(),
        format!("\u{feff}---\n{}", CASES.replace('\n', "\r\n")),
        CASES.replace("times: 3", "times: '3'"),
    ];
    for cases in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let Finished { status, stdout, stderr } = test(cases);
        let expected = "ok    two an hour\nok    each starts fresh\nok    costs\nok    modes\nok    places\nok    blocks\n6 passed, 0 failed\n";
        assert_eq!((status.code(), &*stdout, &*stderr), (Some(0), expected, ""));
    }
}

#[test]
fn a_failure_shows_the_line_what_was_expected_and_what_happened() {
    let Finished { status, stdout, .. } = test(CASES.replace("ok: 1, remaining: 9", "ok: 2"));
    let failure = "FAIL  costs
cases.yaml:18: expected ok: 2, got 1 ok, 2 refused by user
   |
18 |       - { send: user=ann, times: 3, every: 30s, expect: { ok: 2 } }
   |                                                               ^

ok    modes
ok    places
ok    blocks
5 passed, 1 failed
";
    assert!(status.code() == Some(1) && stdout.ends_with(failure), "{stdout}");
}

#[test]
fn every_expectation_can_fail() {
    for (send, expect, got) in [
        ("user=a", "refused: 1", "3 ok, 0 refused"),
        ("user=a", "refused_by: user", "no refusal"),
        ("remote_address=a", "refused_by: user", "per-address"),
        ("remote_address=a", "reason: queue_full", "limit"),
        ("remote_address=a", "retry_after: 29m", "30m"),
        ("user=a", "retry_after: 1s", "none"),
        ("user=a", "remaining: 8", "7"),
        ("staff=a", "remaining: 8", "no limit"),
        ("trial=a", "shadow_refused: 0", "3 ok, 0 refused, 2 refused in shadow mode by trial"),
        ("stream=a", "reason: blocked", "concurrent"),
        ("login=a", "reason: concurrent", "blocked"),
        ("job=a", "delay: 200ms", "400ms"),
        ("user=a", "unmatched: true", "a rule that matches"),
    ] {
        let finished =
            test(case_of(&format!("{{ send: {send}, times: 3, expect: {{ {expect} }} }}")));
        let line = format!("cases.yaml:4: expected {expect}, got {got}\n");
        assert!(
            finished.status.code() == Some(1) && finished.stdout.contains(&line),
            "{finished:?}"
        );
    }
}

#[test]
fn a_misspelt_key_does_not_pass() {
    let Finished { status, stdout, .. } = test(case_of("{ send: usr=a, expect: { ok: 1 } }"));
    let why = "cases.yaml:4: `usr=a` matches no rule; the nearest is `user` at rules.yaml:4";
    assert!(status.code() == Some(1) && stdout.contains(why), "{stdout}");
}

#[test]
fn a_step_that_cannot_fail_is_an_error_as_are_other_mistakes() {
    let ok = "expect: { ok: 1 }";
    for (steps, cause) in [
        ("{ send: user=a }", "4: this step expects nothing"),
        ("{ send: user=a, expect: {} }", "4: this step expects nothing"),
        ("{ send: user=a, expect: { ok: } }", "4: this step expects nothing"),
        ("{ send: user=a, times: 0, expect: { ok: 0 } }", "4: `times: 0` sends nothing"),
        ("{ send: user=a, refund: true, OK }", "4: a refund is always OK"),
        ("{ send: user=a, OK }\n{ wait: 1s }", "5: no step follows this wait"),
        ("{ wait: 1s, OK }\n{ send: user=a, OK }", "4: `wait` is a step of its own"),
        ("{ send: stream=a, release: a, OK }", "4: no step follows this release"),
        ("{ send: stream=a, acquire: a }", "4: this step expects nothing"),
        ("{ send: stream=a, acquire: a, release: a }\n{ OK }", "4: a step has `acquire` or"),
        ("{ send: stream=a, release: a, cost: 2 }\n{ OK }", "4: a release charges nothing"),
        ("{ OK }", "4: a step needs `send` or `wait`"),
        ("{ send: [], OK }", "4: `send` takes from 1 to 1024"),
        ("{ send: user, OK }", "4: entry 1 is not key=value"),
        ("{ send: plan=a,path=b, OK }", "4: a comma ends a value"),
        ("{ send: user=a, expect: { okay: 1 } }", "4: unknown field `okay`"),
        ("{ send: user=a, look: true, cost: 2, OK }", "4: a look has no `cost`"),
        ("{ wait: soon }\n{ send: user=a, OK }", "4: expected a duration"),
        ("{ send: user=a, times: 3, every: 99years, OK }", "4: this takes the clock past"),
        ("{ send: user=a, times: 999999999999, OK }", "4: a file may send at most"),
    ] {
        assert_error(&case_of(&steps.replace("OK", ok)), &format!("cases.yaml:{cause}"));
    }
    assert_error(
        &CASES.replacen("shop", "shpo", 1),
        "cases.yaml:1: set `domain` to one that the rules have: shop",
    );
    assert_error("tests: [{ name: a, steps: [] }]", "cases.yaml:1: this test has no steps");
    assert_error(
        "tests:\u{a0}[]",
        "cases.yaml:1: expected mapping start (this line has a no-break",
    );
    assert_error("tests: []", "cases.yaml has no tests");
    assert_error("", "cases.yaml has no tests");
    assert_error(RULES, "cases.yaml:2: unknown field `descriptors`");
    assert_error(&"#".repeat(5 << 20), "cases.yaml is larger than 4 MiB");
}

#[track_caller]
fn assert_error(cases: &str, cause: &str) {
    let Finished { status, stdout, stderr } = test(cases);
    assert!(stderr.starts_with(&format!("error: {cause}")), "{cause}: {stderr}");
    assert_eq!((status.code(), &*stdout), (Some(1), ""));
}

#[test]
fn the_shipped_rules_pass_their_cases() {
    for (folder, cases) in [("deploy/envoy", 7), ("deploy/recipes/logins", 3)] {
        let mut test = Tollbar::command_line("test rules.test.yaml --rules rules.yaml");
        let stdout = stdout_of(test.current_dir(repo_path(folder)));
        assert!(stdout.ends_with(&format!("\n{cases} passed, 0 failed\n")), "{stdout}");
    }
}

#[test]
fn the_committed_schema_is_current() {
    let printed = stdout_of(Tollbar::command().args(["schema", "test"]));
    let [printed, committed] = [printed, repo_file("docs/test.schema.json")]
        .map(|it| serde_json::from_str::<Value>(&it).unwrap());
    assert!(printed == committed, "run: tollbar schema test > docs/test.schema.json");
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_schema_takes_good_cases_and_refuses_bad_ones() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cases.yaml");
    for (cases, is_valid) in [
        (CASES.to_owned(), true),
        (repo_file("deploy/envoy/rules.test.yaml"), true),
        (case_of("{ send: user=a, expect: {} }"), false),
        (case_of("{ send: stream=a, acquire: a }"), false),
        (case_of("{ send: stream=a, acquire: a, release: a }"), false),
        (case_of("{ send: user=a, expect: { okay: 1 } }"), false),
    ] {
        fs::write(&path, &cases).unwrap();
        let mut check = Command::new("check-jsonschema");
        let finished =
            run(check.arg("--schemafile").arg(repo_path("docs/test.schema.json")).arg(&path));
        assert_eq!(finished.status.success(), is_valid, "{cases}\n{finished:?}");
    }
}
