//! `tollbar simulate`, run as a user would.

mod costs;
mod input;
mod logs;
mod places_and_blocks;
mod real_envoy;
mod suggest;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::process::Finished;
use crate::support::{Tollbar, repo_file, run};

const RULES: &str = "
domain: edge
descriptors:
  - { key: remote_address, rate_limit: { rate: 2/min } }
  - key: api_key
    descriptors: [{ key: route, value: search, rate_limit: { name: searches, rate: 1/min } }]
  - { key: user, shadow_mode: true, rate_limit: { rate: 1/min } }
";

/// A folder that commands run in.
struct Desk(TempDir);

impl Desk {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files.iter().chain(&[("rules.yaml", RULES)]) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn simulate(&self, args: &str) -> Finished {
        run(Tollbar::command_line(&format!("simulate {args}")).current_dir(&self.0))
    }

    fn text(&self, args: &str) -> String {
        let finished = self.simulate(args);
        assert!(finished.status.success(), "{}", finished.stderr);
        finished.stdout
    }

    #[track_caller]
    fn fails(&self, args: &str, cause: &str) {
        let finished = self.simulate(args);
        assert!(!finished.status.success() && finished.stderr.contains(cause), "{finished:?}");
    }

    fn report(&self, args: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{args} --json"))).unwrap()
    }

    fn picture(&self, args: &str) -> String {
        self.text(&format!("{args} --svg out.svg"));
        fs::read_to_string(self.0.path().join("out.svg")).unwrap()
    }
}

/// One count from each scenario's total.
fn totals(report: &Value, count: &str) -> Value {
    report["scenarios"].as_array().unwrap().iter().map(|it| it["total"][count].clone()).collect()
}

#[test]
fn six_calls_pass_at_once_or_evenly_spaced() {
    let desk = Desk::with(&[("calls.csv", "t\n0\n0.05\n0.10\n0.15\n0.20\n1.00\n")]);
    let report =
        desk.report("calls.csv --time-format s --rate 5/s --algorithm token_bucket,leaky_bucket");
    assert_eq!(totals(&report, "allowed"), json!([6, 6]));
    assert_eq!(
        totals(&report, "total_delay_us"),
        json!([0, 150_000 + 300_000 + 450_000 + 600_000])
    );
    assert_eq!(totals(&report, "max_delay_us"), json!([0, 600_000]));
}

#[test]
fn made_traffic_shows_how_the_algorithms_differ_at_a_window_boundary() {
    let report = Desk::with(&[]).report(
        "--pattern burst:1,burst:9@900ms,burst:9@1s --rate 5/s \
         --algorithm token_bucket,leaky_bucket,fixed_window,sliding_window",
    );
    assert_eq!(totals(&report, "allowed"), json!([6, 7, 10, 5]));
}

#[test]
fn a_steady_stream_is_shared_among_clients() {
    let report = Desk::with(&[]).report(
        "--pattern steady:300/s:10s --clients 3 -d user --rate 10/s --algorithm fixed_window",
    );
    assert_eq!([&report["rows"], &report["clients"]], [3000, 3]);
    assert_eq!(report["top_clients"][2]["client"], "user=client-3");
    assert_eq!(report["top_clients"][2]["scenarios"][0]["allowed"], 100);
}

#[test]
fn held_calls_meet_the_deadline_and_the_cap_as_in_the_server() {
    let desk = Desk::with(&[]);
    let reasons = |args| desk.report(args)["scenarios"][0]["refusal_reasons"].clone();
    assert_eq!(
        reasons("--pattern burst:5 --rate 5/s --queue 5 --timeout 500ms"),
        json!({"deadline": 2})
    );
    let two_bursts = "--pattern burst:100,burst:100@1m --rate 100/s --queue 100";
    assert_eq!(reasons(two_bursts), json!({"max_held": 70}));
}

#[test]
fn an_envoy_access_log_is_read_as_it_is() {
    let line = |second: u8, address: &str, key: Value| {
        let start_time = format!("2026-03-14T10:00:0{second}.000Z");
        json!({"start_time": start_time, "downstream_remote_address": address, "x-api-key": key})
    };
    let log = [
        line(2, "10.0.0.1:5002", "hunter2".into()),
        line(1, "10.0.0.1:5001", "hunter2".into()),
        line(3, "10.0.0.1:5003", "-".into()),
        line(4, "10.0.0.1:5004", Value::Null),
        line(5, "[fd00::1]:5005", Value::Null),
        line(6, "-", Value::Null),
    ];
    let desk = Desk::with(&[("access.log", &log.map(|line| line.to_string()).join("\n"))]);
    let args = "access.log --rules rules.yaml -d remote_address -d api_key=x-api-key,route:=search";
    let hash = tollbar::descriptor::text::masked(b"api_key", b"hunter2");
    let expected = format!(
        "\
requests: 6   clients: 3   span: 5s

total         allowed  refused     %
all requests        4        2  33.3

rule                             allowed  refused     %  elsewhere
api_key.route_search (searches)        1        1  50.0          0
remote_address                         3        1  20.0          1

client                          allowed  refused     %  elsewhere
remote_address=10.0.0.1               2        1  25.0          1
api_key={hash},route=search        1        1  50.0          0
remote_address=fd00::1                1        0   0.0          0

note: rows allowed for lack of any descriptor: 1
"
    );
    assert_eq!(desk.text(args), expected);
    assert!(desk.text(&format!("{args} --show-secrets")).contains("api_key=hunter2,"));
}

