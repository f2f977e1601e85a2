//! What faulty rule files are told.

use super::{errors, file_of, find, load, load_all};

#[test]
fn every_error_in_every_file_shows_with_its_place() {
    let first =
        file_of("- key: é\n  rate_limit: {name: é, rate: 5/s, brust: 2}\n- kye: b\n- key: c");
    let report = load_all(&[&first, "domain: [", &file_of("- key: c")]).unwrap_err();
    let places: Vec<_> = report.shown.iter().map(|it| it.location.to_string()).collect();
    assert_eq!(places, ["1.yaml:4:36", "1.yaml:5:3", "2.yaml:1:9", "3.yaml:3:3"], "{report}");
    let text = report.to_string();
    for expected in [
        "unknown field `brust`: did you mean `burst`?",
        "4 |   rate_limit: {name: é, rate: 5/s, brust: ...}",
        "did you mean `key`?",
        "invalid YAML",
        "first written at 1.yaml:6:3",
    ] {
        assert!(text.contains(expected), "{expected}\n{text}");
    }
    assert!(!text.contains('\x1b') && report.for_terminal(true).contains('\x1b'));
}

pub fn assert_only_error(rule: &str, cause: &str) {
    let report = errors(&format!("- {rule}"));
    assert!(report.errors == 1 && report.shown[0].message.contains(cause), "{rule}\n{report}");
}

#[test]
fn a_faulty_rule_gets_one_error_that_names_the_cause() {
    for (rule, cause) in [
        ("{value: v}", "`key` is missing"),
        ("just text", "must be a mapping"),
        ("{key: [a]}", "`key` must be text"),
        ("{key: k, descriptors: {key: j}}", "must be a list"),
        ("{key: k, value: v, regex: r}", "only one of"),
        ("{key: k, regex: 'a(b'}", "invalid regex: unclosed group"),
        ("{key: k, regex: ''}", "`regex` is empty"),
        ("{key: k, cidr: []}", "`cidr` is empty"),
        ("{key: k, cidr: 10.0.0.0/33}", "address or subnet"),
        ("{key: k, ip_prefix: {v4: 33}}", "from 0 to 32"),
        ("{key: k, share_threshold: true}", "needs a `value` with `*`"),
        ("{key: k, regex: a, share_threshold: true, ip_prefix: {v4: 8}}", "no effect"),
        ("{key: k, shadow_mode: maybe}", "true or false"),
        ("{key: k, rate: 5/s}", "`rate` belongs in `rate_limit`"),
        ("{key: k, metadata: text}", "must be a mapping"),
        ("{key: k, <<: text}", "`<<` takes a mapping"),
        ("{key: k, rate_limit: []}", "list of limits is empty"),
        ("{key: k, rate_limit: [{rate: 1/min}, {rate: 2/60s}]}", "share one bucket"),
        ("{key: k, rate_limit: [{rate: 1/s}, {unlimited: true}]}", "cannot be listed"),
        ("&loop {key: k, descriptors: [*loop]}", "inside its own anchor"),
    ] {
        assert_only_error(rule, cause);
    }
}

#[test]
fn a_faulty_limit_gets_one_error_that_names_the_cause() {
    for (limit, cause) in [
        ("", "a limit needs"),
        ("requests_per_unit: 5", "a limit needs"),
        ("rate: 5/s, unit: second", "either `rate`"),
        ("rate: 5/11y", "1 ms to 10 years"),
        ("unit: secnod, requests_per_unit: 5", "did you mean `second`?"),
        ("unit: second, requests_per_unit: -1", "whole number"),
        ("unit: second, requests_per_unit: 1.5", "whole number"),
        ("unit: second, unlimited: true", "cannot be used with `unlimited`"),
        ("rate: 5/s, quota_mode: true", "belongs in an item of `descriptors`"),
        ("rate: 5/s, descriptors: []", "belongs in an item of `descriptors`"),
        ("rate: 5/s, burst: 2, burst: 3", "`burst` is set twice"),
        ("rate: 5/s, burst: 0", "`burst` must be from 1"),
        ("rate: 5/s, burst: 2, algorithm: fixed_window", "`burst` is for a token_bucket"),
        ("rate: 5/s, burst: 2, queue: 2", "`burst` is for a token_bucket"),
        ("rate: 5/s, queue: 2, algorithm: token_bucket", "`queue` is for a leaky_bucket"),
        ("rate: 5/s, pacing: hold", "`pacing` is for a leaky_bucket"),
        ("rate: 5/s, pacing: hold, algorithm: leaky", "did you mean `leaky_bucket`?"),
        ("rate: 5/s, on_store_failure: open", "one of local, allow, deny, error"),
        ("rate: 5/s, name: a, replaces: [{name: a}]", "its own limit"),
        ("rate: 5/s, replaces: [{name: ''}]", "needs a `name`"),
    ] {
        assert_only_error(&format!("{{key: k, rate_limit: {{{limit}}}}}"), cause);
    }
}

