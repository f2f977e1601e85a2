//! `concurrent`, `lease`, `block_for` and `forget_after` in rule files.

use std::fs;
use std::process::Command;

use super::diagnostics::assert_only_error;
use super::surprises::warnings;
use super::{file_of, load};
use crate::support::{repo_path, run};

/// Each with its description.
const VALID: [(&str, &str); 6] = [
    ("concurrent: 4", "4 in flight, each for up to 10m"),
    ("concurrent: 100000, lease: 90 Seconds", "100000 in flight, each for up to 1m 30s"),
    ("concurrent: 0", "refuses everything"),
    ("concurrent: 1, shadow_mode: true, name: a, message: Wait.", "in shadow mode"),
    ("unit: hour, requests_per_unit: 5, block_for: 1h 30m", "; a refusal blocks for 1h 30m"),
    (
        "rate: 5/15min, block_for: [1m, 10m], forget_after: 2h",
        "blocks for 1m, then 10m, starting over after 2h without a block",
    ),
];

/// Each with its error. The schema refuses these too.
const MALFORMED: [(&str, &str); 14] = [
    ("concurrent: 100001", "`concurrent` must be from 0 to 100000"),
    ("concurrent: -1", "whole number"),
    ("concurrent: 4/s", "whole number"),
    ("concurrent: 4, lease: 600", "`lease` needs a unit, as in 600s or 600m"),
    (
        "concurrent: 4, rate: 5/s",
        "`rate` cannot be used with `concurrent`: make `rate_limit` a list",
    ),
    ("concurrent: 4, burst: 5", "`burst` cannot be used with `concurrent`"),
    ("concurrent: 4, queue: 5", "`queue` cannot be used with `concurrent`"),
    ("concurrent: 4, timezone: UTC", "`timezone` cannot be used with `concurrent`"),
    ("concurrent: 4, block_for: 1m", "`block_for` cannot be used with `concurrent`"),
    ("concurent: 4", "did you mean `concurrent`?"),
    ("rate: 5/s, lease: 1m", "`lease` needs `concurrent`"),
    ("rate: 5/s, forget_after: 1d", "`forget_after` needs `block_for`"),
    ("rate: 5/s, block_for: []", "`block_for` takes from 1 to 16 durations"),
    (
        "rate: 5/s, block_for: [1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s,1s]",
        "from 1 to 16 durations",
    ),
];

fn rule_of(limit: &str) -> String {
    format!("{{key: k, rate_limit: {{{limit}}}}}")
}

#[test]
fn valid_limits_are_described_in_words() {
    for (limit, words) in VALID {
        let rules = load(&format!("- {}", rule_of(limit)));
        let description = rules.rules()[0].limits()[0].description();
        assert!(description.ends_with(words) && rules.warnings().is_empty(), "{description}");
    }
}

#[test]
fn a_faulty_limit_gets_one_error_that_names_the_cause() {
    for (limit, cause) in MALFORMED.into_iter().chain([
        ("concurrent: 4, lease: 500ms", "`lease` must be from 1s to 7d"),
        ("concurrent: 4, lease: soon", "in `lease`, expected a duration"),
        ("concurrent: 4, unlimited: true", "`concurrent` cannot be used with `unlimited`"),
        ("block_for: 1m, unlimited: true", "`block_for` cannot be used with `unlimited`"),
        ("block_for: 1m", "a limit needs `rate`"),
        ("rate: 5/s, block_for: 0s", "`block_for` must be from 1s to 366d"),
        ("rate: 5/s, block_for: [1m, 10M]", "a minute or a month"),
        ("rate: 5/s, block_for: [1m 10m 1h]", "write several blocks as a list"),
        ("rate: 5/s, block_for: '1m, 10m'", "write several blocks as a list"),
        ("rate: 5/s, block_for: [[1m]]", "in `block_for`, expected a duration"),
        ("rate: 5/s, block_for: 1m, forget_after: 2y", "`forget_after` must be from 0s to 366d"),
    ]) {
        assert_only_error(&rule_of(limit), cause);
    }
    for (fields, cause) in [
        ("rate_limit: [{concurrent: 1}, {concurrent: 2}]", "two `concurrent` limits with the same"),
        ("rate_limit: [{concurrent: 2}, {concurrent: 1, shadow_mode: true}]", "another `lease`"),
        ("quota_mode: true, rate_limit: {rate: 1/s, block_for: 1m}", "with `quota_mode`"),
        ("concurrent: 4", "`concurrent` belongs in `rate_limit`"),
    ] {
        assert_only_error(&format!("{{key: k, {fields}}}"), cause);
    }
}

#[test]
fn what_cannot_act_as_written_gets_one_warning() {
    let leased = |lease| format!("rate_limit: {{name: s, per: k, concurrent: 1, lease: {lease}}}");
    for (fields, cause) in [
        ("shadow_mode: true, rate_limit: {rate: 1/s, block_for: 1m}", "nothing in shadow mode"),
        ("rate_limit: {rate: 1/s, block_for: 1m, shadow_mode: true}", "nothing in shadow mode"),
        ("rate_limit: {rate: 1/s, block_for: [1m, 1h], forget_after: 0s}", "only the first"),
        (
            &format!("{}}}\n- {{key: k, value: v, {}", leased("1m"), leased("2m")),
            "`s` is concurrent with a lease of 2m here and concurrent with a lease of 1m at",
        ),
    ] {
        let found = warnings(&format!("- {{key: k, {fields}}}"));
        assert!(found.len() == 1 && found[0].contains(cause), "{fields}: {found:?}");
    }
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_schema_agrees_with_the_loader() {
    let folder = tempfile::tempdir().unwrap();
    let mut check = Command::new("check-jsonschema");
    check.arg("--schemafile").arg(repo_path("docs/rules.schema.json")).current_dir(&folder);
    for (number, (limit, _)) in VALID.iter().chain(&MALFORMED).enumerate() {
        let name = format!("rules-{number}.yaml");
        fs::write(folder.path().join(&name), file_of(&format!("- {}", rule_of(limit)))).unwrap();
        check.arg(name);
    }
    let complaints = run(&mut check).stdout;
    for (number, (limit, _)) in VALID.iter().chain(&MALFORMED).enumerate() {
        let is_refused = complaints.contains(&format!("rules-{number}.yaml"));
        assert_eq!(is_refused, number >= VALID.len(), "{limit}\n{complaints}");
    }
}