#[test]
fn rule_files_are_compared_with_costs_and_shadow_mode() {
    let desk = Desk::with(&[
        ("calls.csv", "time,user,tokens\n1773482400,ann,1\n1773482401,ann,9\n1773482402,ann,1\n"),
        ("next.yaml", "domain: x\ndescriptors: [{ key: user, rate_limit: { rate: 5/min } }]"),
    ]);
    let report =
        desk.report("calls.csv -d user --cost tokens --rules rules.yaml --rules next.yaml");
    assert_eq!(totals(&report, "allowed"), json!([3, 2]));
    assert_eq!(totals(&report, "shadow_refused"), json!([2, 0]));
}

#[test]
fn standard_input_is_read_and_bad_rows_may_be_skipped() {
    let desk = Desk::with(&[("calls.csv", "time\n1773482400\nTotal\n1773482401\n")]);
    let mut simulate = Tollbar::command_line("simulate - --rate 1/min --skip-bad-rows --json");
    let calls = fs::File::open(desk.0.path().join("calls.csv")).unwrap();
    let output = simulate.stdin(calls).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!([&report["rows"], &report["bad_rows"], &totals(&report, "refused")[0]], [2, 1, 1]);
}

#[test]
fn mistakes_fail_with_their_cause() {
    let desk = Desk::with(&[
        ("bad.csv", "time\n1773482400\nTotal\n"),
        ("header.csv", "time\n"),
        ("reversed.csv", "time\n1773482403\n1773482402\n1773482401\n1773482400\n"),
    ]);
    for (args, cause) in [
        ("bad.csv --rate 1/s", "bad.csv: line 3: the time `Total`"),
        ("header.csv --rate 1/s", "no rows"),
        ("missing.csv --rate 1/s", "missing.csv: No such file"),
        ("reversed.csv --rate 1/s --reorder 1", "sort them oldest first"),
        ("bad.csv --rules rules.yaml", "--descriptor"),
        ("bad.csv --rules rules.yaml -d user --domain egde", "domains in rules.yaml: edge"),
        ("--pattern burst:1 --rate 1/s --burst 2 --queue 2", "--burst needs token_bucket"),
        ("bad.csv --rate 1/s -d user --cost usr=tokens", "`usr`, which no --descriptor has"),
        ("- --rules - -d user", "only once"),
        ("bad.csv --suggest --refuse 100%", "a share below the whole"),
        ("bad.csv --rate 1/s --log-format $remote_addr", "an Envoy format string"),
        ("bad.csv --rate 1/s --log-format %START_TIME%%DURATION%", "nothing separates %DURATION%"),
        ("bad.csv --rate 1/s --log-format <%START_TIME%>", "no line fits --log-format"),
        ("bad.csv --rate 1/s --domain edge", "--rules"),
        ("--pattern clump --rate 1/s", "write burst:10"),
    ] {
        desk.fails(args, cause);
    }
}

#[test]
fn it_fails_when_nothing_matches_and_shows_the_nearest_rule() {
    let desk = Desk::with(&[
        ("calls.csv", "time,user,none\n1773482400,hunter2,\n"),
        (
            "open.yaml",
            "domain: x\ndescriptors: [{ key: usr, rate_limit: { unlimited: true } }, { key: free }]",
        ),
    ]);
    for (descriptor, why) in [
        ("usr=user", "`usr=hunter2` matches no rule; the nearest is `user` at rules.yaml:7"),
        ("api_key=user", "too few entries; the nearest is `api_key.route_search` at rules.yaml:6"),
        ("user,route:=x", "too many entries; the nearest is `user`"),
        ("user=none", "none has every value of a descriptor"),
    ] {
        let Finished { status, stderr, .. } =
            desk.simulate(&format!("calls.csv --rules rules.yaml -d {descriptor}"));
        assert_eq!(status.code(), Some(1));
        assert!(stderr.contains("no row matched any rule") && stderr.contains(why), "{stderr}");
        assert!(!stderr.contains("api_key=hunter2"));
    }
    desk.text("calls.csv --rules open.yaml -d free=user");
    let compared = desk.text("calls.csv --rules open.yaml --rules rules.yaml -d usr=user");
    assert!(compared.contains("note: no row matched any rule in rules.yaml: `usr="), "{compared}");
}

#[test]
fn a_picture_of_many_calls_stays_small_and_escapes_names() {
    let desk = Desk::with(&[("<b>&.yaml", RULES)]);
    let picture = desk.picture("--pattern steady:100/s:200s -d remote_address --rules <b>&.yaml");
    assert!(picture.contains(">&lt;b&gt;&amp;.yaml<") && !picture.contains("<b>"));
    assert!(picture.contains("8 allowed, 19,992 refused") && picture.contains("calls per 1s"));
    assert!(picture.len() < 30_000);
}

#[test]
fn the_picture_in_the_docs_is_what_their_command_draws() {
    let docs = repo_file("docs/simulate.md");
    let command = docs.lines().find_map(|line| line.strip_suffix(" --svg docs/token-vs-leaky.svg"));
    let args = command.and_then(|command| command.strip_prefix("tollbar simulate ")).unwrap();
    assert!(
        Desk::with(&[]).picture(args) == repo_file("docs/token-vs-leaky.svg"),
        "the picture is stale: run the command in docs/simulate.md"
    );
}