#[test]
fn a_faulty_document_is_told_the_cause() {
    for (text, cause) in [
        ("descriptors: []", "`domain` is missing"),
        ("```yaml\ndomain: d\n```", "Markdown"),
        ("x-alert: '{{ $value }}'\n\ndomain: a: b", "invalid YAML"),
        ("- a", "must be a mapping"),
        ("domain:\u{a0}d\ndescriptors: []", "line 1 has a no-break space"),
    ] {
        let report = load_all(&[text]).unwrap_err().to_string();
        assert!(report.contains(cause), "{report}");
    }
}

#[test]
fn what_upstream_accepts_and_ignores_is_a_warning() {
    for (fields, cause) in [
        ("rate_limit: {unit: day, requests_per_unit: 1, shadow_mode: true}", "is ignored here"),
        ("rate_limit: {unit: day, requests_per_unit: 1, quota_mode: true}", "is ignored here"),
        ("unit: second", "it belongs in `rate_limit`"),
        ("shadow_mode: true", "ignored without `rate_limit`"),
        ("rate_limit: ~", "limits nothing"),
        ("rate_limit: {unlimited: true, requests_per_unit: 5}", "ignored with `unlimited`"),
        ("rate_limit: {unit: second}", "refuses everything"),
        ("rate_limit: {unit: second, requests_per_unit: 010}", "octal, so this is 8"),
        ("rate_limit: {rate: 1/s, replaces: [{name: gone}]}", "no limit is named `gone`"),
        ("value: old, value: v", "set again below"),
        ("value: null", "matches any value"),
    ] {
        let rules = load(&format!("- {{key: k, {fields}}}"));
        let warnings = rules.warnings();
        assert!(warnings.warnings == 1 && warnings.to_string().contains(cause), "{warnings}");
        assert!(!find(&rules, "k=v").unwrap().shadow || fields == "shadow_mode: true");
    }
}

#[test]
fn a_secret_is_quoted_only_for_the_terminal() {
    for rules in [
        "- {key: api_key, value: hunter2, rate_limit: {rate: bad}}",
        "- {key: api_key, value: hunter2}\n- {value: hunter2, key: api_key}",
        "- {key: X-Auth-Token, vlaue: hunter2}",
        "- {kye: api_key, value: hunter2}",
        "- {api_key: hunter2}",
        "- {key: api_key, value:hunter2}",
        "- {key: api_key, value: a,hunter2}",
        "- {key: api_key, value: [hunter2]}",
        "- {key: api_key, regex: 'hunter2('}",
        "- {key: api_key, value: 'hunter2}",
        "- {key: api_key, rate_limit: {value: hunter2}}",
        "- {key: api_key, oops: 1} # was hunter2",
        "- {key: user, metadata: {password: hunter2}, oops: 1}",
        "- &base {key: secret}\n- {<<: *base, value: hunter2, oops: 1}",
        "- {key: user, value: &s hunter2, oops: 1}\n- {key: password, value: *s}",
        &format!("- {{key: api_key, value: {}, oops: 1}}", "hunter2".repeat(100)),
    ] {
        let report = errors(rules);
        let public = format!("{report} {report:?} {}", serde_json::to_string(&report).unwrap());
        assert!(!public.contains("hunter2"), "{public}");
        assert!(report.for_terminal(false).contains("hunter2"), "{rules}");
    }
    assert!(errors("- {key: user, value: ann, oops: 1}").to_string().contains("value: ann"));
    assert!(!format!("{:?}", load("- {key: api_key, value: hunter2}")).contains("hunter2"));
}

#[test]
fn a_flood_of_errors_is_counted_and_a_repeated_one_shown_once() {
    let on_one_line: String = (0..5_000).map(|n| format!("{{key: k{n}, oops: 1}}, ")).collect();
    let report = errors(&format!("  [{on_one_line}]"));
    assert_eq!((report.errors, report.shown.len()), (5_000, 100));
    let text = report.to_string();
    assert!(text.ends_with("4900 more not shown") && text.len() < 100_000);

    let aliases: String = (0..50).map(|n| format!("- {{key: k{n}, rate_limit: *bad}}\n")).collect();
    assert_eq!(errors(&format!("- {{key: k, rate_limit: &bad {{rate: 5}}}}\n{aliases}")).errors, 1);
}

#[test]
fn damaged_files_never_panic() {
    let rng = &mut fastrand::Rng::with_seed(7);
    let pieces =
        ["é", "\r", "\n", "\t", "*a", "&a ", "<<: ", "{", "]", "'", "#", "- ", "|", "? ", ""];
    let mut refused = 0;
    for _ in 0..2_000 {
        let mut text = tollbar::rules::DEMO.to_owned();
        for _ in 0..rng.usize(1..4) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..4));
            text.replace_range(start..end, rng.choice(pieces).unwrap());
        }
        if let Err(report) = load_all(&[&text]) {
            assert!(report.to_string().contains("1.yaml:"), "{text}");
            assert!(report.for_terminal(false).contains("1.yaml:"), "{text}");
            refused += 1;
        }
    }
    assert!(refused > 500, "{refused}");
}
