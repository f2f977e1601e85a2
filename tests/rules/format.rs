//! What valid rule files mean.

use serde_json::json;
use tollbar::algorithm::Algorithm;
use tollbar::rules::{self, OnStoreFailure, Options, Pacing, SourceFile, Spelling};

use super::{file_of, find, load, load_all, matched};

#[test]
fn each_way_of_writing_a_limit_has_its_defaults() {
    for (limit, words, most) in [
        ("rate: 5/s", "5 per second, in bursts of up to 5 (token bucket)", 10),
        ("rate: 5/s, burst: 2_0", "5 per second, in bursts of up to 20 (token bucket)", 25),
        ("rate: 5/s, queue: 0", "5 per second, evenly spaced, with up to 0 waiting in tollbar", 6),
        ("rate: 5/s, algorithm: Leaky-Bucket, pacing: proxy", "up to 5 waiting in Envoy", 11),
        ("rate: 100/10s, algorithm: sliding_window", "100 in any 10 seconds", 100),
        ("rate: 0/s, burst: 5", "refuses everything", 0),
        ("unit: MINUTE, requests_per_unit: 60", "60 per minute, reset at each boundary", 120),
        (
            "unit: week, requests_per_unit: '0x10', burst: 1",
            "16 per week, in bursts of up to 1",
            17,
        ),
        ("unit: day, requests_per_unit: 30000000000", "30000000000 per day", 60_000_000_000),
    ] {
        let rules = load(&format!("- {{key: k, rate_limit: {{{limit}}}}}"));
        let read = &rules.rules()[0].limits()[0];
        assert!(read.description().contains(words), "{limit}: {}", read.description());
        assert_eq!(read.most_in_one_period(), most, "{limit}");
        assert_eq!(read.spelling == Spelling::Rate, limit.starts_with("rate"));
        assert!(rules.warnings().is_empty(), "{}", rules.warnings());
    }
}

#[test]
fn the_default_algorithm_touches_only_upstreams_spelling() {
    let text =
        file_of("- {key: k, rate_limit: [{rate: 1/s}, {unit: second, requests_per_unit: 1}]}");
    let options = Options { default_algorithm: Algorithm::SlidingWindow };
    let rules = rules::load(&[SourceFile { name: "f".into(), text }], options).unwrap();
    let algorithms: Vec<_> =
        rules.rules()[0].limits().iter().map(|it| it.limit.algorithm).collect();
    assert_eq!(algorithms, [Algorithm::TokenBucket, Algorithm::SlidingWindow]);
}

#[test]
fn modes_names_and_metadata_reach_the_rule() {
    let rules = load(
        "
        - {key: base, rate_limit: {name: base, rate: 1/s}}
        - key: k
          shadow_mode: yes
          quota_mode: True
          metadata: {tier: gold, weights: [1, -2, 0.5, '3'], on: true, none: ~}
          rate_limit:
            - {rate: 1/s, queue: 1, pacing: proxy, on_store_failure: deny}
            - {name: plan, rate: 9/day, overdraft: false, replaces: [{name: base}]}",
    );
    let rule = find(&rules, "k=1").unwrap();
    assert!(rule.shadow && rule.quota);
    assert_eq!(rule.replaces, [std::sync::Arc::<str>::from("base")]);
    let metadata = json!({"tier": "gold", "weights": [1, -2, 0.5, "3"], "on": true, "none": null});
    assert_eq!(rule.metadata.as_ref(), metadata.as_object());
    let [paced, plan] = rule.limits() else { panic!("two limits") };
    assert_eq!((paced.pacing, paced.on_store_failure), (Pacing::Proxy, Some(OnStoreFailure::Deny)));
    assert_eq!((paced.overdraft, plan.overdraft), (None, Some(false)));
    assert_eq!(plan.name.as_deref(), Some("plan"));
}

#[test]
fn shadow_mode_in_a_limit_shadows_that_limit_only_beside_rate() {
    let rules = load(
        "- {key: k, rate_limit: [{rate: 9/s}, {rate: 1/min, shadow_mode: true},
            {unit: day, requests_per_unit: 1, shadow_mode: true}]}",
    );
    let rule = &rules.rules()[0];
    let shadows: Vec<_> = rule.limits().iter().map(|limit| limit.shadow).collect();
    assert_eq!((rule.shadow, shadows), (false, vec![false, true, false]));
    assert!(rule.limits()[1].description().ends_with("in shadow mode"));
}

#[test]
fn a_comment_needs_no_space_after_a_quote_or_a_bracket() {
    let rules = load(
        r##"
- key: "a"# it's "#1"
  value: '#x'#y
- {key: b, value: "c'#d"}# note
- key: it's'#1
  value: "e"#"##,
    );
    let paths: Vec<_> = rules.rules().iter().map(|rule| &*rule.path).collect();
    assert_eq!(paths, ["a_#x", "b_c'#d", "it's'#1_e"]);
}

#[test]
fn a_value_is_text_as_written() {
    for value in
        ["007", "1.10", "true", "no", "0x1F", "1e3", "2027-01-02", "12:30", "'null'", "' a '"]
    {
        let rules = load(&format!("- key: k\n  value: {value}"));
        let text = value.trim_matches('\'');
        assert_eq!(matched(&rules, &format!("k={text}")), format!("k_{text}"));
    }
    for empty in ["", "''", "~"] {
        assert_eq!(matched(&load(&format!("- key: k\n  value: {empty}")), "k=any"), "k");
    }
}

#[test]
fn anchors_merges_and_documents_work_however_the_file_was_saved() {
    let text = "\
# Shared limits, é.
x-slow: &slow {rate: 1/min, burst: 2}
x-fast: &fast {rate: 9/s, name: fast}
domain: d
descriptors:
  - {key: alias, rate_limit: *slow}
  - key: merged
    rate_limit:
      burst: 3
      <<: [*slow, *fast]
---
---
x-nothing: here
---
domain: d
descriptors: [{key: later}]
";
    for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let rules = load_all(&[&saved, "", "# nothing\n", &file_of("- key: elsewhere")]).unwrap();
        assert!(rules.warnings().is_empty(), "{}", rules.warnings());
        let origins: Vec<_> = rules.rules().iter().map(|rule| rule.origin.to_string()).collect();
        assert_eq!(origins, ["1.yaml:6", "1.yaml:7", "1.yaml:16", "4.yaml:3"]);
        assert_eq!(rules.domains().len(), 1);
        let merged = &find(&rules, "merged=1").unwrap().limits()[0];
        assert_eq!(merged.description(), "1 per minute, in bursts of up to 3 (token bucket)");
        assert_eq!(merged.name.as_deref(), Some("fast"));
    }
}

#[test]
fn the_demo_and_the_manuals_examples_load_without_warnings() {
    let manual = concat!(
        include_str!("../../docs/rules.md"),
        include_str!("../../docs/in-flight.md"),
        include_str!("../../docs/blocks.md"),
    );
    let examples = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    for text in examples.chain([rules::DEMO]) {
        let rules = load_all(&[text]).unwrap_or_else(|errors| panic!("{errors}"));
        assert!(rules.warnings().is_empty() && !rules.rules().is_empty(), "{text}");
    }
}
