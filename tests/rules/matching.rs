//! Which rule a descriptor takes, which bucket, and which name in metrics.

use tollbar::descriptor::{DescriptorId, Entry};
use tollbar::rules::{Ending, MatchKind, Policy};

use super::{entries, find, identity, load, matched};

fn assert_matches(descriptors: &str, cases: &[(&str, &str)]) {
    let rules = load(descriptors);
    for (descriptor, path) in cases {
        assert_eq!(matched(&rules, descriptor), *path, "{descriptor}");
    }
}

#[test]
fn exact_comes_first_then_patterns_in_file_order_then_the_bare_key() {
    assert_matches(
        "[{key: k}, {key: k, regex: '7$'}, {key: k, value: '10.*'}, {key: k, cidr: 10.0.0.0/7},
          {key: k, value: 10.0.0.17}, {key: k, value: '10.1*'}]",
        &[
            ("k=10.0.0.17", "k_10.0.0.17"),
            ("k=10.0.0.7", "k_7$"),
            ("k=10.1.0.1", "k_10.*"),
            ("k=11.0.0.1", "k_10.0.0.0/7"),
            ("k=10.1*", "k_10.1*"),
            ("k=other", "k"),
            ("k=", "k"),
            ("K=other", "-"),
        ],
    );
}

#[test]
fn only_a_rule_at_full_depth_applies_and_nothing_is_retried() {
    assert_matches(
        "
        - {key: a, descriptors: [{key: b}]}
        - {key: a, value: x, descriptors: [{key: c}]}",
        &[
            ("a=1", "a"),
            ("a=1,b=2", "a.b"),
            ("a=x,c=2", "a_x.c"),
            ("a=x,b=2", "-"),
            ("a=1,b=2,c=3", "-"),
            ("b=2,a=1", "-"),
        ],
    );
    let rules = load("[{key: a}]");
    assert!(rules.find(rules.domain(b"d").unwrap(), &[]).is_none());
    assert!(rules.domain(b"other").is_none());
}

#[test]
fn entries_that_join_to_the_same_text_stay_apart() {
    let rules = load("[{key: a, value: b_c}, {key: a_b, value: c}]");
    assert_eq!(find(&rules, "a=b_c").unwrap().index, 0);
    assert_eq!(find(&rules, "a_b=c").unwrap().index, 1);
    assert_ne!(identity(&rules, "a=b_c"), identity(&rules, "a_b=c"));
}

#[test]
fn a_bare_key_takes_the_entry_that_joins_to_it_unless_rate_is_involved() {
    assert_matches(
        "[{key: generic_key}, {key: generic_key_foo}, {key: plan_free, rate_limit: {rate: 1/s}},
          {key: user, rate_limit: {rate: 1/s}}, {key: user_vip}]",
        &[
            ("generic_key=foo", "generic_key_foo"),
            ("generic_key_foo=any", "generic_key_foo"),
            ("generic_key=bar", "generic_key"),
            ("plan=free", "-"),
            ("user=vip", "user"),
        ],
    );
}

#[test]
fn a_value_can_be_exempted_unlimited_or_blocked() {
    let rules = load(
        "
        - {key: ip, rate_limit: {unit: second, requests_per_unit: 10}}
        - {key: ip, value: friend}
        - {key: ip, value: partner, rate_limit: {unlimited: true}}
        - {key: ip, value: foe, rate_limit: {unit: second, requests_per_unit: 0}}",
    );
    assert_eq!(find(&rules, "ip=anyone").unwrap().limits()[0].limit.count, 10);
    assert!(matches!(find(&rules, "ip=friend").unwrap().policy, Policy::Exempt));
    assert!(matches!(find(&rules, "ip=partner").unwrap().policy, Policy::Unlimited { .. }));
    assert_eq!(find(&rules, "ip=foe").unwrap().limits()[0].limit.room(), 0);
}

#[test]
fn a_star_stands_anywhere_for_any_text() {
    assert_matches(
        "[{key: k, value: 'ab*ba'}, {key: k, value: '/v*/u/*/x'}, {key: k, value: '*.png'}]",
        &[
            ("k=abba", "k_ab*ba"),
            ("k=aba", "-"),
            ("k=/v2/u/a/b/x", "k_/v*/u/*/x"),
            ("k=/v2/u/x", "-"),
            ("k=.png", "k_*.png"),
            ("k=a.png?", "-"),
        ],
    );
}

#[test]
fn a_regex_searches_bytes_and_its_dot_takes_any() {
    let rules = load("[{key: k, regex: 'a.z'}, {key: k, regex: '^é$'}]");
    for (value, index) in [
        (&b"--a\xffz--"[..], Some(0)),
        (b"a\nz", Some(0)),
        ("é".as_bytes(), Some(1)),
        (b"az", None),
    ] {
        let rule = rules.find(rules.domain(b"d").unwrap(), &[Entry::new("k", value)]);
        assert_eq!(rule.map(|rule| rule.index), index, "{value:?}");
    }
}

#[test]
fn cidr_reads_addresses_subnets_and_mapped_addresses() {
    let private = "k_10.0.0.0/8,fd00::/8";
    assert_matches(
        "[{key: k, cidr: [10.0.0.0/8, 'fd00::/8']}, {key: k, cidr: '::ffff:1.2.3.0/120'}]",
        &[
            ("k=10.9.9.9", private),
            ("k=10.9.0.0/16", private),
            ("k=::ffff:10.0.0.1", private),
            ("k=FD00::1", private),
            ("k=1.2.3.4", "k_::ffff:1.2.3.0/120"),
            ("k=10.0.0.0/7", "-"),
            ("k=ten", "-"),
        ],
    );
}

