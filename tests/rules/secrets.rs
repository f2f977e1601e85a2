//! `secret` on a rule.

use tollbar::descriptor::text::mask;

use super::{entries, file_of, find, load, load_all, matched};

const RULES: &str = "
- {key: tenant, value: hunter2, descriptors: [{key: user}]}
- {key: tenant, value: 't-*', secret: true, detailed_metric: true, rate_limit: {rate: 1/s}}
- {key: token_type, secret: false, value_to_metric: true, descriptors: [{key: cookie}]}
- {key: api_key, value: anonymous, secret: false}
- {key: api_key}";

/// `text` with each `<value>` as its mask.
fn hashed(text: &str) -> String {
    let pieces = text.split(['<', '>']).enumerate();
    pieces
        .map(|(at, piece)| if at % 2 == 1 { mask(piece.as_bytes()) } else { piece.into() })
        .collect()
}

#[test]
fn entries_are_masked_however_far_they_match() {
    let rules = load(RULES);
    for (domain, shown) in [
        ("d", "tenant=<t-1>"),
        ("d", "tenant=<no-rule>"),
        ("d", "tenant=<hunter2>,user=ann,extra=1"),
        ("d", "unknown=1,tenant=<t-1>,jwt=<abc>"),
        ("d", "token_type=basic,cookie=<abc>"),
        ("d", "token_type=basic,unknown=1"),
        ("d", "api_key=anonymous"),
        ("d", "api_key=<abc>"),
        ("other", "tenant=t-1,token_type=<basic>"),
    ] {
        let masked = rules.mask(domain.as_bytes(), &entries(&shown.replace(['<', '>'], "")));
        assert_eq!(masked.to_string(), hashed(shown));
        assert_eq!(rules.holds_a_mask(domain.as_bytes(), &masked.0), shown.contains('<'));
    }
}

#[test]
fn paths_and_metrics_follow_the_field() {
    let rules = load(RULES);
    assert_eq!(matched(&rules, "tenant=hunter2,user=ann"), hashed("tenant_<hunter2>.user"));
    assert_eq!(matched(&rules, "api_key=anonymous"), "api_key_anonymous");
    for (descriptor, path) in
        [("tenant=t-1", "tenant_<t-1>"), ("token_type=basic", "token_type_basic")]
    {
        let detailed = rules.detailed_path(find(&rules, descriptor).unwrap(), &entries(descriptor));
        assert_eq!(detailed, Some(hashed(path)));
    }
    assert!(!format!("{rules:?}").contains("hunter2"));
}

#[test]
fn diagnostics_hide_a_value_that_any_file_calls_secret() {
    for field in ["secret: true", "secert: yes"] {
        let faulty = file_of("- {key: tenant, value: hunter2, oops: 1}");
        let report = load_all(&[&faulty, &file_of(&format!("- {{key: tenant, {field}}}"))]);
        let report = report.unwrap_err().to_string();
        assert!(report.contains("oops") && !report.contains("hunter2"), "{report}");
    }
}
