//! `tollbar check` and `tollbar schema`.

use serde_json::{Value, json};

use super::file_of;
use crate::support::Tollbar;

/// Runs beside a `rules.yaml`, and returns the exit code, standard output and standard error.
fn run(arguments: &str, descriptors: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.yaml"), file_of(descriptors)).unwrap();
    let mut command = Tollbar::command_line(arguments);
    command.stdin(std::fs::File::open(folder.path().join("rules.yaml")).unwrap());
    let output = command.current_dir(&folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn valid_rules_pass_even_with_warnings() {
    let (code, stdout, stderr) = run("check .", "- {key: a, unit: second}\n- {key: b}");
    assert_eq!((code, &*stdout), (0, "ok: 2 rules in 1 domain, 1 warning\n"));
    assert!(stderr.starts_with("warning: ./rules.yaml:3:12"), "{stderr}");
}

#[test]
fn strict_fails_on_warnings() {
    let (code, _, stderr) = run("check --strict .", "- {key: a, unit: second}");
    assert!(code == 1 && stderr.ends_with("invalid under --strict: 1 warning\n"), "{stderr}");
    assert_eq!(run("check --strict --json .", "- {key: a, unit: second}").0, 1);
    assert_eq!(run("check --strict .", "- {key: a}").0, 0);
}

#[test]
fn a_dash_reads_standard_input() {
    let rules = "- {key: a, rate_limit: {rate: 1/s, shadow_mode: true}}";
    assert_eq!(run("check -", rules).1, "ok: 1 rule in 1 domain, 1 limit in shadow mode\n");
    assert!(run("explain --rules - d a=1", rules).1.contains("<stdin>:3"));
}

#[test]
fn faulty_rules_fail_and_only_the_text_form_shows_secrets() {
    let rules = "- {key: api_key, value: hunter2, regx: a}\n- {kee: b}";
    let (code, stdout, stderr) = run("check rules.yaml", rules);
    assert_eq!((code, &*stdout), (1, ""));
    assert!(stderr.contains("hunter2") && stderr.ends_with("invalid: 2 errors\n"), "{stderr}");
    assert!(!stderr.contains('\x1b'));

    let (code, stdout, _) = run("check --json rules.yaml", rules);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert!(code == 1 && report["valid"] == false && !stdout.contains("hunter2"));
    let second = &report["diagnostics"][1];
    assert!(second["source"] == "rules.yaml" && second["line"] == 4 && second["column"] == 4);
}

#[test]
fn json_lists_the_rules_under_the_chosen_default_algorithm() {
    let rules = "- {key: a, rate_limit: {unit: hour, requests_per_unit: 3}}";
    let (code, stdout, _) = run("check --json --default-algorithm Sliding-WINDOW .", rules);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert!(code == 0 && report["valid"] == true);
    assert_eq!(report["rules"][0]["limits"][0]["description"], "3 in any hour (sliding window)");
}

#[test]
fn json_has_a_limits_client_calendar_and_message() {
    let limit = "{rate: 3/week, per: a, timezone: asia/tokyo, starts_on: sun, message: Spent.}";
    let (_, stdout, _) = run("check --json .", &format!("- {{key: a, rate_limit: {limit}}}"));
    let limit = &serde_json::from_str::<Value>(&stdout).unwrap()["rules"][0]["limits"][0];
    assert!(limit["per"][0] == "a" && limit["message"] == "Spent.", "{limit}");
    assert!(limit["timezone"] == "Asia/Tokyo" && limit["starts_on"] == "Sunday", "{limit}");
}

#[test]
fn json_has_leases_and_blocks_unrounded() {
    let limits = "[{concurrent: 4, lease: 5401s}, {rate: 5/min, block_for: [60s, 45d]}]";
    let (_, stdout, _) = run("check --json .", &format!("- {{key: a, rate_limit: {limits}}}"));
    let limits = &serde_json::from_str::<Value>(&stdout).unwrap()["rules"][0]["limits"];
    let fields = |at: usize| {
        json!(["count", "period", "lease", "block_for", "forget_after"].map(|it| &limits[at][it]))
    };
    assert_eq!(limits[0]["algorithm"], "concurrent");
    assert_eq!(fields(0), json!([4, null, "1h 30m 1s", null, null]));
    assert_eq!(fields(1), json!([5, "minute", null, ["1m", "45d"], "1d"]));
}

#[test]
fn a_missing_path_is_named_in_both_forms() {
    let (code, _, stderr) = run("check gone.yaml", "");
    assert!(code == 1 && stderr.starts_with("error: cannot read gone.yaml"), "{stderr}");
    let (code, stdout, _) = run("check --json gone.yaml", "");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let message = report["diagnostics"][0]["message"].as_str().unwrap();
    assert!(code == 1 && report["valid"] == false && message.contains("gone.yaml"), "{stdout}");
}

#[test]
fn the_committed_schema_is_current() {
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let committed = parse(include_str!("../../docs/rules.schema.json"));
    assert!(
        parse(&run("schema", "").1) == committed,
        "run: tollbar schema > docs/rules.schema.json"
    );
}

#[test]
fn the_upstream_scan_checks_the_files_that_an_image_swap_would_load() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("team")).unwrap();
    std::fs::write(folder.path().join("rules.yaml"), file_of("- {key: a}")).unwrap();
    std::fs::write(folder.path().join("team/limits"), file_of("- {kee: b}")).unwrap();
    for (scan, code) in [("yaml", 0), ("upstream", 1)] {
        let output =
            Tollbar::command_line("check --rule-scan").arg(scan).arg(folder.path()).output();
        assert_eq!(output.unwrap().status.code(), Some(code), "{scan}");
    }
}