#[test]
fn each_value_has_its_own_bucket_whichever_rule_takes_it() {
    for rule in ["{key: u}", "{key: u, value: ann}", "{key: u, value: 'a*'}", "{key: u, regex: n}"]
    {
        let rules = load(&format!("- {rule}"));
        assert_eq!(identity(&rules, "u=ann"), DescriptorId::of(b"d", &entries("u=ann")), "{rule}");
    }
}

#[test]
fn share_threshold_groups_its_own_level_wherever_the_rule_moves() {
    let shared = "- {key: f, value: 'img/*', share_threshold: true, descriptors: [{key: u}]}";
    let (rules, moved) = (load(shared), load(&format!("- {{key: other}}\n{shared}")));
    assert_eq!(identity(&rules, "f=img/a"), identity(&rules, "f=img/*"));
    assert_eq!(identity(&rules, "f=img/a,u=1"), identity(&moved, "f=img/b,u=1"));
    assert_ne!(identity(&rules, "f=img/a,u=1"), identity(&rules, "f=img/a,u=2"));

    let subnets = |list| load(&format!("- {{key: k, cidr: [{list}], share_threshold: true}}"));
    assert_eq!(
        identity(&subnets("1.0.0.0/8, 2.0.0.0/8"), "k=1.1.1.1"),
        identity(&subnets("2.0.0.0/8, 1.0.0.0/8"), "k=2.2.2.2"),
    );
}

#[test]
fn ip_prefix_gives_a_subnet_one_bucket() {
    let rules = load(
        "
        - {key: net, ip_prefix: {v4: 24, v6: 64}, descriptors: [{key: u}]}
        - {key: host, ip_prefix: {v6: 64}}",
    );
    for (one, other, same) in [
        ("net=1.2.3.4", "net=1.2.3.200", true),
        ("net=1.2.3.4", "net=::ffff:1.2.3.9", true),
        ("net=1.2.3.4", "net=1.2.3.0/25", true),
        ("net=1.2.3.4,u=a", "net=1.2.3.5,u=a", true),
        ("net=2001:db8::1", "net=2001:DB8:0:0:ffff::", true),
        ("net=1.2.3.4", "net=1.2.4.4", false),
        ("net=2001:db8::1", "net=2001:db8:0:1::1", false),
        ("net=junk", "net=more", false),
    ] {
        assert_eq!(identity(&rules, one) == identity(&rules, other), same, "{one} {other}");
    }
    let own_rule = DescriptorId::of(b"d", &entries("host=1.2.3.4"));
    assert_eq!(identity(&rules, "host=::ffff:1.2.3.4"), own_rule);
}

#[test]
fn metrics_name_the_values_that_the_rules_ask_for() {
    let rules = load(
        "
        - {key: plain}
        - {key: all, descriptors: [{key: api_key, detailed_metric: true}]}
        - key: route
          value_to_metric: true
          descriptors: [{key: method}, {key: file, value: 'a*'}]
        - key: shared
          value: 'a*'
          share_threshold: true
          value_to_metric: true
          descriptors: [{key: u, detailed_metric: true}]",
    );
    let secret =
        format!("all_x.api_key_{}", tollbar::descriptor::text::masked(b"api_key", b"hunter2"));
    for (descriptor, path) in [
        ("plain=x", None),
        ("all=x", None),
        ("all=x,api_key=hunter2", Some(&*secret)),
        ("all=,api_key=", Some("all_.api_key_")),
        ("route=r,method=GET", Some("route_r.method")),
        ("route=r,file=abc", Some("route_r.file_a*")),
        ("shared=abc", Some("shared_a*")),
        ("shared=abc,u=ann", Some("shared_a*.u_ann")),
    ] {
        let detailed = rules.detailed_path(find(&rules, descriptor).unwrap(), &entries(descriptor));
        assert_eq!(detailed.as_deref(), path, "{descriptor}");
    }
}

#[test]
fn a_trace_tells_where_matching_stopped_and_what_was_near() {
    let rules = load(
        "
        - {key: plan, value: free}
        - {key: plan, value: 'pro*', descriptors: [{key: region}, {key: user}]}",
    );
    let tell = |domain: &str, descriptor| {
        let trace = rules.trace(domain.as_bytes(), &entries(descriptor));
        let ending = match trace.ending {
            Ending::UnknownDomain { nearest } => format!("domain {}", nearest.unwrap().name),
            Ending::Matched(rule) => format!("matched {}", rule.origin),
            Ending::TooShort { nearest } => format!("short of {}", nearest.path),
            Ending::TooLong { nearest } => format!("past {}", nearest.path),
            Ending::NoRule { nearest } => format!("near {}", nearest.unwrap().path),
        };
        (trace.steps.iter().map(|step| step.by).collect::<Vec<_>>(), ending)
    };
    use MatchKind::{AnyValue, Exact, Wildcard};
    assert_eq!(
        tell("d", "plan=pro2,user=a"),
        (vec![Wildcard, AnyValue], "matched 1.yaml:4".into())
    );
    assert_eq!(tell("d", "plan=pro,usr=a"), (vec![Wildcard], "near plan_pro*.user".into()));
    assert_eq!(tell("d", "plan=PRO"), (vec![], "near plan_pro*".into()));
    assert_eq!(tell("d", "plan=pro"), (vec![Wildcard], "short of plan_pro*.region".into()));
    assert_eq!(tell("d", "plan=free,user=a"), (vec![Exact], "past plan_free".into()));
    assert_eq!(tell("D", "plan=free"), (vec![], "domain d".into()));
}
