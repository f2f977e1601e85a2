//! Large honest rule sets load, and those past a stated limit are refused.

use tollbar::descriptor::Entry;

use super::{errors, file_of, find, lines, load, load_all, matched};

fn assert_refused(text: &str, cause: &str) {
    let report = load_all(&[text]).unwrap_err().to_string();
    assert!(report.contains(cause), "{report}");
}

#[test]
fn one_anchor_serves_100_000_rules() {
    let users = lines(100_000, |n| format!("- {{key: u, value: {n}, rate_limit: *plan}}"));
    let rules = load(&format!("- {{key: u, rate_limit: &plan {{rate: 7/s}}}}\n{users}"));
    let rule = find(&rules, "u=99999").unwrap();
    assert_eq!((&*rule.path, rule.limits()[0].limit.count), ("u_99999", 7));
}

#[test]
fn a_thousand_patterns_keep_their_order_on_long_values() {
    let rules = load(&lines(1_000, |n| match n % 3 {
        0 => format!("- {{key: k, value: '*<{n}>*'}}"),
        1 => format!("- {{key: k, regex: '<{n}>'}}"),
        _ => format!("- {{key: k, cidr: 10.{}.{}.0/24}}", n / 256, n % 256),
    }));
    let padding = "<x>".repeat(20_000);
    assert_eq!(matched(&rules, &format!("k={padding}")), "-");
    assert_eq!(matched(&rules, &format!("k=<999>{padding}<997><994>")), "k_<994>");
    assert_eq!(matched(&rules, &format!("k=<997>{padding}<996>")), "k_*<996>*");
    assert_eq!(matched(&rules, "k=10.3.230.1"), "k_10.3.230.0/24");
}

#[test]
fn a_regex_too_large_for_a_dfa_still_matches() {
    let rules = load(&lines(8, |n| format!("- {{key: k, regex: 'a.{{20}}{n}'}}")));
    let rng = &mut fastrand::Rng::with_seed(3);
    let noise: String = (0..20_000).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
    for (tail, index) in [("6", Some(6)), ("", None), ("65", Some(5))] {
        let entry = Entry::new("k", format!("{noise}{}{tail}", "a".repeat(22)));
        assert_eq!(rules.find(&rules.domains()[0], &[entry]).map(|rule| rule.index), index);
    }
}

#[test]
fn rules_nest_32_deep_and_no_deeper() {
    let nested = |depth| "[{key: k, descriptors: ".repeat(depth) + "[]" + &"}]".repeat(depth);
    assert!(find(&load(&nested(32)), &["k=v"; 32].join(",")).is_some());
    for depth in [33, 100, 100_000] {
        let report = errors(&nested(depth)).to_string();
        assert!(report.contains("at most 32 deep"), "{depth}: {report}");
    }
    let merges = lines(500, |n| format!("x-{}: &m{} {{<<: *m{n}}}", n + 1, n + 1));
    assert_refused(&format!("x-0: &m0 {{}}\n{merges}"), "nested too deep");
}

#[test]
fn alias_bombs_are_refused_before_they_expand() {
    let layers = lines(30, |n| format!("x-{}: &a{} [*a{n}, *a{n}, *a{n}]", n + 1, n + 1));
    assert_refused(&format!("x-0: &a0 [a]\n{layers}"), "100 times larger");
    let copies = "*big, ".repeat(100);
    assert_refused(&format!("x-a: &big {}\nx-b: [{copies}]", "a".repeat(1 << 20)), "64 MiB");
}

#[test]
fn too_many_rules_are_refused_before_any_is_read() {
    let thousand = format!("x-a: &a [{}]\n", "{},".repeat(1_000));
    let padding = format!("x-b: [{}]\n", "0,".repeat(10_000));
    let rules = lines(1_000, |_| "- {descriptors: *a}".into());
    let report = load_all(&[&format!("{padding}{thousand}{}", file_of(&rules))]).unwrap_err();
    assert_eq!(report.to_string(), "error: 1.yaml: there may be at most 1000000 rules");
}

#[test]
fn metadata_is_counted_with_its_aliases_expanded() {
    let thousand = format!("x-a: &a {{list: [{}]}}\n", "{},".repeat(1_000));
    let padding = format!("x-b: [{}]\n", "0,".repeat(10_000));
    let rules = lines(1_000, |n| format!("- {{key: k{n}, metadata: *a}}"));
    assert_refused(&format!("{padding}{thousand}{}", file_of(&rules)), "all `metadata` may hold");
}

#[test]
fn a_list_of_limits_is_read_no_further_than_its_bound() {
    let report = errors(&format!("- {{key: k, rate_limit: [{}{{typo: 1}}]}}", "{},".repeat(33)));
    assert!(report.errors == 1 && report.to_string().contains("at most 32 limits"), "{report}");
}

#[test]
fn too_much_text_and_huge_regexes_are_refused() {
    assert_refused(&"#".repeat((64 << 20) + 1), "larger than 64 MiB");
    for (regex, cause) in
        [("((a{999}){999}){999}".into(), "more than 1 MiB"), ("a".repeat(20_000), "8 KiB")]
    {
        let report = errors(&format!("- {{key: k, regex: '{regex}'}}")).to_string();
        assert!(report.contains(cause), "{report}");
    }
}
