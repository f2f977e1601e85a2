//! Warnings about rules that cannot do what they seem to.

use tollbar::rules::{Options, SourceFile, load_as_compat};

use super::{file_of, load};

pub fn warnings(rules: &str) -> Vec<String> {
    let rules = load(rules);
    let shown = rules.warnings().shown.iter();
    shown.map(|it| format!("{}: {}", it.location.line.unwrap(), it.message)).collect()
}

#[test]
fn a_pattern_that_an_earlier_one_always_hides_is_named() {
    for (earlier, later, is_hidden) in [
        ("cidr: 10.0.0.0/8", "cidr: 10.6.6.0/24", true),
        ("cidr: 10.0.0.0/8", "cidr: [10.6.6.0/24, 11.0.0.0/24]", false),
        ("cidr: 10.6.6.0/24", "cidr: 10.0.0.0/8", false),
        ("cidr: 10.0.0.0/8", "value: 10.6.6.6", false),
        ("value: '/api/*'", "value: '/api/*/admin/*'", true),
        ("value: '/api/*/x'", "value: '/api/*'", false),
        ("value: '*'", "cidr: 10.0.0.0/8", true),
        ("value: '/api/*'", "regex: '^/api/v[0-9]+'", true),
        ("value: '/api/*'", "regex: '/api/v[0-9]+'", false),
        ("regex: '(?i)bot'", "regex: 'Googlebot/[0-9]'", true),
        ("regex: '(?i)bot'", "value: '*Bot*'", true),
        ("regex: 'bot$'", "regex: 'Googlebot'", false),
        ("regex: '^a+$'", "regex: '^[ab]+$'", false),
    ] {
        let found = warnings(&format!("- {{key: k, {earlier}}}\n- {{key: k, {later}}}"));
        assert_eq!(found.len(), usize::from(is_hidden), "{earlier}, {later}: {found:?}");
        assert!(
            found.iter().all(|it| it.starts_with("4: this rule never") && it.ends_with("1.yaml:3"))
        );
    }
}

#[test]
fn each_surprise_gets_one_warning() {
    for (rule, cause) in [
        ("key: path, value: '^/api/.*$'", "write `regex`"),
        ("key: path, value: '/api/.*'", "write `regex`"),
        ("key: path, value: '/v[0-9]+/x'", "write `regex`"),
        ("key: method, value: '(GET|POST)'", "write `regex`"),
        ("key: remote_address, value: 10.0.0.0/8", "write `cidr`"),
        ("key: client_ip, value: 'fd00::/8'", "write `cidr`"),
        ("key: plan, value: free\u{a0}", "U+00A0"),
        ("key: pl\u{200b}an", "U+200B"),
        ("key: plan, value: \"free\\n\"", "U+000A"),
        ("key: plan, value: “free”", "curly quotes"),
        ("key: x-*", "envoyproxy/ratelimit takes it as a wildcard"),
        ("key: k, rate_limit: {rate: 1000/month}", "up to 2000 in one period"),
    ] {
        let found = warnings(&format!("- {{{rule}}}"));
        assert!(found.len() == 1 && found[0].contains(cause), "{rule}: {found:?}");
    }
}

#[test]
fn honest_rules_get_none() {
    for rule in [
        "key: host, value: 'api.*'",
        "key: path, value: '/files/*.tar.gz'",
        "key: agent, value: 'curl (x86; a|b) [en]'",
        "key: masked_remote_address, value: 10.0.0.0/8",
        "key: city, value: 'São Paulo हिन्दी'",
        "key: route/0/*, value: route/0/*",
        "key: k, rate_limit: {rate: 1000/month, algorithm: token_bucket}",
        "key: k, rate_limit: {rate: 1000/month, burst: 50}",
        "key: k, rate_limit: {unit: month, requests_per_unit: 1000}",
    ] {
        assert_eq!(warnings(&format!("- {{{rule}}}")), [""; 0], "{rule}");
    }
}

#[test]
fn a_rule_that_counts_on_joined_text_is_named_only_in_a_file_of_envoyproxy_ratelimit() {
    for (rule, is_joined) in [
        ("key: generic_key_foo, value: bar", true),
        ("key: generic_key_foo, value: 'b*', rate_limit: {unit: day, requests_per_unit: 1}", true),
        ("key: generic_key_foo, value: bar, rate_limit: {rate: 1/s}", false),
        ("key: generic_key_foo", false),
        ("key: generic_key, value: foo_bar", false),
        ("key: user_type, value: paid_up", false),
    ] {
        let rule = format!("- {{key: user}}\n- {{{rule}}}");
        let file = SourceFile { name: "f".into(), text: file_of(&rule) };
        let rules = load_as_compat(&[file], Options::default()).unwrap();
        let found = &rules.warnings().shown;
        assert_eq!(found.len(), usize::from(is_joined), "{rule}");
        assert!(found.iter().all(|it| it.message.contains("`generic_key=foo_...`")));
        assert!(warnings(&rule).is_empty());
    }
}
